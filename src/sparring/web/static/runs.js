// The training runs, and one of them: its newest weights at play, beside its curves.

import { read } from "./api.js";
import { chart } from "./chart.js";
import { Cinema } from "./cinema.js";
import { action, agentSelect, code, complain, empty, field, fill, h, heading } from "./dom.js";
import { forgive, live, pause, poll, short, strongest, table } from "./dom.js";

const POLL_SECONDS = 5;
const RESULT_SECONDS = 3; // for which a result stands, before the next match
const STAGES = { collect: "collecting", pretrain: "pretraining", ppo: "PPO" };

export async function runs(view, { name }, signal) {
  if (name) return watchRun(view, name, signal);
  const list = h("section.card");
  const show = live(list, listing);
  await poll(signal, POLL_SECONDS, async () => show((await read("/page/runs", { signal })).runs));
  fill(view, heading("Runs", "Open one to watch its newest weights play, as it trains."), list);
}

const badge = ({ state }) => h("span.badge", { "data-state": state }, state);

const progress = ({ state, stage, done, total }) =>
  state !== "finished" &&
  total > 0 &&
  h(
    "label.progress",
    {},
    h("progress", { max: total, value: done }),
    `${STAGES[stage] ?? stage}: ${short(done)} of ${short(total)}`,
  );

function listing(found) {
  if (!found.length) {
    const other = h("a", { href: "#/compare" }, "watch the champion");
    const command = code("sparring mode=train");
    return empty("No runs yet", "Start one with ", command, ". Meanwhile, ", other, ".");
  }
  const rows = found.map(({ name, ...run }) => [
    [
      h("a", { id: `run-${name}`, href: `#/runs?${new URLSearchParams({ name })}` }, name),
      run.best && [" ", h("span.badge.best", { title: run.best }, "best bot")],
    ],
    ...[run.game, run.mode, badge(run), progress(run)],
  ]);
  return table(["Run", "Game", "Mode", "State", "Progress"], rows);
}

async function watchRun(view, name, signal) {
  const latest = () => read(`/page/runs/${encodeURIComponent(name)}`, { signal });
  const first = await latest();
  const { agents } = await read("/page/agents", { query: { game: first.game }, signal });
  let [seed, failure] = [0, null];

  async function next() {
    try {
      await cinema.play([{ run: name, team2: opponent.value, seed: seed++ }]);
      if (failure) forgive(failure);
    } catch (error) {
      complain((failure = error));
    }
  }

  const cinema = new Cinema(signal, async () => {
    const ended = seed;
    await pause(RESULT_SECONDS);
    if (seed === ended && cinema.ended) await next();
  });
  const opponent = agentSelect(agents, { value: strongest(agents) });
  const [state, charts] = [h("span.facts"), h("div.charts")];
  const form = h("form.toolbar", { onsubmit: action(next) }, field("Against", opponent));
  form.append(h("button", {}, "Next match"), h("span.note", {}, "Each has the newest weights."));
  const screen = h("div", {}, empty("No weights yet", "They play here once the run saves some."));
  const showState = live(state, (run) => [
    [h("a", { href: "#/runs" }, "All runs"), run.game, badge(run), progress(run)],
    run.problems.map((problem) => h("span.warning", {}, problem)),
  ]);
  const showCharts = live(charts, (curves) =>
    curves.length ? curves.map(chart) : empty("No curves yet", "The run has logged nothing."),
  );
  fill(view, heading(name, state), h("div.run", {}, screen, charts));

  let unshown = first;
  await poll(signal, POLL_SECONDS, async () => {
    const { curves, ...run } = unshown ?? (await latest());
    unshown = null;
    showState(run);
    showCharts(curves);
    if (run.has_weights && !seed) fill(screen, form, cinema.element);
    if (run.has_weights && cinema.idle) next(); // the first, or again after a failure
  });
}
