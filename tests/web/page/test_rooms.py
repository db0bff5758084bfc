"""Playing in a room, with bots, guests and other tabs."""

import re
import shutil

import pytest

from sparring.replays.storage import load_replay

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]

MARKUP = "<img src=x>&amp;"


def test_a_person_runs_jumps_shoots_and_saves_the_replay(page, site, create_room, press, until):
    create_room(MARKUP, "nobody")
    page.get_by_text(f"{MARKUP}'s room").wait_for()
    for key, sign in (("d", 1), ("a", -1)):
        page.keyboard.down(key)
        until(page, f"states.some(state => state.dx === {300 * sign})")
        page.keyboard.up(key)
    until(page, "states.at(-1).dx === 0")
    until(page, f"(labels['{MARKUP}'] - states.at(-1).x + 880.5) % 880 < 1")  # it wraps
    with page.expect_response("**/reset"):  # it may have run off the edge
        press(page, "Restart")
    page.keyboard.press("w")
    until(page, "states.some(state => state.dy < -50)")

    page.locator("canvas").hover(position={"x": 15, "y": 15})  # left of every spawn point
    page.mouse.down()
    until(page, "states.slice(-25).every(state => state.sht && state.dir < -1.6)")
    page.mouse.up()
    until(page, "arrows === 1 && !states.at(-1).sht")
    page.keyboard.press("ArrowRight")
    page.keyboard.down("Space")
    until(page, "states.at(-1).sht")
    until(page, "states.at(-1).dir === 0")
    page.keyboard.up("Space")
    until(page, "arrows === 2")

    press(page, "Save replay")
    name = page.locator("[role=status] a").inner_text()
    replay = load_replay(site.out / "replays" / f"{name}.replay")
    assert replay.names == [MARKUP] and any(each.projectiles.any() for each in replay.moments)
    (left, up), (right, _) = page.evaluate("targets")
    assert left < 0 and up < 0 and right > 1000


def test_bots_come_change_and_go_and_a_guest_watches(
    page, site, browser, create_room, press, until, players
):
    create_room(MARKUP, "champion")
    with page.expect_response(lambda reply: reply.request.method == "PATCH") as change:
        page.get_by_label("Level of Ash").select_option("beginner")
    assert change.value.json()["level"] == "beginner"
    page.get_by_label("Bot to add").select_option("chaser")
    press(page, "Add bot")
    assert page.get_by_label("Level of Birch").input_value() == "chaser"
    press(page, "Remove Ash")
    page.get_by_label("Level of Ash").wait_for(state="detached")
    with page.expect_response("**/speed"):
        page.get_by_label("Speed").select_option("0.5")
    page.reload()
    page.get_by_label("Level of Birch").wait_for()
    assert players(page) == [MARKUP, "Birch"]

    with browser.new_context(viewport=page.viewport_size) as strangers:
        strangers.set_default_timeout(180_000)
        guest = strangers.new_page()
        guest.goto(f"{site.url}/{page.get_by_text('Invite link').get_attribute('href')}")
        guest.get_by_text("This list needs the secret").wait_for()
        password = guest.get_by_label("Password").input_value()
        guest.get_by_label("Password").fill("?")
        press(guest, "Watch")
        guest.get_by_text("That is not this room's password").wait_for()
        guest.get_by_label("Password").fill(password)
        press(guest, "Watch")
        guest.get_by_text("Watching: Player").wait_for()
        assert guest.get_by_label("Speed").input_value() == "0.5"
        page.get_by_text("Leave").click()
        until(guest, "document.querySelectorAll('.players li').length === 1")
        guest.get_by_text("Leave").click()
        guest.get_by_text("Play towerfall").wait_for()


def test_a_click_on_a_control_leaves_the_keys_to_the_game_and_tab_does_not(
    page, create_room, until
):
    create_room(MARKUP, "nobody")
    speed = page.get_by_label("Speed")
    speed.click()
    speed.click()  # closes the list
    page.keyboard.press("ArrowDown")
    until(page, "Math.abs(states.at(-1).dir - Math.PI / 2) < 0.01")
    assert speed.input_value() == "1"
    for keys in (["4"], ["End"], ["Alt+Tab", "ArrowDown"]):
        speed.focus()  # as a click on it leaves it
        for key in keys:
            page.keyboard.press(key)
        assert speed.input_value() == "1", keys
    page.get_by_text("Invite link").click()
    page.keyboard.down("Space")
    until(page, "states.at(-1).sht")
    page.keyboard.up("Space")
    while not speed.evaluate("list => list === document.activeElement"):
        page.keyboard.press("Tab")
    with page.expect_response("**/speed") as change:
        page.keyboard.press("ArrowDown")
    assert change.value.json()["tickMultiplier"] == 2


def test_a_room_outlasts_a_second_tab_its_own_invite_link_and_another_view(
    page, site, create_room, beside, press, players
):
    create_room(MARKUP, "nobody")
    invite = page.get_by_text("Invite link").get_attribute("href")
    duplicate = beside("room", f"{MARKUP}'s room")
    duplicate.get_by_text("you", exact=True).wait_for()
    duplicate.get_by_text("Leave").click()
    duplicate.get_by_text("Play towerfall").wait_for()
    duplicate.close()

    with page.expect_websocket(lambda each: each.url.endswith("/ws")):
        page.goto(f"{site.url}/{invite}")
    page.get_by_role("link", name="Replays").click()
    page.get_by_text("Your seat is kept for").wait_for()
    page.get_by_text("Back to the room").click()
    page.get_by_text("you", exact=True).wait_for()
    assert players(page) == [MARKUP]

    page.get_by_role("link", name="Play", exact=True).click()
    page.get_by_text("Go back in").wait_for()
    press(page, "Give it up")
    code = re.search("code=(....)", invite)[1]
    page.locator(f"#Join{code}").or_(page.get_by_text("Go back in")).wait_for(state="detached")
    page.goto(f"{site.url}/{invite}")
    page.locator("button.primary", has_text="Join").click()
    page.get_by_text(f"No open room has the code {code}.").wait_for()
