// The saved matches, and one of them playing.

import { read } from "./api.js";
import { Cinema } from "./cinema.js";
import { clock, code, empty, fill, h, heading, live, poll, table } from "./dom.js";

export async function replays(view, { name }, signal) {
  if (name) {
    const cinema = new Cinema(signal);
    fill(view, heading(name, h("a", { href: "#/replays" }, "All replays")), cinema.element);
    await cinema.play([{ replay: name }]);
    return;
  }
  const list = h("section.card");
  const show = live(list, listing);
  await poll(signal, 5, async () => show((await read("/page/replays", { signal })).replays));
  fill(view, heading("Replays", "Saved matches of any game, the newest first."), list);
}

function listing(found) {
  if (!found.length) {
    const command = code("sparring mode=play replay.save=true");
    return empty("No replays yet", "Save one with ", command, ", or from a live room.");
  }
  const rows = found.map(({ name, error, game, teams, seconds, source }) => {
    if (error) return [name, h("span.warning", {}, error), "", "", ""];
    const href = `#/replays?${new URLSearchParams({ name })}`;
    const link = h("a", { id: `replay-${name}`, href }, name);
    const score = teams.map(({ name, score, won }, place) => [
      place > 0 && ", ",
      h(won ? "b" : "span", won ? { title: "Winner" } : {}, `${name}\u00a0${score}`),
    ]);
    return [link, score, game, clock(seconds), source];
  });
  return table(["Replay", "Score", "Game", "Length", "Played in"], rows);
}
