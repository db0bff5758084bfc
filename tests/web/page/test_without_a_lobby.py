"""The site of a game that has no live server."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]

GAME = "dogfight"
RELEASED = Path(__file__).parents[2] / "fixtures/released-0.1.0"
MARKUP = "<img src=x>&amp;"


def test_it_opens_on_a_match_and_plays_a_replay(page, site, write_replay):
    page.goto(site.url)
    page.get_by_text("Press a key, or click, to begin").wait_for()
    page.locator(".team", has_text="you + champion").wait_for()
    assert page.locator("nav a").all_inner_texts() == ["Play", "Compare", "Replays", "Runs"]
    assert page.get_by_label("Game").input_value() == GAME
    write_replay("short", [0, 0.5], ["a", "b"])
    page.get_by_role("link", name="Replays").click()
    page.get_by_role("link", name="short").click()
    page.get_by_text("Winner: a").wait_for()
    assert not any("lobby" in address or "/api/" in address for address in page.addresses)


def test_runs_show_their_names_what_differs_and_their_means(page, site):
    for seed, rate in (0, 0.1), (1, 0.1), (0, 0.2):
        (folder := site.out / f"runs/{seed}-{rate}").mkdir(parents=True)
        config = {"game": GAME, "mode": "train", "seed": seed, "name": MARKUP, "group": MARKUP}
        config["train"] = {"rl": {"learning_rate": rate}}
        summary = {"simulated": {"expert": {"win_rate": 0.5 + seed / 50}}}
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "summary.json").write_text(json.dumps(summary))
    page.goto(f"{site.url}/#/runs")
    page.get_by_text("51.0% (38.3% to 63.7%)").wait_for()
    assert page.get_by_text("train.rl.learning_rate=0.1").count() == 2
    page.get_by_role("link", name=MARKUP).first.click()
    page.get_by_role("heading", name=MARKUP).wait_for()


def test_a_league_reads_out_the_elo_of_its_result(page, site):
    shutil.copytree(RELEASED / "league", site.out, dirs_exist_ok=True)
    (run,) = (RELEASED / "league/runs").iterdir()
    page.goto(f"{site.url}/#/runs?name={run.name}")
    assert page.locator(".chart", has_text="Elo").locator("b").inner_text().startswith("1344")
