// A live room: its picture, its players and bots, and its speed.

import { call } from "./api.js";
import { Controls } from "./controls.js";
import { action, animate, code, complain, empty, fill, forgive, h, speedSelect } from "./dom.js";
import { Link } from "./link.js";
import { Roster } from "./roster.js";
import { Stage } from "./stage.js";

const SPEEDS = [0.25, 0.5, 0.75, 1, 2, 4];
const KEYS = [
  [["A", "D"], "run"],
  [["W", "S"], "jump (twice), dive"],
  [["Mouse"], "aim, hold, let go to shoot"],
  [["←↑↓→", "Space"], "the same, by keyboard"],
  [["Esc"], "lower the bow"],
];

export async function room(view, _, left) {
  const { opponent, ...seat } = JSON.parse(sessionStorage.getItem("seat")) ?? {};
  if (!seat.roomId) return location.replace("#/play");
  sessionStorage.setItem("seat", JSON.stringify(seat)); // a reload must not add the bot again
  const closing = new AbortController();
  const { signal } = closing;
  const post = (path, body) => call(path, { token: seat.playerToken, body });

  const stage = new Stage("The game");
  const [title, entry, saved] = [h("h2"), h("div.row.entry"), h("p.note", { role: "status" })];
  const handlers = {
    room: (about) => (fill(title, about.roomName), fill(entry, invitation(about))),
    backdrop: (backdrop) => (stage.backdrop = backdrop),
    me: (player) => (controls.me = player),
    lost: () => stage.say("Reconnecting…"),
    ended(words) {
      leave();
      forgive();
      const back = h("a", { href: "#/play" }, "Back to the rooms");
      fill(view, h("div.card.failure", { role: "alert" }, empty(words, back)));
    },
  };
  const link = new Link(seat, handlers, signal);
  const controls = !seat.isSpectator && new Controls(stage, link.send, signal);
  function leave() {
    link.send("ExitGame");
    sessionStorage.removeItem("seat");
    closing.abort();
  }
  left.addEventListener("abort", leave);

  // The focus goes back to the game after a click, but not from under someone who uses the keys.
  const backToGame = ({ detail }) => detail > 0 && stage.canvas.focus();
  const roster = new Roster(seat, () => link.newest?.players ?? [], backToGame, signal);
  const setSpeed = () => post(`/api/rooms/${seat.roomId}/speed`, { tickMultiplier: +speed.value });
  const speed = speedSelect(SPEEDS, () => setSpeed().catch(complain));
  const showSpeed = (value) => {
    if (![...speed.options].some((option) => +option.value === value)) {
      speed.append(h("option", { value }, `${value}×`));
    }
    speed.value = value;
  };
  const button = (label, work) =>
    h("button", { onclick: action((event) => (backToGame(event), work())) }, label);
  async function save() {
    const { name } = await post(`/page/rooms/${seat.roomId}/replay`, {});
    const href = `#/replays?${new URLSearchParams({ name })}`;
    fill(saved, "Saved as ", h("a", { href, target: "_blank" }, name));
  }
  const about = h(
    "section.card",
    {},
    h("div.row.entry", {}, title, h("a", { href: "#/play" }, "Leave")),
    entry,
    h(
      "div.row",
      {},
      speed,
      button("Restart", () => post(`/api/rooms/${seat.roomId}/reset`, {})),
      button("Save replay", save),
    ),
    saved,
  );
  const keys = KEYS.map(([names, use]) => [
    h(
      "dt",
      {},
      names.map((name) => h("kbd", {}, name)),
    ),
    h("dd", {}, use),
  ]);
  const help = controls && h("section.card", { ariaLabel: "Controls" }, h("dl.keys", {}, keys));
  fill(view, h("div.room", {}, stage.element, h("aside", {}, about, roster.element, help)));
  stage.say("Joining…");
  stage.canvas.focus();
  if (opponent) roster.add(opponent).catch(complain);

  let knownSpeed = 1;
  animate(signal, (now) => {
    const { newest } = link;
    if (!newest) return;
    const { shapes, place } = link.picture(now);
    stage.paint(controls?.me && !controls.me.dead ? [...shapes, ...controls.sight(place)] : shapes);
    stage.say(roster.calling && newest.players.length < 2 ? "A bot is on its way…" : "");
    roster.show(newest);
    if (newest.speed !== knownSpeed) showSpeed((knownSpeed = newest.speed));
  });
}

function invitation({ roomCode, roomPassword }) {
  const query = new URLSearchParams({ code: roomCode, password: roomPassword });
  const invite = h("a", { href: `#/play?${query}`, target: "_blank" }, "Invite link");
  invite.onclick = async (event) => {
    if (!navigator.clipboard) return; // over plain HTTP, off loopback: it opens in a new tab
    event.preventDefault();
    await navigator.clipboard.writeText(invite.href).then(() => fill(invite, "Copied"), complain);
  };
  return [h("span.note", {}, "Code ", code(roomCode), " Password ", code(roomPassword)), invite];
}
