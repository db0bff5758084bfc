// A canvas that paints the draw lists of games/view.py. It knows no game.

import { h } from "./dom.js";

const LONGEST_GLIDE = 60; // pixels between two frames; anything further has wrapped or respawned

function trace(pen, points) {
  for (const [x, y] of points) pen.lineTo(x, y);
}

function finish(pen, colour, stroke) {
  pen.fillStyle = pen.strokeStyle = colour;
  if (!stroke) return pen.fill();
  pen.lineWidth = stroke;
  pen.stroke();
}

const PAINTERS = {
  box(pen, left, top, width, height, colour) {
    // On whole pixels of the screen, or neighbouring boxes would show seams.
    const { a: scale, e, f } = pen.getTransform();
    const snap = (at, shift) => (Math.round(at * scale + shift) - shift) / scale;
    const [x, y] = [snap(left, e), snap(top, f)];
    const [right, bottom] = [snap(left + width, e), snap(top + height, f)];
    pen.rect(x, y, right - x || width, bottom - y || height);
    finish(pen, colour);
  },
  disc(pen, x, y, radius, colour, stroke) {
    pen.arc(x, y, Math.max(radius, 0), 0, 2 * Math.PI);
    finish(pen, colour, stroke);
  },
  line(pen, points, colour, stroke) {
    trace(pen, points);
    finish(pen, colour, stroke);
  },
  polygon(pen, points, colour) {
    trace(pen, points);
    finish(pen, colour);
  },
  label(pen, x, y, text, colour, size) {
    pen.font = `600 ${size}px system-ui, sans-serif`;
    pen.fillStyle = colour;
    pen.fillText(text, x, y);
  },
};

export class Stage {
  #backdrop;
  #still = document.createElement("canvas");

  constructor(label) {
    this.canvas = h("canvas", { role: "img", "aria-label": label });
    this.banner = h("div.banner", { role: "status" });
    this.element = h("div.stage", {}, this.canvas, this.banner);
  }

  set backdrop(backdrop) {
    const [, , width, height] = backdrop.frame;
    this.#backdrop = backdrop;
    this.#still.width = 0;
    this.element.style.setProperty("--shape", (this.shape = width / height));
  }

  say(words) {
    if (this.banner.textContent !== words) this.banner.textContent = words;
  }

  paint(shapes) {
    const { canvas } = this;
    const width = Math.round(canvas.clientWidth * devicePixelRatio);
    if (!this.#backdrop || !width) return;
    if (this.#still.width !== width) {
      const [, , across, down] = this.#backdrop.frame;
      canvas.width = this.#still.width = width;
      canvas.height = this.#still.height = Math.ceil((width * down) / across);
      this.#paintOn(this.#still, this.#backdrop.shapes);
    }
    const pen = canvas.getContext("2d", { alpha: false });
    pen.resetTransform();
    pen.drawImage(this.#still, 0, 0);
    this.#paintOn(canvas, shapes);
  }

  /** Where in the world a pointer is. */
  locate({ clientX, clientY }) {
    if (!this.#backdrop) return null;
    const box = this.canvas.getBoundingClientRect();
    const [left, top, width] = this.#backdrop.frame;
    const scale = width / box.width;
    return [left + (clientX - box.left) * scale, top + (clientY - box.top) * scale];
  }

  #paintOn(canvas, shapes) {
    const [left, top, width] = this.#backdrop.frame;
    const pen = canvas.getContext("2d");
    const scale = canvas.width / width;
    pen.setTransform(scale, 0, 0, scale, -left * scale, -top * scale);
    pen.lineCap = pen.lineJoin = "round";
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    for (const [kind, ...fields] of shapes) {
      pen.beginPath();
      PAINTERS[kind](pen, ...fields);
    }
  }
}

/** The shapes `share` of the way between two frames, since a display's rate is not the game's. */
export function between(before, after, share) {
  const [old, next] = [before, after].map((shapes) => Map.groupBy(shapes, likeness));
  const taken = new Map();
  return before.map((shape) => {
    const key = likeness(shape);
    const place = taken.get(key) ?? 0;
    taken.set(key, place + 1);
    const twin = next.get(key)?.length === old.get(key).length && next.get(key)[place];
    return twin && near(shape, twin) ? mix(shape, twin, share) : shape;
  });
}

/** What stays the same of a shape as it moves: its kind, words, hue and number of points. */
const likeness = (shape) =>
  shape.map((part) => (typeof part === "string" ? part.slice(0, 7) : part.length)).join();

const near = (a, b) =>
  Array.isArray(a)
    ? a.every((part, at) => near(part, b[at]))
    : typeof a !== "number" || Math.abs(a - b) <= LONGEST_GLIDE;

function mix(a, b, share) {
  if (Array.isArray(a)) return a.map((part, at) => mix(part, b[at], share));
  return typeof a === "number" ? a + (b - a) * share : a;
}
