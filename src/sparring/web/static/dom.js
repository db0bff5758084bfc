// Builds elements. Text only ever becomes a text node, so no name is read as markup.

/** `tag` may carry classes, as in "p.note". Properties are the element's own, or attributes. */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  fill(element, ...children);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style") Object.assign(element.style, value);
    else if (key in element) element[key] = value;
    else element.setAttribute(key, value);
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

/** Returns a function that shows data in `element`, and leaves it be while the data is the same. */
export function live(element, render) {
  let shown;
  return (data) => {
    const text = JSON.stringify(data);
    if (text === shown) return;
    shown = text;
    const focused = element.contains(document.activeElement) && document.activeElement.id;
    fill(element, render(data));
    if (focused) document.getElementById(focused)?.focus();
  };
}

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), children);

export const empty = (title, ...words) =>
  h("div.empty", {}, h("strong", {}, title), words.length > 0 && h("p", {}, words));

export const code = (text) => h("code", {}, text);

export const heading = (title, ...words) =>
  h("div.heading", {}, h("h1", {}, title), h("p", {}, words));

export const dot = (colour) => h("span.dot", { style: { background: colour } });

/** Returns a function that shows the teams' scores in `element`. */
export function scoreboard(element, teams) {
  const show = live(element, (scores) =>
    teams.map(({ name, colour }, team) =>
      h("span.team", {}, dot(colour), h("span.name", {}, name), h("b", {}, scores[team])),
    ),
  );
  show(teams.map(() => 0));
  return show;
}

export function table(head, rows) {
  const titles = head.map((title) => h("th", { scope: "col" }, title));
  const lines = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  const parts = [h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)];
  return h("div.scrolls", {}, h("table", {}, parts));
}

/** A list of agents, as `/page/agents` gives them, under the headings of their kinds. */
export function agentSelect(agents, properties) {
  const label = ({ name, elo, best }) => {
    const facts = [best && "best", Number.isFinite(elo) && `Elo ${elo}`].filter(Boolean);
    return facts.length ? `${name} (${facts.join(", ")})` : name;
  };
  const groups = [...new Set(agents.map((agent) => agent.kind))].map((kind) => {
    const options = agents
      .filter((agent) => agent.kind === kind)
      .map((agent) => h("option", { value: agent.name }, label(agent)));
    return h("optgroup", { label: kind }, options);
  });
  return h("select", properties, groups);
}

/** The name of the strongest scripted player, or else of the last agent. */
export const strongest = (agents) => agents.at(-1)?.name;

export function speedSelect(speeds, onchange) {
  const options = speeds.map((speed) => h("option", { value: speed }, `${speed}×`));
  return h("select", { value: 1, "aria-label": "Speed", onchange }, options);
}

export function complain(error) {
  if (error.name === "AbortError") return;
  const dismiss = h("button", { onclick: () => forgive() }, "Dismiss");
  fill(document.getElementById("problem"), h("span", {}, error.message), dismiss);
}

/** Takes down the complaint; or, given an error, only that one. */
export function forgive(error) {
  const problem = document.getElementById("problem");
  if (!error || problem.firstChild?.textContent === error.message) fill(problem);
}

/** An event handler that reports its failure in words, and ignores clicks while it is at work. */
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    forgive();
    document.body.classList.add("busy");
    await work(event).catch(complain);
    document.body.classList.remove("busy");
    busy = false;
  };
}

/** Calls `draw(now)` for each frame of the display, until `signal` ends it. */
export function animate(signal, draw) {
  requestAnimationFrame(function frame(now) {
    if (signal.aborted) return;
    draw(now);
    requestAnimationFrame(frame);
  });
}

export const pause = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));

/** Does `work` now, and then every few seconds while the page is in sight. */
export async function poll(signal, seconds, work) {
  await work();
  (async () => {
    let failure;
    for (await pause(seconds); !signal.aborted; await pause(seconds)) {
      if (document.hidden) continue;
      await work().then(
        () => failure && forgive(failure),
        (error) => complain((failure = error)),
      );
    }
  })();
}

export function clock(seconds) {
  const whole = Math.floor(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

/** A number in few characters. One under 10,000, such as a rating, keeps its whole part. */
export function short(number, digits = 3) {
  const size = Math.abs(number);
  if (number && size < 0.001) return Number(number.toPrecision(digits)).toExponential();
  const notation = size < 1e4 ? "standard" : "compact";
  const maximumSignificantDigits = size >= 1e3 && size < 1e4 ? Math.max(digits, 4) : digits;
  return number.toLocaleString("en", { notation, maximumSignificantDigits, useGrouping: false });
}
