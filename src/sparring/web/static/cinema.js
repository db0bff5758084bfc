// Plays shows (replays and simulated matches) side by side, on one clock.

import { lease, read } from "./api.js";
import { animate, clock, complain, h, pause, scoreboard, speedSelect } from "./dom.js";
import { claim, isForControl } from "./keys.js";
import { between, Stage } from "./stage.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4];
const SKIP_SECONDS = 5;
const KEPT_SECONDS = 12; // of frames, on either side of the clock
const RETRY_SECONDS = 2;
const GONE = 410; // the status of a show that the server no longer holds

/** One show: its screen, and the seconds of it that have been fetched. */
class Reel {
  #seconds = new Map();
  #fetching = false;
  #failure = "";

  /** `onChanged` is called if, opened again, the same wish gives another match. */
  constructor(wish, show, signal, onChanged) {
    Object.assign(this, { wish, show, signal, onChanged, last: show.last_frame, result: "" });
    this.stage = new Stage(show.teams.map((team) => team.name).join(" against "));
    this.stage.backdrop = show.backdrop;
    const caption = h("figcaption");
    this.score = scoreboard(caption, show.teams);
    this.element = h("figure", {}, caption, this.stage.element);
    this.element.style.setProperty("--shape", this.stage.shape);
  }

  get length() {
    return this.last / this.show.rate;
  }

  has = (time) => this.#seconds.has(this.#secondAt(time));

  paint(time) {
    const at = this.#frameAt(time);
    const [frame, next] = [this.#frame(Math.floor(at)), this.#frame(Math.floor(at) + 1)];
    const state = !frame ? "Loading…" : time >= this.length ? this.result : "";
    this.stage.say(this.#failure || state);
    if (!frame) return;
    this.stage.paint(next ? between(frame.shapes, next.shapes, at % 1) : frame.shapes);
    this.score(frame.scores);
  }

  /** Asks for the first second that is missing, of the `ahead` that follow `time`. */
  async fetch(time, ahead) {
    let second = this.#secondAt(time);
    while (this.#seconds.has(second)) second++;
    if (second > this.#secondAt(time + ahead) || this.#fetching) return;
    this.#fetching = true;
    try {
      await this.#load(second);
      this.#failure = "";
    } catch (error) {
      this.#failure = error.message;
      await pause(RETRY_SECONDS);
    }
    for (const held of this.#seconds.keys()) {
      if (Math.abs(held - second) > KEPT_SECONDS) this.#seconds.delete(held);
    }
    this.#fetching = false;
  }

  async #load(second) {
    try {
      const part = await read(`/page/shows/${this.show.id}/${second}`, { signal: this.signal });
      Object.assign(this, { last: part.last_frame, result: part.result });
      if (part.frames.length) this.#seconds.set(second, part.frames); // else it is being played
    } catch (error) {
      if (error.status !== GONE) throw error;
      const [old, show] = [this.show, await open(this.wish, this.signal)];
      this.show = show;
      if (JSON.stringify({ ...old, id: show.id }) !== JSON.stringify(show)) this.onChanged();
    }
  }

  /** With the share of the way to the next. Rounding must not cost it the last frame. */
  #frameAt = (time) => Math.min(time * this.show.rate + 1e-6, this.last);

  #secondAt = (time) => Math.floor(this.#frameAt(time) / this.show.rate);

  #frame(index) {
    const frames = this.#seconds.get(Math.floor(index / this.show.rate));
    return frames?.[Math.min(index % this.show.rate, frames.length - 1)];
  }
}

const open = (wish, signal) => lease("/page/shows", wish, signal);

export class Cinema {
  #reels = [];
  #showing = new AbortController();
  #time = 0;
  #playing = true;

  constructor(signal, onEnd = () => {}) {
    const button = (label, title, onclick) => h("button", { title, onclick }, label);
    this.toggle = button("Pause", "Space", () => this.#toggle());
    this.toggle.classList.add("primary", "toggle");
    const oninput = () => this.#seek(this.slider.valueAsNumber);
    this.slider = h("input", { type: "range", step: "any", "aria-label": "Time", oninput });
    this.clock = h("span.clock");
    this.speed = speedSelect(SPEEDS, null);
    this.screens = h("div.screens");
    this.controls = h(
      "div.transport",
      { hidden: true },
      this.toggle,
      button(`−${SKIP_SECONDS} s`, "Left arrow", () => this.#seek(this.#time - SKIP_SECONDS)),
      button(`+${SKIP_SECONDS} s`, "Right arrow", () => this.#seek(this.#time + SKIP_SECONDS)),
      [this.slider, this.clock, this.speed],
    );
    this.element = h("div.cinema", { tabIndex: -1 }, this.screens, this.controls);
    this.signal = signal;
    this.#showing.abort();
    signal.addEventListener("abort", () => this.#showing.abort());
    addEventListener("keydown", (event) => this.#press(event), { signal });
    let last = 0;
    animate(signal, (now) => {
      if (this.#reels.length) this.#advance(Math.min(now - last, 250) / 1000, onEnd);
      last = now;
    });
  }

  /** Starts the shows that `wishes` name, in place of the last ones. */
  async play(wishes) {
    this.signal.throwIfAborted();
    this.#showing.abort();
    const { signal } = (this.#showing = new AbortController());
    this.#reels.forEach((reel) => reel.stage.say("Loading…"));
    if (!this.#reels.length) {
      const words = "Setting up. A game's very first match waits for its rules to compile.";
      this.screens.replaceChildren(h("div.empty.waiting", { role: "status" }, words));
    }
    this.#reels = [];
    try {
      const again = () => this.play(wishes).catch(complain);
      const reel = async (wish) => new Reel(wish, await open(wish, signal), signal, again);
      this.#reels = await Promise.all(wishes.map(reel));
    } finally {
      if (!signal.aborted) {
        this.screens.replaceChildren(...this.#reels.map((reel) => reel.element));
        this.controls.hidden = !this.#reels.length;
        if (!this.#reels.length) this.#showing.abort();
      }
    }
    [this.#time, this.#playing] = [0, true];
  }

  /** Whether nothing is showing, or on its way. */
  get idle() {
    return this.#showing.signal.aborted;
  }

  get ended() {
    return this.#time >= this.#length;
  }

  get #length() {
    return Math.max(0, ...this.#reels.map((reel) => reel.length));
  }

  #advance(seconds, onEnd) {
    const speed = Number(this.speed.value);
    const next = Math.min(this.#time + seconds * speed, this.#length);
    if (this.#playing && this.#reels.every((reel) => reel.has(next))) {
      this.#time = next;
      this.#playing = next < this.#length;
      if (!this.#playing) onEnd();
    }
    this.#seek(this.#time); // a match may turn out shorter than its limit
    for (const reel of this.#reels) {
      reel.fetch(this.#time, 1 + speed);
      reel.paint(this.#time);
    }
    const reading = `${clock(this.#time)} / ${clock(this.#length)}`;
    const verb = this.#playing ? "Pause" : "Play";
    Object.assign(this.slider, { max: this.#length, value: this.#time });
    if (this.toggle.textContent !== verb) this.toggle.textContent = verb;
    if (this.clock.textContent !== reading) {
      this.clock.textContent = this.slider.ariaValueText = reading;
    }
  }

  #seek(time) {
    this.#time = Math.max(0, Math.min(time, this.#length));
  }

  #toggle() {
    if (this.ended) this.#time = 0;
    this.#playing = !this.#playing;
  }

  #step(frames) {
    this.#playing = false;
    this.#seek(this.#time + frames / this.#reels[0].show.rate);
  }

  #press(event) {
    if (!this.#reels.length || isForControl(event)) return;
    const act = {
      " ": () => this.#toggle(),
      ArrowLeft: () => this.#seek(this.#time - SKIP_SECONDS),
      ArrowRight: () => this.#seek(this.#time + SKIP_SECONDS),
      Home: () => this.#seek(0),
      ",": () => this.#step(-1),
      ".": () => this.#step(1),
    }[event.key];
    if (!act) return;
    claim(event, this.element);
    act();
  }
}
