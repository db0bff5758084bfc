"""examples/trainers. RLlib and Sample Factory are tested in environments of their own.

Make one as docs/environments.md says, and then:

    uv pip install --python ../rllib pytest pytest-timeout pytest-xdist
    uv run --no-project --python ../rllib -m pytest -m slow tests/envs/test_trainers.py -k rllib
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples" / "trainers"
VERDICT = re.compile(r"^(?:un)?trained: ([\d.]+)% wins, return (-?[\d.]+)$", re.MULTILINE)


def require(module):
    """No extra installs these, so the reason avoids the words that `--all-extras` fails."""
    pytest.importorskip(module, reason=f"{module} needs an environment of its own")


def check_learning(name, steps, folder):
    command = [sys.executable, EXAMPLES / f"{name}.py", f"--steps={steps}", "--seed=0", "--out=out"]
    variables = os.environ | {"HOME": str(folder)}  # RLlib makes ~/ray_results
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    untrained, trained = ([*map(float, figures)] for figures in VERDICT.findall(done.stdout))
    assert untrained[0] < 60 and trained[0] > 80
    assert trained[1] > untrained[1] + 1


def test_the_ppo_of_one_file_learns(tmp_path):
    pytest.importorskip("gymnasium")
    check_learning("single_file_ppo", 200_000, tmp_path)
    assert (tmp_path / "out/weights.safetensors").is_file()


def test_rllib_teaches_a_team(tmp_path):
    require("ray.rllib")
    check_learning("rllib_ppo", 40_000, tmp_path)
    assert (tmp_path / "out/checkpoint/rllib_checkpoint.json").is_file()


def test_sample_factory_learns(tmp_path):
    require("sample_factory")
    check_learning("sample_factory_ppo", 200_000, tmp_path)
    assert list(tmp_path.glob("out/*/checkpoint_p0/checkpoint_*.pth"))
