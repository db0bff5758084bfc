import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sparring.core.names import LEGAL
from sparring.model.probe import random_segment

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def networks_folder(tmp_path_factory):
    """examples/networks, built and installed."""
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("networks")
    shutil.copytree(ROOT / "examples/networks", source, dirs_exist_ok=True)  # builds litter
    install = [os.environ.get("UV", "uv"), "pip", "install", "--offline", "--no-build-isolation"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder, source], check=True)
    return folder


@pytest.fixture
def gru(networks_folder, monkeypatch):
    """Puts it on the path, here and in subprocesses."""
    monkeypatch.syspath_prepend(networks_folder)
    monkeypatch.setenv("PYTHONPATH", str(networks_folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def recall():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tests/fixtures")
        return importlib.import_module("recall")


@pytest.fixture(scope="session")
def noise():
    def noise(spec, matches, decisions, seats):
        """Observations (M, T, S), in which half of the choices are legal."""
        seen, _ = random_segment(spec, torch.default_generator, matches, decisions, seats)
        if spec.legal_masks:
            seen[LEGAL].random_(2)
        return seen

    return noise


@pytest.fixture(scope="session")
def shaken():
    def shaken(policy):
        """So that every parameter matters."""
        for parameter in policy.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        return policy

    return shaken
