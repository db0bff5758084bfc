// Where a room is created, joined or picked to be watched.

import { call } from "./api.js";
import { botChoices } from "./bots.js";
import { action, agentSelect, card, empty, field, fill, h, heading } from "./dom.js";
import { live, poll, table } from "./dom.js";

const NOBODY = { kind: "No bot", name: "nobody" };

function enter(seat, opponent) {
  sessionStorage.setItem("seat", JSON.stringify({ ...seat, opponent }));
  location.hash = "#/room";
}

export async function lobby(view, query, signal) {
  const { maps } = await call("/api/maps", { signal });
  const text = (value = "") => h("input", { value, required: true, maxLength: 64, size: 8 });
  const name = text(localStorage.getItem("name") ?? "Player");
  name.maxLength = 24;
  name.onchange = () => localStorage.setItem("name", name.value);
  const playerName = () => name.value.trim() || "Player";

  // The champion is on offer at once, while the bot service may still be starting.
  let agents = [{ kind: "Shipped", name: "champion" }];
  const opponent = agentSelect([...agents, NOBODY], {});
  const remark = h("p.note");
  async function offerBots() {
    agents = await botChoices({ signal, quiet: true }).catch((error) => {
      fill(remark, error.status === 401 ? "Bots need the server's secret." : error.message);
      return [];
    });
    const { value } = opponent;
    const chosen = agents.some((agent) => agent.name === value) ? value : NOBODY.name;
    fill(opponent, ...agentSelect([...agents, NOBODY], {}).children);
    opponent.value = chosen;
  }
  offerBots();

  const map = h(
    "select",
    {},
    maps.map((each) => h("option", { value: each.type }, each.name)),
  );
  const create = action(async () => {
    const roomName = `${playerName()}'s room`;
    const body = { playerName: playerName(), roomName, mapType: map.value };
    const agent = agents.find((each) => each.name === opponent.value);
    enter(await call("/api/createGame", { body }), agent);
  });
  const creating = h(
    "form",
    { onsubmit: create },
    [h("div.row", {}, field("Map", map), field("Opponent", opponent)), remark],
    h("button.primary", {}, "Create a room and play"),
  );

  async function join(roomCode, roomPassword, isSpectator) {
    const body = { playerName: playerName(), roomCode, roomPassword, isSpectator };
    enter(await call("/api/joinGame", { body }));
  }
  const [code, password] = [text(query.code), text(query.password)];
  const onsubmit = action(({ submitter }) =>
    join(code.value.trim(), password.value.trim(), submitter?.value === "watch"),
  );
  const joining = h(
    "form",
    { onsubmit },
    h("div.row", {}, field("Code", code), field("Password", password)),
    h(
      "div.row.even",
      {},
      h(query.code ? "button.primary" : "button", {}, "Join"),
      h("button", { value: "watch" }, "Watch"),
    ),
  );

  const list = h("div");
  const unlock = action(async () => {
    await call("/page/rooms");
    fill(remark);
    await Promise.all([refresh(), offerBots()]);
  });
  const show = live(list, (rooms) => {
    if (typeof rooms === "string") return empty(rooms);
    if (!rooms)
      return empty("This list needs the secret", h("button", { onclick: unlock }, "Enter it"));
    if (!rooms.length) return empty("No rooms are open", "Create the first, above.");
    const rows = rooms.map((room) => {
      const button = (label) => {
        const onclick = action(() => join(room.code, room.password, label === "Watch"));
        return h(
          "button",
          { id: label + room.code, ariaLabel: `${label} ${room.name}`, onclick },
          label,
        );
      };
      const buttons = h("div.row", {}, button("Join"), button("Watch"));
      return [room.name, room.map, room.players.join(", "), buttons];
    });
    return table(["Room", "Map", "Players", ""], rows);
  });
  const refresh = () =>
    call("/page/rooms", { signal, quiet: true }).then(
      ({ rooms }) => show(rooms),
      (error) => show(error.status === 401 ? null : error.message),
    );
  await poll(signal, 2, refresh);

  const words = "Four arrows each, and one hit kills. Take on a bot, or a friend.";
  fill(
    view,
    h("div.welcome", {}, heading("Play towerfall", words), field("Your name", name)),
    h(
      "div.lobby",
      {},
      card("New room", creating),
      card("Invited?", joining),
      card("Open rooms", list),
    ),
  );
}
