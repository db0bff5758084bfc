"""A person against bots, in games that have no lobby."""

import shutil
import time

import h5py
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
    pytest.mark.usefixtures("parlour"),
]

GAME = "maze"
PAD = """
window.pad = { connected: true, axes: [0, 0, 0, 0], buttons: [{ pressed: false }] };
navigator.getGamepads = () => [null, pad];
"""


def actions_of(site, game):
    """The person's, once there is a file."""
    deadline = time.perf_counter() + 60
    while not (paths := list(site.out.glob(f"data/demonstrations/{game}-*/[!.]*.h5"))):
        assert time.perf_counter() < deadline
        time.sleep(0.1)
    with h5py.File(paths[0]) as file:
        return file["actions"][:, 0][file["action_masks"][:, 0, 0]].tolist()


def test_keys_and_a_gamepad_move_the_player_and_leaving_keeps_the_match(page, site, until):
    page.add_init_script(PAD)
    page.goto(site.url)
    page.get_by_text("Press a key, or click, to begin").wait_for()
    page.get_by_text("Pad Left stick").wait_for()
    page.keyboard.down("ArrowLeft")
    until(page, "labels.you < 185")
    page.keyboard.up("ArrowLeft")
    page.evaluate("pad.axes[0] = 1; pad.buttons[0].pressed = true")
    until(page, "labels.you > 200")
    page.goto(f"{site.url}/health")
    actions = actions_of(site, "maze")
    assert actions[0] == [4, 0, 0] and actions[-1] == [12, 1, 0]


def test_a_game_of_turns_is_played_by_clicks_and_says_how_to_train(page, site, until):
    page.goto(f"{site.url}/#/play?game=cards")
    for moves, card in enumerate((1, 0, 2)):
        until(page, f"'turn 0    moves {2 * moves}' in labels")
        box = page.locator("canvas").bounding_box()
        place = {"x": box["width"] * (0.26 + 0.21 * card), "y": box["height"] * 0.96}
        page.locator("canvas").click(position=place)
    page.get_by_text("A draw").wait_for()
    page.get_by_text("mode=train_wm game=cards").wait_for()
    assert actions_of(site, "cards") == [[1], [0], [2]]
