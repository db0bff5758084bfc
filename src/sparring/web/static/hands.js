// What a person's keys, pointer and gamepad do, by the names of games/bindings.py.

import { claim, isForControl, isStray } from "./keys.js";

const CODES = {
  ArrowLeft: "left",
  ArrowRight: "right",
  ArrowUp: "up",
  ArrowDown: "down",
  Space: "space",
  Enter: "return",
  Backspace: "backspace",
  ShiftLeft: "left shift",
  ShiftRight: "right shift",
};
const CLICKS = { 0: "click", 2: "right click" };
// In the order of the standard gamepad's buttons.
const PAD = "a b x y lb rb lt rt back start l3 r3 up down left right".split(" ");

/** A letter by what it types, so that the legend is true on any layout that has Latin ones. */
function nameOf({ code, key }) {
  if (/^[a-z]$/i.test(key)) return key.toLowerCase();
  return CODES[code] ?? /^(?:Key|Digit|Numpad)(.)$/.exec(code)?.[1].toLowerCase();
}

export class Hands {
  #held = new Set(["pad start"]); // which may have begun this match, and is then no press in it
  #presses = []; // each with where the pointer was
  #pointer = [-1e4, -1e4];
  #inputs;
  hasPad = false;

  /** `inputs` are those that the game reads. `onPress` hears of these, and of P and Start. */
  constructor(stage, inputs, signal, onPress) {
    this.#inputs = new Set(inputs);
    this.onPress = onPress;
    const { canvas } = stage;
    const on = (target, type, listener) => target.addEventListener(type, listener, { signal });
    on(window, "keydown", (event) => {
      if (isStray(event)) event.preventDefault();
      const name = nameOf(event);
      const isOurs = this.#inputs.has(name) || name === "p";
      const activates = name === "return" && event.target.matches("a, button");
      if (!isOurs || activates || isForControl(event)) return;
      claim(event, canvas);
      this.#set(name, true);
    });
    on(window, "keyup", (event) => this.#set(nameOf(event), false));
    on(window, "blur", () => this.#held.clear());
    on(window, "pointermove", (event) => (this.#pointer = stage.locate(event)));
    on(canvas, "pointerdown", (event) => (this.#pointer = stage.locate(event)));
    on(canvas, "mousedown", ({ button }) => this.#set(CLICKS[button], true));
    on(window, "mouseup", ({ button }) => this.#set(CLICKS[button], false));
    on(canvas, "contextmenu", (event) => event.preventDefault());
  }

  /** A pad has no events, so call this for each frame of the display. */
  poll() {
    const pad = [...(navigator.getGamepads?.() ?? [])].find((each) => each?.connected);
    this.hasPad = Boolean(pad);
    PAD.forEach((name, at) => this.#set(`pad ${name}`, Boolean(pad?.buttons[at]?.pressed)));
    this.sticks = [0, 1, 2, 3].map((axis) => Math.round(100 * (pad?.axes[axis] ?? 0)) / 100);
  }

  /** What they do now. With `singly` it has one press, so that quick ones keep their order. */
  take(singly) {
    const presses = this.#presses.splice(0, singly ? 1 : Infinity);
    const click = presses.findLast(({ name }) => name === "click");
    return {
      held: [...this.#held].filter((name) => this.#inputs.has(name)),
      pressed: [...new Set(presses.map(({ name }) => name))],
      pointer: click?.pointer ?? this.#pointer,
      sticks: this.sticks,
    };
  }

  #set(name, isDown) {
    if (!isDown) this.#held.delete(name);
    if (!isDown || !name || this.#held.has(name)) return;
    this.#held.add(name);
    const counts = this.onPress(name) && this.#inputs.has(name);
    if (counts) this.#presses.push({ name, pointer: this.#pointer });
  }
}
