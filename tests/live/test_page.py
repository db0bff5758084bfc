"""The page in a real Chromium, on one `mode=serve` that has a secret, behind a cable."""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sparring.agents.agent import FINE_TUNED, model_path
from sparring.agents.registry import PROMOTED, Registry
from sparring.games.registry import load_game
from sparring.live.guard import SECRET_HEADER
from sparring.model.weights import save_policy
from sparring.replays.replay import Replay
from sparring.replays.storage import load_replay, save_replay

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]

MAIN = Path(__file__).parents[2] / "main.py"
SECRET, MARKUP = "hush", "<img src=x>&amp;"
OFFLINE = "This page carries on once it does"
# Notes the player's states and shots as the wire has them, and where labels are painted.
SPY = """
Object.assign(window, { states: [], targets: [], arrows: 0 });
window.WebSocket = class extends WebSocket {
  constructor(address) {
    super(address);
    this.addEventListener("message", ({ data }) => {
      const { objectStates, events } = JSON.parse(data).payload ?? {};
      states.push(...Object.values(objectStates ?? {}).filter((each) => each?.name));
      arrows += events?.filter((event) => event.type === "object_created").length ?? 0;
    });
  }
  send(text) {
    const { type, payload } = this.url.endsWith("/ws") ? JSON.parse(text) : {};
    if (type === "Click" && !payload.isDown) targets.push([payload.x, payload.y]);
    super.send(text);
  }
};
window.labels = {};
const { fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  labels[text] = x;
  fillText.call(this, text, x, y);
};
"""


class Cable:
    """Carries connections to the server's `port`, at an address that outlasts the server."""

    def __init__(self):
        self.listener, self.port = socket.create_server(("127.0.0.1", 0)), None
        self._ends, self._lost, self._is_cut, self._is_silent = [], set(), False, False
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, silently=False):
        """Its connections never come back. If they go `silently`, neither side is told."""
        self._is_cut, self._is_silent = True, silently
        self._lose(*self._ends)
        try:
            yield
        finally:
            self._is_cut = False

    def _lose(self, *ends):
        self._lost.update(ends)
        if not self._is_silent:
            for end in ends:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                if self._is_cut:
                    self._lose(near)
                    continue
                far = socket.socket()
                far.connect_ex(("127.0.0.1", self.port))
                self._ends += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and source not in self._lost:
                sink.sendall(data)
        if source not in self._lost:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        for end in (self.listener, *self._ends, *self._lost):
            end.close()


@contextmanager
def served(out):
    """Gives its process and its port."""
    settings = "serve.port=0", "serve.bot_port=0", f"serve.secret={SECRET}", f"out={out}"
    command = [sys.executable, MAIN, "mode=serve", "environment.match_seconds=3", *settings]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            found = (re.search(r"the server is at \S+:(\d+)", line) for line in process.stdout)
            yield psutil.Process(process.pid), int(next(filter(None, found))[1])
            children = psutil.Process(process.pid).children()
        finally:
            process.terminate()
        assert not re.search("Traceback|playerToken", process.stdout.read())
    assert not any(child.is_running() for child in children)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    def restart():
        server.close()
        site.process, cable.port = server.enter_context(served(site.out))

    def kill(module):
        (child,) = (each for each in site.process.children() if module in each.cmdline())
        child.kill()

    cable, out = Cable(), tmp_path_factory.mktemp("out")
    url = f"http://127.0.0.1:{cable.listener.getsockname()[1]}"
    site = SimpleNamespace(url=url, out=out, cut=cable.cut, restart=restart, kill=kill)
    with ExitStack() as server:
        restart()
        yield site
    cable.close()


@pytest.fixture
def page(tab, site):
    """It knows the secret. Afterwards, it must have kept to its own server and its policy."""
    blocked = []
    tab.on("console", lambda line: "Content Security Policy" in line.text and blocked.append(line))
    tab.set_viewport_size({"width": 900, "height": 500})  # painting is slow without a GPU
    tab.add_init_script(f"sessionStorage.secret = '{SECRET}'; {SPY}")
    yield tab
    assert not blocked and not tab.locator("main img").count()
    assert all(address.startswith(site.url) for address in tab.addresses)


def until(page, condition):
    page.wait_for_function(f"() => {condition}", polling=50)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def create_room(page, site, opponent):
    page.goto(site.url)
    page.get_by_label("Your name").fill(MARKUP)
    page.get_by_label("Opponent").select_option(opponent)
    press(page, "Create a room and play")
    until(page, f"labels['{MARKUP}'] !== undefined && states.length > 0")


def players(page):
    return page.locator(".players .name").all_inner_texts()


def scores(page):
    return [int(text) for text in page.locator(".team b").all_inner_texts()]


def write_replay(site, name, seconds, names=(MARKUP, "b")):
    """Of dogfight. At each of the `seconds`, the first player's score is that moment's number."""
    game = load_game("dogfight")
    maps = game.maps(game.default_environment(), 0, held_out=True)
    replay, spec = Replay(game, maps.documents()[0], names), game.spec
    for number, second in enumerate(seconds):
        rows = [[100, 200, 0, 0] + [1] * (len(spec.player_fields) - 4)] * 2
        replay.add(second, rows, [[0] * len(spec.projectile_fields)], [number, 0])
    replay.results = [1, -1]
    save_replay(replay, site.out / "replays" / f"{name}.replay")


def test_the_lists_say_when_they_are_empty(page, site):
    for view, words in (("play", "No rooms"), ("replays", "No replays"), ("runs", "No runs")):
        page.goto(f"{site.url}/#/{view}")
        page.get_by_text(words).wait_for()
    page.goto(f"{site.url}/#/replays?name=../x")
    page.get_by_text("There is no replay called '../x'").wait_for()


def test_a_person_runs_jumps_shoots_and_saves_the_replay(page, site):
    create_room(page, site, "nobody")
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


def test_bots_come_change_and_go_and_a_guest_watches(page, site, browser):
    create_room(page, site, "champion")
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


def test_a_replay_of_the_other_game_pauses_and_rewinds(page, site):
    write_replay(site, MARKUP, range(9))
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
def test_the_player_ends_on_the_last_moment(page, site, end):
    write_replay(site, "short", [0, end], ["twin", "twin"])
    page.goto(f"{site.url}/#/replays?name=short")
    page.get_by_text("Winner: twin (blue)").wait_for()
    assert scores(page) == [1, 0]


def test_a_run_shows_new_weights_and_curves_as_they_come(page, site, model, provenance):
    def train(steps, rate):
        save_policy(model, model_path(site.out, "towerfall", FINE_TUNED, MARKUP), provenance, steps)
        with (folder / "metrics.jsonl").open("a") as log:
            print(json.dumps({"stage": "ppo", "step": steps, "win_rate_vs_chaser": rate}), file=log)

    (folder := site.out / "runs" / MARKUP).mkdir(parents=True)
    (folder / "config.yaml").write_text("{game: towerfall, environment: {match_seconds: 1}}")
    train(1000, 0.25)
    page.goto(f"{site.url}/#/runs")
    page.get_by_role("link", name=MARKUP).click()
    page.locator(".team", has_text="PPO step 1,000").wait_for()
    train(2000, 0.75)
    page.locator(".team", has_text="PPO step 2,000").wait_for()
    page.get_by_label("win rate against chaser, from 25% to 75%").wait_for()

    with site.cut():
        page.get_by_text(OFFLINE).wait_for()
        train(3000, 0.5)
        with (folder / "metrics.jsonl").open("a") as log:
            for step, elo in ((1000, 1488.2), (2000, 1493.4)):
                print(json.dumps({"stage": "league", "step": step, "elo": elo}), file=log)
        page.wait_for_event("requestfailed", lambda request: request.method == "POST")
    page.locator(".team", has_text="PPO step 3,000").wait_for()
    elo = page.get_by_label("Elo, from 1488 to 1493")
    elo.wait_for()
    assert elo.locator("text").all_text_contents()[:4] == ["1488", "1490", "1492", "1494"]
    assert not page.inner_text("#offline") and not page.inner_text("#problem")


def test_two_agents_play_side_by_side_and_outlive_their_process(page, site, model, provenance):
    facts = {"run": "a", "number": 0, "parent": None, "steps": 1, "results": ()}
    Registry(site.out, model.spec).add(model, provenance, verdict=PROMOTED, **facts)
    page.goto(f"{site.url}/#/compare")
    page.get_by_text("0:03 / 0:03").wait_for()
    names = ["champion", "expert", "ppo_gen_000", "expert"]
    assert page.locator(".team .name").all_inner_texts() == names
    assert page.get_by_label("Right").locator(":checked").inner_text() == "ppo_gen_000 (best)"

    site.kill("sparring.analysis.studio")
    page.goto(f"{site.url}/#/compare?left=chaser&right=random&opponent=each+other")
    page.locator(".team", has_text="random").wait_for()
    assert page.locator(".team .name").all_inner_texts() == ["chaser", "random"]


def test_a_click_on_a_control_leaves_the_keys_to_the_game_and_tab_does_not(page, site):
    create_room(page, site, "nobody")
    speed = page.get_by_label("Speed")
    speed.click()
    speed.click()  # closes the list
    page.keyboard.press("ArrowDown")
    until(page, "Math.abs(states.at(-1).dir - Math.PI / 2) < 0.01")
    assert speed.input_value() == "1"
    page.get_by_text("Invite link").click()
    page.keyboard.down("Space")
    until(page, "states.at(-1).sht")
    page.keyboard.up("Space")
    while not speed.evaluate("list => list === document.activeElement"):
        page.keyboard.press("Tab")
    with page.expect_response("**/speed") as change:
        page.keyboard.press("ArrowDown")
    assert change.value.json()["tickMultiplier"] == 2


def test_a_room_outlasts_a_second_tab_its_own_invite_link_and_another_view(page, site):
    create_room(page, site, "nobody")
    invite = page.get_by_text("Invite link").get_attribute("href")
    with page.expect_popup() as opened:  # it has a copy of the seat, as a duplicated tab does
        page.evaluate("void open(location.href)")
    opened.value.get_by_text("you", exact=True).wait_for()
    opened.value.get_by_text("Leave").click()
    opened.value.get_by_text("Play towerfall").wait_for()
    opened.value.close()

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


def test_a_room_outlasts_cuts_and_what_failed_meanwhile_is_shown_as_failed(page, site):
    create_room(page, site, "nobody")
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


def test_the_bot_of_a_service_that_died_can_be_removed(page, site):
    create_room(page, site, "chaser")
    page.get_by_label("Level of Ash").wait_for()
    site.kill("sparring.live.towerfall.bots")
    page.get_by_text("stopped").wait_for()
    press(page, "Remove Ash")
    until(page, "document.querySelectorAll('.players li').length === 1")


def test_the_champion_is_the_opponent_once_the_secret_is_in(tab, site):
    tab.goto(site.url)
    tab.get_by_text("Bots need the server's secret").wait_for()
    assert tab.get_by_label("Opponent").input_value() == "nobody"
    press(tab, "Enter it")
    tab.locator("dialog input").fill(SECRET)
    tab.keyboard.press("Enter")
    tab.get_by_text("Bots need the server's secret").wait_for(state="hidden")
    assert tab.get_by_label("Opponent").input_value() == "champion"


def test_every_view_outlasts_a_restart_of_the_server(page, site):
    def beside(view, words):
        with page.expect_popup() as opened:
            page.evaluate("address => void open(address)", f"{site.url}/#/{view}")
        opened.value.set_default_timeout(180_000)
        opened.value.get_by_text(words).first.wait_for()
        return opened.value

    write_replay(site, "long", range(31))
    create_room(page, site, "nobody")
    lobby, listing = beside("play", f"{MARKUP}'s room"), beside("replays", "long")
    replay = beside("replays?name=long", "/ 0:30")
    press(replay, "Pause")
    site.restart()
    page.get_by_text("This room has closed, or the server was restarted.").wait_for()
    lobby.get_by_text("No rooms are open").wait_for()
    write_replay(site, "newer", range(2))
    listing.get_by_text("newer").wait_for()
    replay.get_by_label("Time").fill("29")
    press(replay, "Play")
    replay.get_by_text(f"Winner: {MARKUP}").wait_for()
    assert scores(replay) == [30, 0]


def test_the_secret_is_asked_for_and_a_foreign_page_gets_nothing(tab, site):
    tab.goto(f"{site.url}/#/runs")
    for title, secret in (("This server has a secret", "wrong"), ("is not the secret", SECRET)):
        tab.get_by_text(title).wait_for()
        tab.locator("dialog input").fill(secret)
        tab.keyboard.press("Enter")
    tab.get_by_role("heading", name="Runs").wait_for()

    reads = "rooms", "agents", "replays", "runs", "runs/a", "shows/a/0"
    others = ("POST", "shows"), ("DELETE", "shows/a"), ("POST", "rooms/a/replay")
    foreign = {SECRET_HEADER: SECRET, "Origin": "http://localhost:1"}
    for method, path in (*(("GET", path) for path in reads), *others):
        for headers, status in (({}, 401), (foreign, 403)):
            reply = tab.request.fetch(f"{site.url}/page/{path}", method=method, headers=headers)
            assert reply.status == status, path

    body = {"playerName": "a", "roomName": "r", "mapType": "default"}
    ours, theirs = (tab.request.post(f"{site.url}/api/createGame", data=body).json() for _ in "ab")
    look = """([room, token]) => new Promise((resolve) => {
      const socket = new WebSocket(`ws://${location.host}/page/rooms/${room}/screen`);
      socket.onopen = () => socket.send(token);
      socket.onmessage = ({ data }) => resolve(JSON.parse(data));
    })"""
    assert "backdrop" in tab.evaluate(look, [ours["roomId"], ours["playerToken"]])
    assert "not authorized" in tab.evaluate(look, [theirs["roomId"], ours["playerToken"]])["error"]

    # The same server by another name is another origin.
    tab.goto(site.url.replace("127.0.0.1", "localhost") + "/health")
    read = "([url, headers]) => fetch(url, {headers}).then(() => 'read', () => 'refused')"
    assert tab.evaluate(read, [f"{site.url}/api/maps", {}]) == "read"
    assert tab.evaluate(read, [f"{site.url}/page/runs", {SECRET_HEADER: SECRET}]) == "refused"
