// A live room: its picture, its players and bots, and its speed.

import { call } from "./api.js";
import { Controls } from "./controls.js";
import { action, animate, clock, code, complain, empty, fill, forgive, h } from "./dom.js";
import { speedSelect } from "./dom.js";
import { Link } from "./link.js";
import { Roster } from "./roster.js";
import { forgetSeat, heldSeat, holdSeat } from "./seat.js";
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
  const { opponent, leftAt, ...seat } = heldSeat() ?? {};
  if (!seat.roomId) return location.replace("#/play");
  holdSeat(seat); // a reload must not add the bot again
  const closing = new AbortController();
  const { signal } = closing;
  const post = (path, body) => call(path, { token: seat.playerToken, body });

  const stage = new Stage("The game");
  const [title, entry, saved] = [h("h2"), h("div.row.entry"), h("div.note", { role: "status" })];
  const handlers = {
    room(about) {
      fill(title, about.roomName);
      fill(entry, invitation(about));
      if (controls) controls.resume();
    },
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
    link.leave();
    forgetSeat();
    closing.abort();
  }
  const stepOut = () => holdSeat({ ...seat, leftAt: Date.now() });
  addEventListener("pagehide", stepOut, { signal });
  left.addEventListener("abort", () => (stepOut(), closing.abort()), { signal });

  const roster = new Roster(seat, () => link.newest?.players ?? [], signal);
  let knownSpeed = 1;
  const speed = speedSelect(SPEEDS, () => {
    forgive();
    post(`/api/rooms/${seat.roomId}/speed`, { tickMultiplier: +speed.value }).catch((error) => {
      showSpeed(knownSpeed);
      complain(error);
    });
  });
  const showSpeed = (value) => {
    if (![...speed.options].some((option) => +option.value === value)) {
      speed.append(h("option", { value }, `${value}×`));
    }
    speed.value = value;
  };
  const button = (label, work) => h("button", { onclick: action(work) }, label);
  async function save() {
    fill(saved);
    const { replays } = await post(`/page/rooms/${seat.roomId}/replay`, {});
    fill(saved, replays.map(savedLine));
  }
  const about = h(
    "section.card",
    {},
    h("div.row.entry", {}, title, h("a", { href: "#/play", onclick: leave }, "Leave")),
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

function savedLine({ name, seconds, names }) {
  const href = `#/replays?${new URLSearchParams({ name })}`;
  const what = `Saved ${clock(seconds)} of ${names.join(", ")} as `;
  return h("p", {}, what, h("a", { href, target: "_blank" }, name));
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
