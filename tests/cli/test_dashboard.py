import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring.agents.ratings import Tally
from sparring.agents.registry import KEPT, ROLLED_BACK
from sparring.analysis.dashboard_figures import live_and_simulated
from sparring.analysis.run_history import MetricCurve, read_history
from sparring.analysis.series import band_of
from sparring.cli.main import run
from sparring.evaluation.results import MatchResult, summarize

CONFIG = """mode: train
game: towerfall
seed: 0
environment: {max_ships: 2, match_seconds: 60}
train: {validation: {opponent: chaser}}
"""
MARKUP = "<b>x<img src=x>&amp;"
CLOSING = asdict(summarize([MatchResult(1, 3, 1)] * 3 + [MatchResult(-1, 0, 2)]))
ROUND = {"stage": "live", "step": 20, "wins": 1, "losses": 3, "kills": 2, "other_kills": 3}


@pytest.fixture
def make_run(tmp_path):
    def make_run(name, records=(), summary=None, old="", new=""):
        folder = tmp_path / "runs" / name
        folder.mkdir(parents=True)
        (folder / "config.yaml").write_text(CONFIG.replace(old, new))
        if records:
            (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
        if summary:
            (folder / "summary.json").write_text(json.dumps(summary))
        return folder

    return make_run


@pytest.fixture
def dashboard(tmp_path, capsys):
    def dashboard(*settings):
        if run(["mode=dashboard", f"out={tmp_path}", f"report={tmp_path}/r.json", *settings]):
            return capsys.readouterr().err
        return json.loads((tmp_path / "r.json").read_text())

    return dashboard


def ppo(count, **metrics):
    return [{"stage": "ppo", "step": step, "entropy": 2 * step, **metrics} for step in range(count)]


def test_a_long_curve_is_thinned_to_means_and_generations_are_joined(make_run):
    folder = make_run("1", ppo(1000, win_rate_vs_ppo_gen_000=0.2, win_rate_vs_ppo_gen_001=0.6))
    history = read_history(folder, points=100)
    steps, values = history.curves["ppo"]["entropy"]
    assert steps.tolist() == [7.5 + 16 * n for n in range(62)] + [995.5]
    assert values.tolist() == (2 * steps).tolist() and history.steps == 999
    assert history.curves["ppo"]["win_rate_vs_earlier generations"].values == pytest.approx(0.4)


def test_damage_is_named_but_a_line_being_written_is_not(make_run):
    folder = make_run("1", ppo(2), {"simulated": {"expert": CLOSING | {"wins": "3"}}})
    with (folder / "metrics.jsonl").open("ab") as file:
        file.write(b'\xff\n[]\n{"stage": "ppo", "step": 5, "entropy": NaN}\n{"stage": "pp')
    history = read_history(folder, points=100)
    assert history.curves["ppo"]["entropy"].values.tolist() == [0, 2]
    assert "(2, from line 3)" in history.problems[0] and "summary.json" in history.problems[1]


@pytest.mark.slow
def test_which_runs_are_shown(make_run, dashboard, tmp_path):
    make_run("3", old="game: towerfall", new="game: dogfight")
    make_run("4", old="mode: train", new="mode: collect")
    assert "no training run of towerfall" in (error := dashboard()) and "game=dogfight" in error
    make_run("1"), make_run("2")
    page = tmp_path / "runs/2/dashboard.html"
    assert dashboard() == {"page": str(page), "runs": ["2"], "problems": []}
    assert "PPO has logged nothing" in page.read_text(encoding="utf-8")
    assert dashboard("dashboard.runs=all")["runs"] == ["1", "2"]
    assert "add game=dogfight" in dashboard("dashboard.runs=[1,3]")
    assert "no such run" in dashboard("dashboard.runs=[9]")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_draws_old_and_new_runs_loads_nothing_and_keeps_names_as_text(
    make_run, add_generation, dashboard, tmp_path, tab
):
    closing = {"simulated": {"chaser": CLOSING}, "live": CLOSING | {"server": f"</script>{MARKUP}"}}
    make_run("1", [*ppo(20, win_rate_vs_chaser=0.5), ROUND], closing)
    make_run(MARKUP, ppo(20, accuracy=0.25, term_kill=3, entropy_aim=1, win_rate_vs_chaser=0.1))
    ladder, other = Tally("chaser", "expert", 10, 0, 90), "</script><i>"
    add_generation(
        MARKUP, 0, results=[Tally("", "expert", 75, 0, 25), Tally("", other, 1, 0, 1), ladder]
    )
    add_generation(MARKUP, 1, results=[Tally("", "ppo_gen_000", 50, 10, 40)], verdict=KEPT)
    add_generation(MARKUP, 2, results=[Tally("", "ppo_gen_000", 10, 0, 90)], verdict=ROLLED_BACK)
    report = dashboard(f"dashboard.runs=[1,{MARKUP}]", f"dashboard.page={tmp_path}/a [page].html")

    tab.context.set_offline(True)
    tab.goto(Path(report["page"]).as_uri())
    tab.wait_for_selector("#behaviour .js-line", state="attached")

    def texts(selector):
        return tab.locator(selector).all_text_contents()

    def plotted(name):
        return tab.evaluate(
            "name => document.getElementById(name)._fullData.filter(t => t.mode == 'markers')"
            ".flatMap(t => Array.from(t.y ?? [])).filter(y => y !== null)",
            name,
        )

    assert texts("#learning .legendtext") == ["1", MARKUP]
    assert texts("#behaviour .annotation-text") == [
        *("accuracy", "kills a minute", "entropy of a whole action", "entropy of aim")
    ]
    assert plotted("ratings-0") == pytest.approx([1691, 1726, 1309], abs=3)
    assert tab.locator("#ratings-0 .yerror").count() == 3
    assert texts("#ratings-0 .annotation-text") == ["best", "expert 1500", "chaser 1120"]
    assert texts("#matrix-0 .xtick")[:2] == ["expert", other]
    cells = [cell for cell in texts("#matrix-0 .heatmap-label") if cell]
    assert cells == ["75%", "50%", "40%", "90%", "50%", "10%"]
    assert texts("#matrix-1 .heatmap-label") == ["75%"]
    assert plotted("live") == pytest.approx([1 / 4, 2 / 5, 3 / 4, 9 / 14])
    assert f"</script>{MARKUP}" in tab.inner_text("body") and not tab.locator("img").count()
    assert len(tab.addresses) == 1


@pytest.fixture
def sweep(make_run):
    """Three seeds of two settings, in a game with no winner that cannot be imported."""
    for number, (clip, seed) in enumerate((clip, seed) for clip in (1, 2) for seed in range(3)):
        config = {"game": "maze", "seed": seed, "group": MARKUP, "train": {"rl": {"clip": clip}}}
        mean = 10 * clip + seed
        summary = {"episodes": 5, "mean_return": mean, "return_interval": [mean - 1, mean + 1]}
        config |= {"mode": "train", "name": f"run{seed}"}
        make_run(str(number), ppo(20, episode_return=mean), summary, CONFIG, json.dumps(config))


def test_a_band_is_of_the_seeds_that_have_come_so_far():
    steps = np.arange(10.0, 101, 10)
    seeds = [
        MetricCurve(steps, steps),
        MetricCurve(steps - 1, steps + 1),
        MetricCurve(steps[:3], steps[:3] + 4),
    ]
    mean, low, high = band_of(seeds)
    assert mean.values[[1, 6, 9]] == pytest.approx([22, 71, 100.5])
    assert (low[1], high[1]) == pytest.approx((22 - 4.968, 22 + 4.968), abs=1e-3)


def test_runs_are_listed_with_what_differs_and_their_means(sweep, make_run, tmp_path, capsys):
    make_run("9")
    listing = ["mode=runs", f"out={tmp_path}", f"report={tmp_path}/r.json"]
    assert run([*listing, f"group={MARKUP}"]) == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert [(each["id"], each["name"]) for each in report["runs"]][::5] == [
        ("0", "run0"),
        ("5", "run2"),
    ]
    assert report["runs"][4]["settings"] == {"train.rl.clip": 2}
    assert [each["results"]["mean_return"]["mean"] for each in report["over_seeds"]] == [11, 21]
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "run name group mode game seed state age train.rl.clip mean return"
    assert f"{MARKUP} 2 0,1,2 21 (18.52 to 23.48)" in lines
    assert run([*listing, "group=other"]) == 1 and "group=other: no run" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_group_is_drawn_as_means_in_bands_with_its_seeds_on_request(sweep, dashboard, tab):
    assert dashboard("dashboard.runs=run1")["runs"] == ["4"]
    report = dashboard(f"dashboard.runs={MARKUP}")
    assert report["differing_settings"] == ["train.rl.clip"] and len(report["runs"]) == 6
    tab.goto(Path(report["page"]).as_uri())
    tab.wait_for_selector("#behaviour .js-line", state="attached")
    drawn = """() => learning._fullData.filter((t) => t.visible === true && !t.showlegend)
      .map((t) => [t.name, Math.min(...t.y), Math.max(...t.y)])"""
    bands_and_means = [(8.516, 13.484), (11, 11), (18.516, 23.484), (21, 21)]
    np.testing.assert_allclose([t[1:] for t in tab.evaluate(drawn)], bands_and_means, atol=1e-3)
    assert tab.locator("#learning .legendtext").all_text_contents() == ["clip=1", "clip=2"]
    assert f"{MARKUP}\t2\t0,1,2\t21 (18.52 to 23.48)" in tab.inner_text("#settings")
    assert "Elo" not in tab.inner_text("body") and not tab.locator("img").count()
    tab.check("#seeds")
    tab.wait_for_function(f"({drawn})().length === 10")
    assert ["clip=2, seed 1", 21, 21] in tab.evaluate(drawn)


@pytest.mark.slow
def test_runs_of_a_function_are_listed_and_drawn_without_it(toy_envs, dashboard, tmp_path):
    small = {"train.rl.steps": 300, "train.rl.matches": 4, "train.evaluation.matches": 8}
    small |= {"train.rl.policy_type": "mlp", "group": "g", "out": str(tmp_path)}
    for seed in range(2):
        sparring.train(toy_envs.Quiz, small | {"seed": seed}, progress=False)
    returns = [
        json.loads(p.read_text())["mean_return"] for p in tmp_path.glob("runs/*/summary.json")
    ]
    assert "dashboard.runs=2" in dashboard()  # which names a way out
    drawn, page = dashboard("group=g"), (tmp_path / "runs/dashboard.html").read_text("utf-8")
    assert "return of an episode" in page and "ppo_gen_001" in page and drawn["problems"] == []
    for report in (drawn, dashboard("mode=runs"), dashboard("mode=models", "game=quiz")):
        [seeds] = report["over_seeds"]
        assert seeds["results"]["mean_return"]["mean"] == pytest.approx(sum(returns) / 2)
    assert dashboard("mode=models", "game=quiz", "models.show=best")["returns"]["episodes"] == 8


def test_a_leagues_closing_results_stand_at_the_step_of_its_last_promotion(make_run):
    judged = [{"stage": "league", "step": step, "promoted": int(step == 8)} for step in (8, 19)]
    closing = {"simulated": {"chaser": CLOSING}, "live": CLOSING | {"server": "s"}}
    records = [*ppo(20), *judged, ROUND | {"step": 12, "wins": 3}, ROUND]
    folder = make_run("1", records, closing, old="seed: 0", new="league: {generations: 2}")
    live, _, simulated, *_ = live_and_simulated([read_history(folder, 100)]).data
    assert (live.x, live.y, simulated.x) == ((8, 12), (1 / 4, 3 / 6), (8,))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_no_text_overprints_or_leaves_its_plot_on_a_phone(make_run, add_generation, dashboard, tab):
    rates = {f"win_rate_vs_{name}": 0.5 for name in ("intermediate", "advanced", "beginner")}
    for name in "1", "2":
        records = [*ppo(20, accuracy=0.25, term_kill=3, entropy_aim=1, **rates), ROUND]
        make_run(name, records, {"simulated": {"chaser": CLOSING}})
    for number in range(12):
        results = [Tally("", "expert", 30 + number, 0, 50), Tally("", "advanced", 5, 0, 5)]
        add_generation("1", number, results=results)
    add_generation("2", 0, results=[Tally("", "expert", 1, 0, 50)], verdict=ROLLED_BACK)
    faults = """() => [...document.querySelectorAll(".js-plotly-plot")].flatMap((plot) => {
      const edge = plot.getBoundingClientRect();
      const texts = [...plot.querySelectorAll("text")].filter((text) => text.textContent);
      const boxes = texts.map((text) => text.getBoundingClientRect());
      const meet = (a, b) =>
        Math.min(a.right, b.right) > Math.max(a.left, b.left) + 1 &&
        Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 3;
      const isBad = (box, at) =>
        box.left < edge.left - 1 || box.right > edge.right + 1 || box.bottom > edge.bottom + 1 ||
        boxes.slice(0, at).some((other) => meet(box, other));
      return texts.filter((_, at) => isBad(boxes[at], at)).map((t) => [plot.id, t.textContent]);
    })"""
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(Path(dashboard("dashboard.runs=all")["page"]).as_uri())
    for width, columns in (360, 1), (1200, 3), (360, 1):
        tab.set_viewport_size({"width": width, "height": 700})
        tab.wait_for_function(
            """columns => [...document.querySelectorAll(".js-plotly-plot:not([id^=matrix])")]
              .every((plot) => plot._fullLayout.width === plot.clientWidth) &&
              Math.floor(1 / learning._fullLayout.xaxis.domain[1]) === columns""",
            arg=columns,
        )
        assert tab.evaluate(faults) == []
        assert tab.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_leagues_row_names_its_best_and_fits_a_desktop(make_run, add_generation, dashboard, tab):
    name, judged = "20260105-120000-123456", {"stage": "league", "step": 16_000_000, "promoted": 1}
    league = "train: {rl: {policy_type: world_model}}\nleague: {generations: 1}"
    make_run(name, [*ppo(3), judged], old=CONFIG.splitlines()[-1], new=league)
    add_generation(name, results=[Tally("", "expert", 70, 0, 30)])
    tab.set_viewport_size({"width": 1200, "height": 700})
    tab.goto(Path(dashboard()["page"]).as_uri())
    overview = tab.locator("#runs table")
    assert "ppo_gen_000 (best), step 16,000,000" in overview.inner_text()
    assert overview.evaluate("table => table.scrollWidth <= table.clientWidth")
