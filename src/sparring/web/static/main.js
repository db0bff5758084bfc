// Shows the view that the address names, as in #/runs?name=NAME.

import { compare } from "./compare.js";
import { empty, fill, forgive, h } from "./dom.js";
import { onView, views } from "./game.js";
import { play } from "./play.js";
import { replays } from "./replays.js";
import { runs } from "./runs.js";

const VIEWS = { play, ...views, compare, replays, runs };
const main = document.querySelector("main");
let current = new AbortController();

async function show() {
  current.abort();
  const { signal } = (current = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(VIEWS, path) ? path : "play";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name in views ? "play" : name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Sparring`;
  }
  forgive();
  onView(name, signal);
  // A view has an element of its own, so one that is late cannot draw over its successor.
  const view = h("div", {}, h("div.empty.waiting", { role: "status" }, "Loading…"));
  fill(main, view);
  try {
    await VIEWS[name](view, Object.fromEntries(new URLSearchParams(query)), signal);
  } catch (error) {
    const again = h("button", { onclick: show }, "Try again");
    fill(view, h("div.card.failure", { role: "alert" }, empty(error.message, again)));
  }
}

addEventListener("hashchange", () => {
  main.focus();
  show();
});
show();
