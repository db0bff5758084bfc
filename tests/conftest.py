import importlib.util
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from sparring.games.interface import Batch
from sparring.games.registry import load_game
from sparring.model.policy import ModelConfig
from sparring.model.world_model import WorldModel
from sparring.progress import finish
from sparring.provenance import Provenance
from sparring.training.collection import SkillConfig, collect


@pytest.fixture(scope="session")
def game():
    return load_game("towerfall")


@pytest.fixture(scope="session")
def environment(game):
    """Matches of 50 decisions."""
    return replace(game.default_environment(), match_seconds=4, generated_maps=16)


@pytest.fixture(scope="session")
def maps(game, environment):
    return game.maps(environment, seed=0, held_out=False)


@pytest.fixture(scope="session")
def provenance(game):
    return Provenance(game.spec.name, game.spec.rules_version, seed=7, config="{}")


@pytest.fixture(scope="session")
def traces():
    return Path(__file__).parent / "fixtures" / "traces-small.jsonl.gz"


@pytest.fixture(scope="session")
def data_file(tmp_path_factory, game, environment, maps, provenance):
    """200 matches, collected in two waves."""
    path = tmp_path_factory.mktemp("data") / "data.h5"
    skill = SkillConfig(expert_share=0.5, lowest=0.3)
    finish(collect(game, environment, maps, Batch(128, 3), 10_000, skill, 0.9, path, provenance))
    return path


@pytest.fixture
def model(game):
    torch.manual_seed(0)
    return WorldModel(game.spec, ModelConfig(width=32, blocks=2))


@pytest.fixture(scope="session", autouse=True)
def cuda_checks(request, tmp_path_factory):
    """They spend a minute compiling, so they start first, in the background, and are read last."""
    folder, running = tmp_path_factory.mktemp("cuda"), []
    wanted = any("cuda_results" in item.fixturenames for item in request.session.items)
    if wanted and importlib.util.find_spec("numba_cuda"):
        script = Path(__file__).parent / "kernels" / "cuda_checks.py"
        simulated = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_BOUNDSCHECK": "1"}
        for task, variables in (("simulate", simulated), ("compile", {})):
            command = [sys.executable, script, task, folder]
            running.append(subprocess.Popen(command, env=os.environ | variables))
    if wanted and importlib.util.find_spec("mamba_ssm"):
        script = Path(__file__).parent / "model" / "interpret_kernels.py"
        running.append(subprocess.Popen([sys.executable, script, folder]))
    yield folder, running
    for process in running:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def cuda_results(cuda_checks):
    folder, running = cuda_checks
    assert [process.wait() for process in running] == [0] * len(running)
    return folder


def pytest_configure():
    # Without cached bytecode, each of the many subprocesses would take seconds to import torch.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Torch's threads wait for each other, and the background checks hold the second core.
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "cuda_results" in item.fixturenames)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
