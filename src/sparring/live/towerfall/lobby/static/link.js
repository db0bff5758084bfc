// A member's two connections to its room: the game's wire, and the pictures of the room.

import { connect, inWords, showReachable } from "./api.js";
import { pause } from "./dom.js";
import { LEAVE } from "./seat.js";
import { between } from "./stage.js";

const SILENT_SECONDS = 5; // after which a connection counts as cut, though nothing has closed it
const KEPT_FRAMES = 8;
const DRIFT = 0.0002; // seconds a frame, by which the quickest delivery is forgotten

export class Link {
  #frames = [];
  #lead = Infinity; // of this clock over the server's, at the quickest delivery
  #wire;
  #screen;

  /** `on` has the handlers `room`, `backdrop`, `me`, `lost` and `ended`. */
  constructor(seat, on, signal) {
    Object.assign(this, { seat, on, signal });
    this.#open();
  }

  get newest() {
    return this.#frames.at(-1);
  }

  send = (type, payload = {}) => {
    if (this.#wire?.readyState === WebSocket.OPEN)
      this.#wire.send(JSON.stringify({ type, payload }));
  };

  /** Gives up the seat, unless another tab is using it. */
  leave() {
    if (this.#screen.readyState === WebSocket.OPEN) this.#screen.send(LEAVE);
  }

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
      this.on.ended(inWords(words));
    };
    const retry = async () => {
      attempt.abort();
      this.#frames = [];
      showReachable(false);
      this.on.lost();
      await pause(1);
      if (!this.signal.aborted) this.#open();
    };
    let silence = 0;
    const watch = setInterval(() => ++silence > SILENT_SECONDS && retry(), 1000);
    signal.addEventListener("abort", () => clearInterval(watch));
    const open = (path, onopen, onMessage) => {
      const socket = Object.assign(connect(path, signal, onMessage), { onopen });
      socket.addEventListener("close", retry, { signal });
      return socket;
    };

    const rejoin = () => this.send("RejoinGame", { roomId, playerId, playerToken });
    const hear = ({ type, payload }) => {
      if (type === "RejoinGameResponse")
        payload.success ? this.on.room(payload) : end(payload.error);
      if (payload.objectStates?.[playerId]) this.on.me(payload.objectStates[playerId]);
    };
    const see = (message) => {
      silence = 0;
      if (message.shapes) return this.#take(message);
      showReachable(true);
      if (message.error) return end(message.error);
      this.on.backdrop(message.backdrop);
      this.#wire = open("/ws", rejoin, hear); // only now: one page too many would oust another's
    };
    this.#screen = open(`/page/rooms/${roomId}/screen`, () => this.#screen.send(playerToken), see);
  }

  #take(frame) {
    this.#lead = Math.min(this.#lead + DRIFT, performance.now() / 1000 - frame.at);
    if (this.#frames.push(frame) > KEPT_FRAMES) this.#frames.shift();
  }
}
