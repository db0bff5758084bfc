"""The towerfall champion's library, as mode=export writes it and a developer uses it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sparring.cli.main import run
from sparring.errors import SparringError
from sparring.games.embedding import HostMap
from sparring.model.export.c.binding import Bot, Library, Match
from sparring.model.export.c.build import TARGETS, host_target
from sparring.model.export.c.interface import Interface

pytest.importorskip("ziglang")

EXPORT = "--config-name", "config_test", "device=cpu", "mode=export", "export.format=c"
# How each file begins, and where it names its processor.
MARKS = {
    "linux-x64": (b"\x7fELF", 18, 62),
    "linux-arm64": (b"\x7fELF", 18, 183),
    "macos-x64": (b"\xcf\xfa\xed\xfe", 4, 7),
    "macos-arm64": (b"\xcf\xfa\xed\xfe", 4, 12),
    "windows-x64": (b"MZ", 0, ord("M")),
    "wasm": (b"\0asm", 4, 1),
}
REPLAY = """async (text) => {
  const lines = text.trim().split("\\n").map((line) => line.split(" "));
  const next = () => lines.shift().slice(1).map(Number);
  const found = [], expected = [];
  while (lines.length) {
    const [seed, players, width, height, rows, , decisions] = next(), seats = next().slice(1);
    const tiles = lines.splice(0, rows).map((line) => line[1]);
    const bot = await SparringBot.start({ players, seats, width, height, tiles, seed });
    for (let step = 0; step < decisions; step++) {
      const state = {};
      for (const { name, members } of SparringBot.about.groups) {
        const [length, ...numbers] = next();
        const row = () => Object.fromEntries(members.map(([key]) => [key, numbers.shift()]));
        state[name] = Array.from({ length }, row);
      }
      found.push(...bot.decide(state).map(Object.values));
      expected.push(...seats.map(() => next().map(Math.fround)));
    }
  }
  return [found, expected];
}"""
REFUSE = """async () => {
  const match = { players: 2, seats: [0], width: 800, height: 600, tiles: ["B."] };
  const bot = await SparringBot.start(match);
  const tries = [
    () => bot.decide({ players: [{}, { vx: NaN }] }),
    () => bot.decide({ players: [{}] }),
    () => SparringBot.start({ ...match, tiles: ["B?"] }),
  ];
  return Promise.all(tries.map((each) => Promise.try(each).catch((error) => error.message)));
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    settings = "team1=champion", "matches=2", "environment.generated_maps=4", f"out={out}"
    settings += "environment.match_seconds=20", f"report={out}/report.json"
    assert run([*EXPORT, *settings]) == 0
    return json.loads((out / "report.json").read_text())["c"]


@pytest.mark.slow
def test_every_system_has_a_small_library_that_names_no_path(report):
    assert report["decisions"] - report["same_choices"] <= 1 and report["decisions"] == 2000
    for name, target in TARGETS.items():
        content = Path(report["path"], name, target.file.format("sparring_bot")).read_bytes()
        start, at, processor = MARKS[name]
        assert content.startswith(start) and content[at] == processor and len(content) < 2e6
        assert b"sparring_decide" in content
        assert not any(word in content for word in (b".py", b"sparring-c-", b"libc.so"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("cc"), reason="needs cc")
def test_the_readme_builds_a_program_that_chooses_as_sparring_does(report):
    readme = Path(report["path"], "README.md").read_text()
    command = next(line for line in readme.splitlines() if line.startswith("    cc "))
    command = command.replace("linux-x64", host_target()) + " && ./check"
    done = subprocess.run(command, shell=True, cwd=report["path"], capture_output=True, check=True)
    assert done.stdout.startswith(b"200 of 200 decisions as in Sparring")


@pytest.mark.slow
def test_it_takes_any_map_and_any_state_within_the_limits(report, game):
    path = Path(report["path"], host_target(), TARGETS[host_target()].file.format("sparring_bot"))
    library = Library(path, Interface("Sparring", game.spec, game.embedding()))
    rng = np.random.default_rng(0)
    for width, height, rows, columns, solid, players in (
        (200, 200, 1, 1, 0, 2),
        (201, 4000, 210, 3, 1, 3),
        (4000, 4000, 210, 210, 0.3, 16),
    ):
        tiles = ["".join(row) for row in np.where(rng.random((rows, columns)) < solid, "B", ".")]
        bot = Bot(library, Match(0, players, [1], HostMap(width, height, tiles)))
        for scale in (1, 1e3, 1e5, 1e9) * 10:
            archers = rng.uniform(-scale, scale, (players, 10)).astype(np.float32)
            archers[:, 4:] = abs(archers[:, 4:])
            archers[:, [4, 6, 8, 9]] = rng.integers(2, size=(players, 4))
            arrows = rng.uniform(-scale, scale, (16 + 8 * players, 7)).astype(np.float32)
            arrows[:, 4:] = rng.integers([3, players, 2], size=(len(arrows), 3))
            try:
                assert 0 <= bot.decide({"players": archers, "projectiles": arrows})["aim"] < 24
            except SparringError as error:
                assert scale > 1e3 and "cannot work with this state" in str(error)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_plays_from_a_file_and_webassembly_gives_the_samples(report):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(Path(report["path"], "wasm", "index.html").as_uri())
        found, expected = page.evaluate(REPLAY, Path(report["path"], "samples.txt").read_text())
        assert found == expected and len(found) == 300
        refusals = page.evaluate(REFUSE)
        assert refusals[0].endswith("players[1].vx") and refusals[1].endswith(": players")
        assert refusals[2].startswith("the map's size, or one of its tiles")
        page.select_option("#opponent", label="random")
        page.select_option("#speed", "64")
        page.wait_for_function("tally.won >= 3", polling=200, timeout=300_000)
        assert page.evaluate("tally.lost") <= 1 and not page.inner_text("#error") and not errors
        assert all(url.startswith(("file:", "blob:")) for url in asked)


def test_a_game_with_no_such_rules_is_refused(tmp_path, capsys):
    assert run([*EXPORT, "game=tankroyale", "team1=champion", f"out={tmp_path}"]) == 1
    assert "export.format=c is for towerfall, dogfight and" in capsys.readouterr().err
    assert not (tmp_path / "models").exists()
