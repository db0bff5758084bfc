// A person against bots, in any game. The server plays the match, and sends what their seat sees.

import { call, lease, read, showReachable } from "./api.js";
import { action, agentSelect, animate, card, clock, code, complain, field, fill } from "./dom.js";
import { h, live, pause, scoreboard, strongest } from "./dom.js";
import { Hands } from "./hands.js";
import { Stage } from "./stage.js";

const PAUSES = ["p", "pad start"];
const KEEP_SECONDS = 5; // between requests while nothing happens, so that the table is kept

export async function play(view, query, signal) {
  const { games, game, agents, has_winner, teams } = await read("/page/agents", { query, signal });
  const named = (name) => agents.find((agent) => agent.name === name)?.name;
  const usual = named("medium") ?? agents.find((agent) => agent.best)?.name ?? named("champion");
  const pick = (name) =>
    agentSelect(agents, { name, value: named(query[name]) ?? usual ?? strongest(agents) });
  const select = (properties, labels, value) =>
    h(
      "select",
      properties,
      labels.map((label, at) => h("option", { value: value?.(at) ?? label }, label)),
    );
  const onchange = ({ target }) => {
    location.hash = `#/play?${new URLSearchParams({ game: target.value })}`;
  };
  const seats = teams.map((_, seat) => `${seat + 1} of ${teams.length}`);
  const seat = select({ name: "seat", value: seats[query.seat] ? query.seat : 0 }, seats, String);
  const recording = { name: "record", value: query.record === "false" ? "false" : "true" };
  const shown = (isShown, element) => Object.assign(element, { hidden: !isShown });
  const [screen, keys, recorded] = [h("figure"), h("div"), h("section.card", { hidden: true })];
  let match = null;

  async function start() {
    await match?.leave();
    const wish = Object.fromEntries(new FormData(form));
    history.replaceState(null, "", `#/play?${new URLSearchParams(wish)}`);
    const words = "Setting up. A game's very first match waits for its rules to compile.";
    fill(screen, h("div.empty.waiting", { role: "status" }, words));
    match = new Match(signal, (stock) => showStock(recorded, stock), again);
    await match.begin(wish, screen, keys).catch((error) => {
      fill(screen);
      throw error;
    });
  }

  const again = action(start);
  const form = h(
    "form.toolbar",
    { onsubmit: again },
    field("Game", select({ name: "game", value: game, onchange }, games)),
    shown(has_winner, field("Against", pick("team2"))),
    shown(new Set(teams).size < teams.length, field("Beside", pick("team1"))),
    shown(teams.length > 1, field("Seat", seat)),
    field("Record", select(recording, ["yes", "no"], (at) => String(!at))),
    h("button.primary", {}, "New match"),
  );
  fill(view, form, h("div.room.table", {}, screen, h("aside", {}, keys, recorded)));
  await again();
}

function showStock(element, { recorded, commands }) {
  if (!recorded) return;
  const listed = commands.map(([why, command]) => [h("p.note", {}, `${why}:`), code(command)]);
  fill(element, h("h2", {}, "Recorded"), h("p.note", {}, recorded), listed);
  element.hidden = false;
}

class Match {
  #ending = new AbortController();
  #table = null;
  #running = false;

  constructor(signal, onClosed, onAgain) {
    this.signal = AbortSignal.any([signal, this.#ending.signal]);
    Object.assign(this, { onClosed, onAgain });
  }

  async begin(wish, screen, keys) {
    const { signal } = this;
    const table = (this.#table = await lease("/page/tables", wish, signal));
    const stage = (this.stage = new Stage("The match"));
    stage.backdrop = table.backdrop;
    stage.canvas.tabIndex = 0;
    const [caption, status, legend] = [h("figcaption"), h("span.clock"), h("div")];
    fill(screen, caption, stage.element);
    fill(keys, card("Controls", legend, status));
    stage.canvas.focus({ preventScroll: true });
    const score = scoreboard(caption, table.teams);
    const explain = live(legend, (rows) => {
      const pairs = rows.map(([key, does]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)]);
      return h("dl.keys", {}, pairs);
    });
    const hands = new Hands(stage, table.inputs, signal, (name) => this.#press(name));
    this.#run(table.waits, "Press a key, or click, to begin");
    const leave = () => table.waits || !this.#running || this.#run(false);
    addEventListener("blur", leave, { signal });

    let [frame, painted, asking, sent, sentAt] = [null, null, false, "", performance.now()];
    const ask = async (now) => {
      const did = hands.take(table.waits);
      const stands = !this.#running || frame?.awaited;
      const isNews = sent !== (sent = JSON.stringify(did)) || did.pressed.length;
      const elapsed = Math.max(now - sentAt, 1) / 1000;
      if (frame && stands && !isNews && elapsed < KEEP_SECONDS) return;
      const body = { ...did, elapsed: !this.#running ? 0 : this.resumed ? 0.001 : elapsed };
      [sentAt, this.resumed] = [now, false];
      frame = await call(`/page/tables/${table.id}`, { body, signal });
      if (frame.result) await this.#finish(frame.result);
    };
    // The last picture outlasts the match, and is painted again if the page changes its size.
    animate(signal, (now) => {
      hands.poll();
      if (this.#table && !asking) {
        asking = true;
        ask(now)
          .catch((error) => this.#fail(error))
          .finally(() => (asking = false));
      }
      const pad = hands.hasPad ? table.pad_legend.map(([key, does]) => [`Pad ${key}`, does]) : [];
      explain([...table.legend, ...pad, ...(table.waits ? [] : [["P", "pause"]])]);
      if (!frame || (painted?.[0] === frame && painted[1] === stage.canvas.clientWidth)) return;
      painted = [frame, stage.canvas.clientWidth];
      stage.paint(frame.shapes);
      score(frame.scores);
      const turn = frame.result ? "" : frame.awaited ? "Your move" : "Waiting…";
      status.textContent = table.waits ? turn : `${clock(frame.seconds)} / ${clock(table.seconds)}`;
    });
  }

  /** Saves what was played, and ends. */
  async leave() {
    await this.#close().catch(complain);
    this.#ending.abort();
  }

  async #close() {
    const table = this.#table;
    this.#table = null;
    if (table) this.onClosed(await call(`/page/tables/${table.id}`, { method: "DELETE" }));
  }

  #finish(words) {
    this.stage.say(words);
    return this.#close();
  }

  async #fail(error) {
    if (error.name === "AbortError") return;
    if (error.status && error.status !== 429) return this.#finish(error.message).catch(() => {});
    if (!error.status) showReachable(false);
    if (this.#table && !this.#table.waits) this.#run(false);
    await pause(1);
  }

  #run(isRunning, words = "Paused. Press a key, or click, to go on") {
    this.#running = this.resumed = isRunning;
    if (this.#table) this.stage.say(isRunning ? "" : words);
  }

  /** Returns whether the press counts in the game. */
  #press(name) {
    if (!this.#table && name === "pad start") this.onAgain();
    if (!this.#table || this.#table.waits) return true;
    const wasRunning = this.#running;
    if (!wasRunning || PAUSES.includes(name)) this.#run(!wasRunning);
    return wasRunning;
  }
}
