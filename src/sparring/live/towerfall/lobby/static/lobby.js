// Where a room is created, joined or picked to be watched.

import { call, read } from "./api.js";
import { botChoices } from "./bots.js";
import { action, agentSelect, card, empty, field, fill, h, heading } from "./dom.js";
import { live, poll, table } from "./dom.js";
import { giveUpSeat, hasSeatIn, holdSeat } from "./seat.js";

const NOBODY = { kind: "No bot", name: "nobody" };
const CHAMPION = { kind: "Shipped", name: "champion" };

function enter(seat, opponent) {
  giveUpSeat();
  holdSeat({ ...seat, opponent });
  location.hash = "#/room";
}

export async function lobby(view, query, signal) {
  if (query.code && hasSeatIn(query.code)) return location.replace("#/room");
  const { maps } = await read("/api/maps", { signal });
  const text = (value = "") => h("input", { value, required: true, maxLength: 64, size: 8 });
  const name = text(localStorage.getItem("name") ?? "Player");
  name.maxLength = 24;
  name.onchange = () => localStorage.setItem("name", name.value);
  const playerName = () => name.value.trim() || "Player";

  // The champion is on offer at once, while the bot service may still be starting.
  let agents = [CHAMPION];
  let wanted = CHAMPION.name; // even while it cannot be had
  const onchange = () => (wanted = opponent.value);
  const opponent = agentSelect([...agents, NOBODY], { onchange });
  const remark = h("p.note");
  async function offerBots() {
    try {
      agents = await botChoices({ signal, quiet: true });
      fill(remark);
    } catch (error) {
      agents = [];
      fill(remark, error.status === 401 ? "Bots need the server's secret." : error.message);
    }
    showBots(agents);
    opponent.value = agents.some((agent) => agent.name === wanted) ? wanted : NOBODY.name;
  }
  const showBots = live(opponent, (all) => [...agentSelect([...all, NOBODY], {}).children]);
  offerBots().then(() => poll(signal, 2, async () => agents.length || offerBots()));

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
    const seat = await call("/api/joinGame", { body }).catch((error) => {
      throw error.status === 404 ? new Error(`No open room has the code ${roomCode}.`) : error;
    });
    enter(seat);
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
      const back = room.isOwn && h("a", { href: "#/room" }, "Go back in");
      const buttons = h("div.row", {}, back || [button("Join"), button("Watch")]);
      return [room.name, room.map, room.players.join(", "), buttons];
    });
    return table(["Room", "Map", "Players", ""], rows);
  });
  const refresh = () =>
    read("/page/rooms", { signal, quiet: true }).then(
      ({ rooms }) => show(rooms.map((room) => ({ ...room, isOwn: hasSeatIn(room.code) }))),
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
