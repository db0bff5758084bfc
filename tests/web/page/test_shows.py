"""Compare, Replays and Runs, and the player that they share."""

import shutil

import pytest

from sparring.agents.registry import PROMOTED, Registry

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]

MARKUP = "<img src=x>&amp;"


def test_the_lists_say_when_they_are_empty(page, site):
    for view, words in (("play", "No rooms"), ("replays", "No replays"), ("runs", "No runs")):
        page.goto(f"{site.url}/#/{view}")
        page.get_by_text(words).wait_for()
    page.goto(f"{site.url}/#/replays?name=../x")
    page.get_by_text("There is no replay called '../x'").wait_for()


def test_a_replay_of_the_other_game_pauses_and_rewinds(page, site, write_replay, press, until):
    write_replay(MARKUP, range(9), [MARKUP, "b"])
    (site.out / "replays/torn.replay").write_text("torn")
    page.goto(f"{site.url}/#/replays")
    page.get_by_text("torn.replay is not a replay").wait_for()
    assert f"{MARKUP}\xa08, b\xa00" in page.locator("td").all_inner_texts()
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_label("Speed").select_option("4")
    page.get_by_text(f"Winner: {MARKUP}").wait_for()
    page.get_by_label("Speed").focus()  # as a click on it leaves it
    for key, score in (("ArrowLeft", 3), (",", 2), ("Home", 0)):
        page.keyboard.press(key)
        until(page, f"document.querySelector('.team b').textContent === '{score}'")
    assert page.get_by_label("Speed").input_value() == "4"
    press(page, "\N{MINUS SIGN}5 s")
    page.keyboard.press("Space")
    page.get_by_text("0:08 / 0:08").wait_for()


@pytest.mark.parametrize("end", [0.29, 0.99, 1.0, 1.16])
def test_the_player_ends_on_the_last_moment(page, site, end, write_replay, scores):
    write_replay("short", [0, end], ["twin", "twin"])
    page.goto(f"{site.url}/#/replays?name=short")
    page.get_by_text("Winner: twin (blue)").wait_for()
    assert scores(page) == [1, 0]


def test_a_run_shows_new_weights_and_curves_as_they_come(page, site, train):
    def report(rate):
        return {"stage": "ppo", "win_rate_vs_chaser": rate, "reward_vs_intermediate": 1.5}

    train(MARKUP, 1000, report(0.25))
    page.goto(f"{site.url}/#/runs")
    page.get_by_role("link", name=MARKUP).click()
    page.locator(".team", has_text="PPO step 1,000").wait_for()
    train(MARKUP, 2000, report(0.75))
    page.locator(".team", has_text="PPO step 2,000").wait_for()
    page.get_by_label("win rate against chaser, from 25% to 75%").wait_for()

    with site.cut():
        page.get_by_text("This page carries on once it does").wait_for()
        ratings = (1000, 1488.2), (2000, 1493.4)
        judged = ({"stage": "league", "step": step, "elo": elo} for step, elo in ratings)
        train(MARKUP, 3000, report(0.5), *judged)
        page.wait_for_event("requestfailed", lambda request: request.method == "POST")
    page.locator(".team", has_text="PPO step 3,000").wait_for()
    elo = page.get_by_label("Elo, from 1488 to 1493")
    elo.wait_for()
    assert elo.locator("text").all_text_contents()[:4] == ["1488", "1490", "1492", "1494"]
    page.set_viewport_size({"width": 1200, "height": 500})  # two narrow columns of charts
    titles = page.locator(".chart figcaption span")
    assert titles.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    assert not page.inner_text("#offline") and not page.inner_text("#problem")


def test_two_agents_play_side_by_side_and_outlive_their_process(page, site, model, provenance):
    facts = {"run": "a", "number": 0, "parent": None, "steps": 1, "results": ()}
    Registry(site.out, model.spec).add(model, provenance, verdict=PROMOTED, **facts)
    page.goto(f"{site.url}/#/compare")
    page.get_by_text("0:03 / 0:03").wait_for()
    names = ["champion", "expert", "ppo_gen_000", "expert"]
    assert page.locator(".team .name").all_inner_texts() == names
    assert page.get_by_label("Right").locator(":checked").inner_text() == "ppo_gen_000 (best)"

    site.kill("sparring.web.studio")
    page.goto(f"{site.url}/#/compare?left=chaser&right=random&opponent=each+other")
    page.locator(".team", has_text="random").wait_for()
    assert page.locator(".team .name").all_inner_texts() == ["chaser", "random"]
