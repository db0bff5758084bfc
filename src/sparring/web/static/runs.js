// The training runs, and one of them: its newest weights at play, beside its curves.

import { read } from "./api.js";
import { chart } from "./chart.js";
import { Cinema } from "./cinema.js";
import { action, agentSelect, card, code, complain, empty, field, fill, h } from "./dom.js";
import { forgive, heading, live, pause, poll, short, strongest, table } from "./dom.js";

const POLL_SECONDS = 5;
const RESULT_SECONDS = 3; // for which a result stands, before the next match
const STAGES = { collect: "collecting", pretrain: "pretraining", ppo: "PPO" };

export async function runs(view, { name }, signal) {
  if (name) return watchRun(view, name, signal);
  const list = h("div.tables");
  const show = live(list, ({ runs, over_seeds }) => [
    h("section.card", {}, listing(runs)),
    over_seeds &&
      card(
        "Over seeds",
        table(over_seeds[0], over_seeds.slice(1)),
        h("p.note", {}, "Each result is the mean over seeds, with its 95% interval."),
      ),
  ]);
  await poll(signal, POLL_SECONDS, async () => show(await read("/page/runs", { signal })));
  fill(view, heading("Runs", "Open one to watch its newest weights play, as it trains."), list);
}

const lines = (texts) => texts.map((text) => h("div", {}, text));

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
    const other = h("a", { href: "#/compare" }, "watch two agents play");
    const command = code("sparring mode=train");
    return empty("No runs yet", "Start one with ", command, ". Meanwhile, ", other, ".");
  }
  const columns = Object.entries({
    Run: ({ id, name, best }) => [
      h("a", { id: `run-${id}`, href: `#/runs?${new URLSearchParams({ name: id })}` }, name),
      best && [" ", h("span.badge.best", { title: best }, "best bot")],
      name !== id && h("div.note", {}, id),
    ],
    Group: (run) => run.group,
    Game: (run) => run.game,
    Mode: (run) => run.mode,
    Seed: (run) => run.seed?.toString(),
    "Differs in": (run) => run.settings.length > 0 && h("div.note", {}, lines(run.settings)),
    Results: (run) => run.results.length > 0 && lines(run.results),
    State: badge,
    Progress: progress,
  }).filter(([, cell]) => found.some(cell));
  const rows = found.map((run) => columns.map(([, cell]) => cell(run)));
  return table(
    columns.map(([title]) => title),
    rows,
  );
}

async function watchRun(view, name, signal) {
  const latest = () => read(`/page/runs/${encodeURIComponent(name)}`, { signal });
  const first = await latest();
  const asked = { query: { game: first.game }, signal };
  const { agents = [], has_winner } = first.can_play ? await read("/page/agents", asked) : {};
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
  const against = has_winner && field("Against", opponent);
  const form = h("form.toolbar", { onsubmit: action(next) }, against);
  form.append(h("button", {}, "Next match"), h("span.note", {}, "Each has the newest weights."));
  const absent = first.can_play
    ? empty("No weights yet", "They play here once the run saves some.")
    : empty("No picture", "This game cannot be drawn here.");
  const screen = h("div", {}, absent);
  const showState = live(state, (run) => [
    [h("a", { href: "#/runs" }, "All runs"), run.group, run.game, badge(run), progress(run)].map(
      (fact) => fact && h("span", {}, fact),
    ),
    run.problems.map((problem) => h("span.warning", {}, problem)),
  ]);
  const showCharts = live(charts, (curves) =>
    curves.length ? curves.map(chart) : empty("No curves yet", "The run has logged nothing."),
  );
  fill(view, heading(first.name, state), h("div.run", {}, screen, charts));

  let unshown = first;
  await poll(signal, POLL_SECONDS, async () => {
    const { curves, ...run } = unshown ?? (await latest());
    unshown = null;
    showState(run);
    showCharts(curves);
    if (!run.can_play || !run.has_weights) return;
    if (!seed) fill(screen, form, cinema.element);
    if (cinema.idle) next(); // the first, or again after a failure
  });
}
