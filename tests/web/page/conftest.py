"""The page in a real Chromium, on a `mode=serve` that has a secret, behind a cable."""

import json
import re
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
from sparring.games.registry import load_game
from sparring.model.weights import save_policy
from sparring.replays.replay import Replay
from sparring.replays.storage import save_replay

MAIN = Path(__file__).parents[3] / "main.py"
SECRET = "hush"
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
def served(out, game):
    """Gives its process and its port."""
    settings = (
        f"game={game}",
        "serve.port=0",
        "serve.bot_port=0",
        f"serve.secret={SECRET}",
        f"out={out}",
    )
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
def site(request, tmp_path_factory):
    """Of the module's GAME, or else of towerfall."""
    game = getattr(request.module, "GAME", "towerfall")

    def restart():
        server.close()
        site.process, cable.port = server.enter_context(served(site.out, game))

    def kill(module):
        (child,) = (each for each in site.process.children() if module in each.cmdline())
        child.kill()

    cable, out = Cable(), tmp_path_factory.mktemp("out")
    url = f"http://127.0.0.1:{cable.listener.getsockname()[1]}"
    site = SimpleNamespace(
        url=url, out=out, secret=SECRET, cut=cable.cut, restart=restart, kill=kill
    )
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


@pytest.fixture
def until():
    return lambda page, condition: page.wait_for_function(f"() => {condition}", polling=50)


@pytest.fixture
def press():
    return lambda page, name: page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture
def players():
    return lambda page: page.locator(".players .name").all_inner_texts()


@pytest.fixture
def scores():
    return lambda page: [int(text) for text in page.locator(".team b").all_inner_texts()]


@pytest.fixture
def create_room(page, site, press, until):
    def create_room(name, opponent):
        page.goto(site.url)
        page.get_by_label("Your name").fill(name)
        page.get_by_label("Opponent").select_option(opponent)
        press(page, "Create a room and play")
        until(page, f"labels['{name}'] !== undefined && states.length > 0")

    return create_room


@pytest.fixture
def beside(page, site):
    def beside(view, words):
        """Another tab, once it shows the words. It has a copy of the seat, as a duplicate does."""
        with page.expect_popup() as opened:
            page.evaluate("address => void open(address)", f"{site.url}/#/{view}")
        opened.value.set_default_timeout(180_000)
        opened.value.get_by_text(words).first.wait_for()
        return opened.value

    return beside


@pytest.fixture
def write_replay(site):
    def write_replay(name, seconds, names):
        """Of dogfight. At each of `seconds`, the first player's score is that moment's number."""
        game = load_game("dogfight")
        maps = game.maps(game.default_environment(), 0, held_out=True)
        replay, spec = Replay(game, maps.documents()[0], names), game.spec
        for number, second in enumerate(seconds):
            rows = [[100, 200, 0, 0] + [1] * (len(spec.player_fields) - 4)] * 2
            replay.add(second, rows, [[0] * len(spec.projectile_fields)], [number, 0])
        replay.results = [1, -1]
        save_replay(replay, site.out / "replays" / f"{name}.replay")

    return write_replay


@pytest.fixture
def train(site, model, provenance):
    def train(run, steps, *records):
        """Leaves what a run of one-second matches would: its weights, and more lines of its log."""
        (folder := site.out / "runs" / run).mkdir(parents=True, exist_ok=True)
        (folder / "config.yaml").write_text("{game: towerfall, environment: {match_seconds: 1}}")
        save_policy(model, model_path(site.out, "towerfall", FINE_TUNED, run), provenance, steps)
        with (folder / "metrics.jsonl").open("a") as log:
            log.writelines(json.dumps({"step": steps} | record) + "\n" for record in records)

    return train
