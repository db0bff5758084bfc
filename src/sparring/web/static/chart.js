// A small line chart, as SVG.

import { h, short } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [300, 134, 50, 10, 8, 24];
const FEW_POINTS = 12; // a curve of no more is drawn with its points

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** A few round numbers, from at most the least of `values` to at least the greatest. */
function levelsOf(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (high - low <= 1e-6 * Math.abs(high)) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / 3));
  const step = power * [1, 2, 5, 10].find((times) => 3 * times * power >= high - low);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
}

/** If `values` are smoothed, `raw` has them as they were logged. It reads out `result_step`. */
export function chart({ title, is_share, steps, values, raw, result_step }) {
  const spell = (value, digits) =>
    is_share ? `${Math.round(100 * value)}%` : short(value, digits);
  const levels = is_share ? [0, 0.5, 1] : levelsOf(values);
  const [low, high] = [levels[0], levels.at(-1)];
  const end = steps.at(-1);
  const x = (step) => LEFT + ((WIDTH - LEFT - RIGHT) * step) / (end || 1);
  const y = (value) =>
    TOP + (HEIGHT - TOP - BOTTOM) * (high > low ? (high - value) / (high - low) : 0.5);
  const points = steps.map((step, at) => [x(step), y(values[at])]);
  const ring = (cx, cy) => svg("circle", { cx, cy, r: 3 });

  const [reading, marker] = [h("b"), ring(0, 0)];
  const resting = steps.lastIndexOf(result_step ?? end); // none, if a league went back to its start
  function point(at) {
    marker.style.display = at < 0 ? "none" : "";
    if (at < 0) return (reading.textContent = "");
    const place = at < steps.length - 1 ? ` at ${short(steps[at])}` : "";
    reading.textContent = spell(values[at]) + place;
    marker.setAttribute("transform", `translate(${points[at]})`);
  }
  point(resting);

  const digits = levels.length > 1 ? 8 : 3; // levels are round, so all their digits can be shown
  const faint = raw && steps.map((step, at) => [x(step), y(raw[at])]).join(" ");
  const label = `${title}, from ${spell(values[0])} to ${spell(values.at(-1))}`;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ...levels.flatMap((level) => [
      svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 6, y: y(level) + 4 }, spell(level, digits)),
    ]),
    svg("text", { x: LEFT + 4, y: HEIGHT - 3 }, "0"),
    svg("text", { x: WIDTH - RIGHT, y: HEIGHT - 3 }, `step ${short(end)}`),
    ...(faint ? [svg("polyline", { class: "raw", points: faint })] : []),
    svg("polyline", { points: points.join(" ") }),
    ...(points.length <= FEW_POINTS ? points.map((place) => ring(...place)) : []),
    marker,
  );
  plot.onpointermove = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    const gaps = points.map(([at]) => Math.abs(at - ((clientX - box.left) * WIDTH) / box.width));
    point(gaps.indexOf(Math.min(...gaps)));
  };
  plot.onpointerleave = () => point(resting);
  return h("figure.chart", {}, h("figcaption", {}, h("span", {}, title), reading), plot);
}
