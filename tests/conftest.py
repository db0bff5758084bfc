import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch

from sparring.agents.registry import PROMOTED, Registry
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.model.fused.precision import FLOAT32, gradients_in
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.sources.environment import EnvironmentSource
from sparring.training.collect.collection import SkillConfig, collect

TESTS = Path(__file__).parent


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
    finish(
        collect(
            EnvFactory(game, environment, maps),
            SimulatorConfig(128, 3),
            10_000,
            skill,
            0.9,
            path,
            provenance,
        )
    )
    return path


@pytest.fixture(scope="session")
def toy_envs():
    """The module fixtures/toy_envs.py."""
    pytest.importorskip("pettingzoo")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TESTS / "fixtures")
        yield importlib.import_module("toy_envs")


@pytest.fixture(scope="session")
def envs_of():
    """Makes an EnvFactory of a function that makes a Gymnasium or PettingZoo environment."""

    def envs_of(make, **changes):
        source = EnvironmentSource(make)
        return EnvFactory(source, source.default_environment(), Maps()).changed(**changes)

    return envs_of


@pytest.fixture(scope="session")
def fake_godot(tmp_path_factory):
    """fixtures/fake_godot.py, behind a script that stays its parent."""
    path = tmp_path_factory.mktemp("godot") / "Signs.x86_64"
    path.write_text(f'#!/bin/sh\n"{sys.executable}" "{TESTS}/fixtures/fake_godot.py" "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def _own_precision():
    """It is the process's, and runs that overlap on two threads would leave theirs behind."""
    with gradients_in(FLOAT32):
        yield


@pytest.fixture
def new_children():
    """Lists this test's own. An earlier test's helper, such as a fork server, may still run."""
    before = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - before


@pytest.fixture
def model(game):
    torch.manual_seed(0)
    return WorldModel(game.spec, ModelConfig(width=32, blocks=2))


@pytest.fixture
def add_generation(tmp_path, game, provenance):
    """Adds to the registry under `tmp_path` a small MLP whose every weight is `number`."""

    def add_generation(run="a", number=0, seats=2, seconds=60, seed=7, config=None, **changes):
        policy = Mlp(game.spec, ModelConfig(16, 1))
        for parameter in policy.parameters():
            parameter.data.fill_(number)
        config = config or {"environment": {"max_ships": seats, "match_seconds": seconds}}
        stamp = replace(provenance, config=json.dumps(config), seed=seed)
        facts = {"parent": None, "steps": 100, "verdict": PROMOTED, "results": ()} | changes
        return Registry(tmp_path, game.spec).add(policy, stamp, run=run, number=number, **facts)

    return add_generation


@pytest.fixture(scope="session")
def cuda_results(tmp_path_factory):
    """Triton's interpreter needs a process."""
    if not importlib.util.find_spec("mamba_ssm"):
        pytest.skip("needs the gpu extra")
    folder, script = tmp_path_factory.mktemp("cuda"), TESTS / "model/interpret_kernels.py"
    subprocess.run([sys.executable, script, folder], check=True)
    return folder


@pytest.fixture
def pretend_gpu(monkeypatch):
    """See fixtures/pretend_gpu.py. Tests that use it are marked `emulated`."""
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(TESTS / "fixtures")
    with importlib.import_module("pretend_gpu").PretendGpu().installed(monkeypatch) as gpu:
        yield gpu


@pytest.fixture(scope="session")
def register():
    def register(folder, package, games):
        """Write what an installer would, for modules that are in `folder` already."""
        info = folder / f"{package.replace('-', '_')}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        lines = [f"{name} = {value}" for name, value in games.items()]
        (info / "entry_points.txt").write_text("\n".join(["[sparring.games]", *lines]))

    return register


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory, register):
    """The example, built and installed, and the games of fixtures/dodgeball.py and recall.py."""
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("plugins")
    shutil.copytree(TESTS.parent / "examples/sumo", source, dirs_exist_ok=True)  # builds litter
    install = [os.environ.get("UV", "uv"), "pip", "install", "--offline", "--no-build-isolation"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder, source], check=True)
    shutil.copy(TESTS / "fixtures/dodgeball.py", folder)
    names = ("dodgeball", "overreach", "wide", "rounding", "mistyped")
    register(folder, "dodgeball", {name: f"dodgeball:{name.upper()}" for name in names})
    shutil.copy(TESTS / "fixtures/recall.py", folder)
    register(folder, "recall", {name: f"recall:{name.upper()}" for name in ("recall", "chorus")})
    return folder


@pytest.fixture(scope="module")
def plugins(plugin_folder):
    """Puts them on the path, here and in subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(plugin_folder)
        patch.setenv("PYTHONPATH", str(plugin_folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def parlour(tmp_path_factory, register):
    """Puts the games of fixtures/parlour.py on the path, here and in subprocesses."""
    folder = tmp_path_factory.mktemp("parlour")
    register(folder, "parlour", {n: f"parlour:{n.upper()}" for n in ("maze", "dusk", "cards")})
    with pytest.MonkeyPatch.context() as patch:
        for each in (folder, TESTS / "fixtures"):
            patch.syspath_prepend(each)
            patch.setenv("PYTHONPATH", str(each), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. It lasts one module, since `asyncio.run` fails beside Playwright."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )


@pytest.fixture
def tab(browser):
    """A page with a profile of its own, which notes its `addresses` and fails on script errors."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(180_000)  # ms: the machine may be loaded, or a kernel compiling
    page.addresses = []
    page.on("request", lambda request: page.addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def pytest_addoption(parser):
    parser.addoption(
        "--all-extras", action="store_true", help="fail what would be skipped for want of an extra"
    )


def unless_for_an_extra(report, config):
    wanting = report.skipped and re.search(r"could not import|\bextra\b", str(report.longrepr))
    if wanting and config.getoption("all_extras"):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return unless_for_an_extra((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return unless_for_an_extra((yield), item.config)


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Without cached bytecode, each of the many subprocesses would take seconds to import torch.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Torch's threads wait for each other, and another worker holds the second core.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime would report to its makers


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
