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


@pytest.fixture(scope="session")
def cuda_results(tmp_path_factory):
    """The CUDA simulator, the PTX compiler and Triton's interpreter each need a process."""
    if not all(importlib.util.find_spec(name) for name in ("numba_cuda", "mamba_ssm")):
        pytest.skip("needs the gpu extra")
    folder, tests = tmp_path_factory.mktemp("cuda"), Path(__file__).parent
    simulated = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_BOUNDSCHECK": "1"}
    checks = (
        ([tests / "kernels/cuda_checks.py", "simulate"], simulated),
        ([tests / "kernels/cuda_checks.py", "compile"], {}),
        ([tests / "model/interpret_kernels.py"], {}),
    )
    running = [
        subprocess.Popen([sys.executable, *command, folder], env=os.environ | variables)
        for command, variables in checks
    ]
    assert [process.wait() for process in running] == [0, 0, 0]
    return folder


def pytest_configure():
    # Without cached bytecode, each of the many subprocesses would take seconds to import torch.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Torch's threads wait for each other, and another worker holds the second core.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker compiles the kernels in the main job, while the other runs what needs none."""
    simulating = {item.path for item in items if "maps" in item.fixturenames}
    items.sort(key=lambda item: (item.path.name != "test_main_job.py", item.path in simulating))
    for item in items:
        if "cuda_results" in item.fixturenames:
            item.add_marker(pytest.mark.emulated)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
