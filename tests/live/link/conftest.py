import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from sparring.games.registry import load_game

EXAMPLES = Path(__file__).parents[3] / "examples"
NAMES = "magpies", "reversi", "jumper"


@pytest.fixture(scope="module")
def examples(tmp_path_factory, register):
    """Puts them on the path, here and in subprocesses."""
    folder = tmp_path_factory.mktemp("linked")
    register(folder, "linked", {name: f"{name}.game:{name.upper()}" for name in NAMES})
    with pytest.MonkeyPatch.context() as patch:
        for path in (folder, *(EXAMPLES / name / "src" for name in NAMES)):
            patch.syspath_prepend(path)
            patch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def magpies(examples):
    return load_game("magpies")


@pytest.fixture
def real(examples, tmp_path):
    """Starts a real game, with each key of `changes` replaced in its source, and gives its URL."""
    if not shutil.which("node"):
        pytest.skip("needs Node.js")

    def real(name="magpies", changes=None):
        command = [Path(__file__).parents[2] / "fixtures/real_games.js", name]
        if name == "magpies":
            folder = shutil.copytree(EXAMPLES / "magpies/real", tmp_path / "js", dirs_exist_ok=True)
            command = [folder / "magpies.js", "0"]
            for old, new in (changes or {}).items():
                (path,) = (each for each in folder.iterdir() if old in each.read_text())
                path.write_text(path.read_text().replace(old, new))
        node = stack.enter_context(subprocess.Popen(["node", *command], stdout=subprocess.PIPE))
        stack.callback(node.kill)
        return node.stdout.readline().decode().strip()

    with ExitStack() as stack:
        yield real
