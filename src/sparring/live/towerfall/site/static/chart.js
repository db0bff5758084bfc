// A small line chart, as SVG.

import { h, short } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [300, 130, 46, 10, 8, 20];
const FEW_POINTS = 12; // a curve of no more is drawn with its points

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

export function chart({ title, is_share, steps, values }) {
  const spell = (value) => (is_share ? `${Math.round(100 * value)}%` : short(value));
  const [low, high] = is_share ? [0, 1] : [Math.min(...values), Math.max(...values)];
  const end = steps.at(-1);
  const x = (step) => LEFT + ((WIDTH - LEFT - RIGHT) * step) / (end || 1);
  const y = (value) =>
    TOP + (HEIGHT - TOP - BOTTOM) * (high > low ? (high - value) / (high - low) : 0.5);
  const points = steps.map((step, at) => [x(step), y(values[at])]);
  const ring = (cx, cy) => svg("circle", { cx, cy, r: 3 });

  const [reading, marker] = [h("b"), ring(0, 0)];
  function point(at) {
    const place = at < steps.length - 1 ? ` at ${short(steps[at])}` : "";
    reading.textContent = spell(values[at]) + place;
    marker.setAttribute("transform", `translate(${points[at]})`);
  }
  point(steps.length - 1);

  const levels = [...new Set([low, (low + high) / 2, high])];
  const label = `${title}, from ${spell(values[0])} to ${spell(values.at(-1))}`;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ...levels.flatMap((level) => [
      svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 6, y: y(level) + 4 }, spell(level)),
    ]),
    svg("text", { x: LEFT + 4, y: HEIGHT - 3 }, "0"),
    svg("text", { x: WIDTH - RIGHT, y: HEIGHT - 3 }, `step ${short(end)}`),
    svg("polyline", { points: points.join(" ") }),
    ...(points.length <= FEW_POINTS ? points.map((place) => ring(...place)) : []),
    marker,
  );
  plot.onpointermove = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    const gaps = points.map(([at]) => Math.abs(at - ((clientX - box.left) * WIDTH) / box.width));
    point(gaps.indexOf(Math.min(...gaps)));
  };
  plot.onpointerleave = () => point(steps.length - 1);
  return h("figure.chart", {}, h("figcaption", {}, h("span", {}, title), reading), plot);
}
