"""What the page does when the network, the bot service or the server fails."""

import re
import shutil

import pytest

from sparring.replays.storage import load_replay

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]

MARKUP = "<img src=x>&amp;"


def test_a_room_outlasts_cuts_and_what_failed_meanwhile_is_shown_as_failed(
    page, site, create_room, press, until
):
    create_room(MARKUP, "nobody")
    page.keyboard.down("a")
    until(page, "states.at(-1).dx < 0")
    with site.cut():
        page.get_by_text("Reconnecting").wait_for()
        page.keyboard.up("a")
        page.get_by_label("Speed").select_option("2")
        page.get_by_text("may not have been done").wait_for()
        assert page.get_by_label("Speed").input_value() == "1"
        for _ in range(9):
            page.wait_for_event("websocket")
    page.get_by_text("Reconnecting").wait_for(state="hidden")
    until(page, "states.at(-1).dx === 0")
    with site.cut(silently=True):
        press(page, "Save replay")
        page.get_by_text("Reconnecting").wait_for()
        page.get_by_text("may not have been done").wait_for()
    page.get_by_text("Reconnecting").wait_for(state="hidden")
    page.reload()
    page.get_by_text("you", exact=True).wait_for()
    press(page, "Save replay")
    line = page.locator("[role=status] p")
    replay = load_replay(site.out / "replays" / f"{line.locator('a').inner_text()}.replay")
    assert any(each.players[0, 2] < 0 for each in replay.moments)  # from before the cuts
    minutes, seconds = divmod(int(replay.end - replay.start), 60)
    assert line.inner_text().startswith(f"Saved {minutes}:{seconds:02} of {MARKUP} as ")


def test_the_bot_of_a_service_that_died_can_be_removed(page, site, create_room, press, until):
    create_room(MARKUP, "chaser")
    page.get_by_label("Level of Ash").wait_for()
    site.kill("sparring.live.bots")
    page.get_by_text("stopped").wait_for()
    press(page, "Remove Ash")
    until(page, "document.querySelectorAll('.players li').length === 1")


def test_a_restart_closes_rooms_and_lists_and_replays_outlast_it(
    page, site, create_room, write_replay, beside, press, scores
):
    write_replay("long", range(31), [MARKUP, "b"])
    create_room(MARKUP, "nobody")
    lobby, listing = beside("room", f"{MARKUP}'s room"), beside("replays", "long")
    lobby.get_by_role("link", name="Play", exact=True).click()
    lobby.get_by_text("Go back in").wait_for()
    replay = beside("replays?name=long", "/ 0:30")
    press(replay, "Pause")
    lobby.get_by_text("Your seat is kept for").wait_for()
    site.restart()
    page.get_by_text("This room has closed, or the server was restarted.").wait_for()
    lobby.get_by_text("No rooms are open").wait_for()
    write_replay("newer", range(2), ["a", "b"])
    listing.get_by_text("newer").wait_for()
    lobby.get_by_text("This room has closed").wait_for()
    assert "is kept" not in lobby.inner_text("#seat")
    replay.get_by_label("Time").fill("29")
    press(replay, "Play")
    replay.get_by_text(f"Winner: {MARKUP}").wait_for()
    assert scores(replay) == [30, 0]


def test_compare_and_runs_outlast_a_restart(page, site, train, beside, press, scores):
    def ending(tab):
        tab.get_by_text(re.compile("Winner|A draw")).wait_for()
        return tab.locator("figure").inner_text(), tab.locator(".clock").inner_text()

    match = "compare?game=dogfight&left=advanced&right=expert&opponent=each+other&seed=3"
    train("early", 1000, {"stage": "ppo", "win_rate_vs_chaser": 0.25})
    page.goto(f"{site.url}/#/runs?name=early")
    page.locator(".team", has_text="PPO step 1,000").wait_for()
    listing, compare = beside("runs", "early"), beside(match, "Pause")
    press(compare, "Pause")
    statuses = set()
    compare.on("response", lambda reply: statuses.add(reply.status))

    site.restart()
    train("early", 2000, {"stage": "ppo", "win_rate_vs_chaser": 0.75})
    train("later", 1000)
    listing.get_by_text("later").wait_for()
    page.locator(".team", has_text="PPO step 2,000").wait_for()
    page.get_by_label("win rate against chaser, from 25% to 75%").wait_for()

    press(compare, "Play")
    compare.get_by_label("Speed").select_option("4")
    resumed = ending(compare)
    assert scores(compare) == [3, 4] and 410 in statuses  # so it was opened again
    compare.reload()
    compare.get_by_label("Speed").select_option("4")
    assert ending(compare) == resumed
    for each in page, listing, compare:
        assert not each.inner_text("#offline") and not each.inner_text("#problem")
