// Turns a person's keys and pointer into the wire's events.

import { animate } from "./dom.js";
import { claim, isForControl, isStray } from "./keys.js";

const MOVES = { KeyW: "W", KeyA: "A", KeyS: "S", KeyD: "D" }; // by place, on any keyboard layout
const AIMS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [SHOOT, CANCEL] = [0, 2]; // the wire's buttons
const REPEAT_MS = 80; // as often as a bot decides
const FAR = 1000; // pixels to the point that an arrow is sent to

export class Controls {
  #running = []; // of A and D, those that are held, the latest last
  #aiming = new Set();
  #pointer = null;
  #angle = 0;
  #drawing = false;
  #repeated = 0;

  /** The player's own object on the wire, once there is one. */
  me = null;

  constructor(stage, send, signal) {
    const { canvas } = stage;
    const on = (target, kind, handler) => target.addEventListener(kind, handler, { signal });
    this.send = send;
    Object.assign(canvas, { tabIndex: 0, role: "application" });
    on(window, "keydown", (event) => this.#key(event, true, canvas));
    on(window, "keyup", (event) => this.#key(event, false, canvas));
    on(window, "blur", () => this.#letGo());
    on(window, "mousemove", (event) => (this.#pointer = stage.locate(event)));
    on(canvas, "mousedown", (event) => {
      this.#pointer = stage.locate(event);
      if (event.button === SHOOT) this.#draw();
      else this.#cancel();
    });
    on(window, "mouseup", (event) => event.button === SHOOT && this.#release());
    on(canvas, "contextmenu", (event) => event.preventDefault());
    animate(signal, (now) => this.#repeat(now));
  }

  /** Shapes that show where a shot would start out, from the player at `x`, `y`. */
  sight([x, y]) {
    const [across, down] = this.#heading();
    const colour = this.#drawing ? "#ffffffdd" : "#ffffff55";
    return [40, 54, 68].map((far) => ["disc", x + far * across, y + far * down, 2, colour, 0]);
  }

  /** After a reload or a cut, in which the server may have missed a key's release. */
  resume() {
    for (const key of ["A", "D"]) if (!this.#running.includes(key)) this.#move(key, false);
  }

  #heading() {
    if (this.#pointer && this.me) {
      this.#angle = Math.atan2(this.#pointer[1] - this.me.y, this.#pointer[0] - this.me.x);
    }
    return [Math.cos(this.#angle), Math.sin(this.#angle)];
  }

  #key(event, isDown, canvas) {
    const { code } = event;
    if (isDown && isForControl(event)) return;
    const isOurs = code in MOVES || code in AIMS || code === "Space" || code === "Escape";
    if (isDown && (isOurs || isStray(event))) claim(event, canvas);
    if (!isOurs || event.repeat) return;
    if (code in MOVES) this.#move(MOVES[code], isDown);
    else if (code in AIMS) this.#aim(code, isDown);
    else if (code === "Escape") this.#cancel();
    else if (isDown) this.#draw();
    else this.#release();
  }

  #move(key, isDown) {
    if (key === "A" || key === "D") {
      this.#running = this.#running.filter((held) => held !== key).concat(isDown ? [key] : []);
    }
    this.send("Key", { key, isDown });
  }

  #aim(code, isDown) {
    if (!isDown) return this.#aiming.delete(code);
    const held = [...this.#aiming.add(code)].map((each) => AIMS[each]);
    const sum = (axis) => held.reduce((total, way) => total + way[axis], 0);
    [this.#pointer, this.#angle] = [null, Math.atan2(sum(1), sum(0))];
  }

  #draw() {
    this.#drawing = true;
    this.#click(SHOOT, true);
  }

  #release() {
    if (!this.#drawing || !this.me) return;
    this.#drawing = false;
    const [across, down] = this.#heading();
    this.#click(SHOOT, false, this.me.x + FAR * across, this.me.y + FAR * down);
  }

  #cancel() {
    this.#drawing = false;
    this.#click(CANCEL, true);
  }

  #click(button, isDown, x = 0, y = 0) {
    this.send("Click", { x, y, isDown, button });
  }

  #letGo() {
    for (const key of this.#running) this.#move(key, false);
    this.#aiming.clear();
    this.#cancel();
  }

  /** The game takes events, not held keys: a wall or a respawn undoes a press, so press again. */
  #repeat(now) {
    const { me } = this;
    if (!me || me.dead || now - this.#repeated < REPEAT_MS) return;
    if (!document.hasFocus()) return; // or it would undo what another tab of this player does
    this.#repeated = now;
    const [across, down] = this.#heading();
    this.send("ClientState", { dir: Math.atan2(down, across) });
    const key = this.#running.at(-1);
    if (key && Math.sign(me.dx) !== (key === "A" ? -1 : 1)) this.send("Key", { key, isDown: true });
    if (this.#drawing && !me.sht && me.ac) this.#click(SHOOT, true);
    if (!this.#drawing && me.sht) this.#click(CANCEL, true);
  }
}
