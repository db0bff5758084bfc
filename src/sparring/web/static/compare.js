// Two agents side by side: each meets the same opponent, on the same map, with the same seed.

import { read } from "./api.js";
import { Cinema } from "./cinema.js";
import { action, agentSelect, complain, field, fill, h, heading, strongest } from "./dom.js";

const EACH_OTHER = "each other";

export async function compare(view, query, signal) {
  const { games, game, agents, has_winner } = await read("/page/agents", { query, signal });
  const trained = agents.filter((agent) => agent.kind !== "Levels").map((agent) => agent.name);
  const pick = (name, fallback, choices = agents) =>
    agentSelect(choices, { name, required: true, value: query[name] ?? fallback });
  const left = pick("left", trained[0] ?? strongest(agents));
  const best = agents.find((agent) => agent.best && agent.name !== trained[0])?.name;
  const right = pick("right", best ?? trained[1] ?? agents.at(-2)?.name ?? strongest(agents));
  const opponent = pick("opponent", strongest(agents), [{ kind: "One match", name: EACH_OTHER }, ...agents]);
  const seed = h("input", { name: "seed", type: "number", required: true, min: 0, max: 999999 });
  seed.value = query.seed ?? 0;
  const cinema = new Cinema(signal);

  async function start() {
    if (!form.reportValidity()) return;
    history.replaceState(null, "", `#/compare?${new URLSearchParams(new FormData(form))}`);
    const match = (team1, team2) => ({ game, team1, team2, seed: seed.valueAsNumber });
    await cinema.play(
      opponent.value === EACH_OTHER
        ? [match(left.value, right.value)]
        : [left, right].map((side) => match(side.value, opponent.value)),
    );
  }

  const onchange = ({ target }) => {
    location.hash = `#/compare?${new URLSearchParams({ game: target.value })}`;
  };
  const options = games.map((name) => h("option", {}, name));
  const nextSeed = action(() => (seed.stepUp(), start()));
  const form = h(
    "form.toolbar",
    { onsubmit: action(start) },
    field("Game", h("select", { name: "game", value: game, onchange }, options)),
    [field("Left", left), field("Right", right), has_winner && field("Against", opponent)],
    field("Seed", seed),
    h("button.primary", {}, "Watch"),
    h("button", { type: "button", onclick: nextSeed }, "Next seed"),
  );
  const alike = has_winner ? "meets the same opponent," : "plays";
  const words = `Each side ${alike} on the same unseen map, with the same seed.`;
  fill(view, heading("Compare", words), form, cinema.element);
  await start().catch(complain);
}
