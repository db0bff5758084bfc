// A member's two connections to its room: the game's wire, and the pictures of the room.

import { connect, UNREACHABLE } from "./api.js";
import { pause } from "./dom.js";
import { between } from "./stage.js";

const ATTEMPTS = 8; // a second apart
const KEPT_FRAMES = 8;
const DRIFT = 0.0002; // seconds a frame, by which the quickest delivery is forgotten

export class Link {
  #frames = [];
  #lead = Infinity; // of this clock over the server's, at the quickest delivery
  #wire;
  #failures = 0;

  /** `on` has the handlers `room`, `backdrop`, `me`, `lost` and `ended`. */
  constructor(seat, on, signal) {
    Object.assign(this, { seat, on, signal });
    this.#open();
  }

  get newest() {
    return this.#frames.at(-1);
  }

  send = (type, payload = {}) => {
    if (this.#wire.readyState === WebSocket.OPEN)
      this.#wire.send(JSON.stringify({ type, payload }));
  };

  /** The shapes, and the player's place, of about a frame ago: then there are two to go between. */
  picture(now) {
    const frames = this.#frames;
    const gap = (this.newest.at - frames[0].at) / frames.length;
    const at = now / 1000 - this.#lead - 1.5 * gap;
    const before = frames.findLast((frame) => frame.at <= at) ?? frames[0];
    const after = frames.find((frame) => frame.at > at) ?? before;
    const share = after === before ? 0 : (at - before.at) / (after.at - before.at);
    const { playerId } = this.seat;
    const [from, to] = [before, after].map((frame) => [["place", frame.places[playerId] ?? []]]);
    const [[, place]] = between(from, to, share);
    return { shapes: between(before.shapes, after.shapes, share), place };
  }

  #open() {
    const { roomId, playerId, playerToken } = this.seat;
    const attempt = new AbortController();
    const signal = AbortSignal.any([this.signal, attempt.signal]);
    const end = (words) => {
      attempt.abort();
      this.on.ended(words);
    };
    this.#wire = connect("/ws", signal, ({ type, payload }) => {
      if (type === "RejoinGameResponse")
        payload.success ? this.on.room(payload) : end(payload.error);
      if (payload.objectStates?.[playerId]) this.on.me(payload.objectStates[playerId]);
    });
    this.#wire.onopen = () => this.send("RejoinGame", { roomId, playerId, playerToken });
    const screen = connect(`/page/rooms/${roomId}/screen`, signal, (message) => {
      if (message.error) end(message.error);
      else if (message.backdrop) this.on.backdrop(message.backdrop);
      else this.#take(message);
    });
    screen.onopen = () => screen.send(playerToken);
    const retry = async () => {
      if (++this.#failures > ATTEMPTS) return end(UNREACHABLE);
      attempt.abort();
      this.#frames = [];
      this.on.lost();
      await pause(1);
      if (!this.signal.aborted) this.#open();
    };
    for (const socket of [this.#wire, screen]) socket.addEventListener("close", retry, { signal });
  }

  #take(frame) {
    this.#failures = 0;
    this.#lead = Math.min(this.#lead + DRIFT, performance.now() / 1000 - frame.at);
    if (this.#frames.push(frame) > KEPT_FRAMES) this.#frames.shift();
  }
}
