"""The loops as they run on CUDA: each test runs on a stand-in, and under `-m gpu` on hardware."""

import copy
import gc
import json
import re
import threading
import warnings
import weakref
from contextlib import closing, contextmanager
from dataclasses import replace
from unittest import mock

import h5py
import pytest
import torch
import yaml
from safetensors.torch import load_file

from sparring.agents.agent import Agent
from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.devices import CPU, Backend
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.data.corpus import Corpus
from sparring.games.registry import load_game
from sparring.kernels.launch import Kernel
from sparring.kernels.parameters import kinds
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline import self_check
from sparring.runs.journal import Journal
from sparring.runs.run_state import ask_to_stop
from sparring.training.collect.collection import (
    SkillConfig,
    _Expert,
    _play_wave,
    collect,
    plan_waves,
)
from sparring.training.cuda_graph import Graphed
from sparring.training.ppo.rollout import RolloutWorker
from sparring.training.ppo.trainer import fine_tune
from sparring.training.pretrain.trainer import pretrain

GPU = Backend.on("cuda:0")
each_game = pytest.mark.parametrize("name", ["towerfall", "dogfight", "dodgeball"])
PRESET = [
    *("--config-name", "config_gpu", "environment.match_seconds=1", "environment.generated_maps=2"),
    *("world_model.size=tiny", "world_model.segment=8", "world_model.lanes=8", "collect.rows=150"),
    *("train.rl.segment=4", "train.rl.steps=600", "train.rl.minibatches=1"),
    *("train.validation.every_steps=0", "train.evaluation.matches=2"),
]


@pytest.fixture(
    params=[
        pytest.param("pretend", marks=pytest.mark.emulated),
        pytest.param("real", marks=pytest.mark.gpu),
    ]
)
def gpu(request):
    """None is a real one."""
    return request.getfixturevalue("pretend_gpu") if request.param == "pretend" else None


@contextmanager
def waits_of(gpu):
    """The names of the files in which the host waited for the GPU, once the block is over."""
    found = set()
    if gpu:
        gpu.waits.clear()
        yield found
        found.update(gpu.waits)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = (each for each in caught if "called a synchronizing" in str(each.message))
    found.update(each.filename.rpartition("/")[2] for each in waits)


def setting(name):
    game = load_game(name)
    seats = min(4, game.default_environment().max_ships)
    brief = replace(game.default_environment(), max_ships=seats, match_seconds=1, generated_maps=2)
    return game, brief, game.maps(brief, 0, held_out=False)


def collection(name, backend, path, rows=300):
    game, environment, maps = setting(name)
    stamp, batch = (
        Provenance(name, game.spec.rules_version, 0, "{}"),
        SimulatorConfig(5, 0, backend=backend),
    )
    return collect(
        EnvFactory(game, environment, maps), batch, rows, SkillConfig(0.5, 0.3), 0.9, path, stamp
    )


@pytest.mark.emulated
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x + x.new_tensor([1, 2, 3]),
        lambda x: x + torch.ones(3).to(x.device, non_blocking=True),
        lambda x: x.tolist(),
    ],
)
def test_the_stand_in_notes_a_wait_and_refuses_it_in_a_graph(pretend_gpu, fault):
    graph, x = Graphed(fault, GPU.device), torch.ones(3, device=GPU.device)
    graph(x)
    assert pretend_gpu.waits == ["cuda_graph.py"]
    with pytest.raises(AssertionError, match="during a capture"):
        graph(x)
    with pytest.raises(RuntimeError, match="both the GPU and the host"):
        x + torch.ones(3)


@each_game
@pytest.mark.usefixtures("plugins")
def test_collection_runs_ahead_of_the_host_and_writes_the_cpus_rows(gpu, name, tmp_path):
    def written(path):
        with h5py.File(path) as file:
            return {key: array[:].tobytes() for key, array in file.items() if key != "maps"}

    expected = [progress.done for progress in collection(name, CPU, tmp_path / "cpu.h5")]
    assert [progress.done for progress in collection(name, GPU, tmp_path / "gpu.h5")] == expected
    assert written(tmp_path / "gpu.h5") == written(tmp_path / "cpu.h5")

    game, environment, maps = setting(name)
    longer, batch = replace(environment, match_seconds=5), SimulatorConfig(5, 0, backend=GPU)
    envs, matches = EnvFactory(game, longer, maps), []
    env = envs(batch)
    experts = _Expert(env, torch.ones(env.skills.shape))
    wave = _play_wave(env, experts, plan_waves(envs, batch), 1, matches.append, None)
    next(wave)
    with waits_of(gpu) as waits:
        list(wave)
    assert len(matches) == 5 and not waits


@each_game
@pytest.mark.usefixtures("plugins")
def test_the_observers_need_no_kernel_but_the_one_that_was_warmed_up(
    gpu, name, tmp_path, monkeypatch
):
    bound, bind = {True: set(), False: set()}, Kernel.bind

    def noting(kernel, backend, count, *arguments):
        in_main = threading.current_thread() is threading.main_thread()
        bound[in_main].add((kernel.name, backend, kinds(arguments)))
        return bind(kernel, backend, count, *arguments)

    monkeypatch.setattr(Kernel, "bind", noting)
    finish(collection(name, GPU, tmp_path / "data.h5"))
    observers = {each for each in bound[False] if each[1].cuda}
    assert observers and observers <= bound[True]


@each_game
@pytest.mark.usefixtures("plugins")
def test_pretraining_waits_only_for_its_metrics(gpu, name, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.training.pretrain.trainer.UPDATES_PER_REPORT", 2)
    monkeypatch.setattr("sparring.training.workers.CPU_WORKERS", 1)  # as a GPU has
    finish(collection(name, CPU, tmp_path / "data.h5"))
    game, settings = load_game(name), load_config("config", []).world_model
    settings = replace(settings, lanes=4, segment=6)
    model = WorldModel(game.spec, ModelConfig(32, 1))
    with Corpus([tmp_path / "data.h5"], game) as corpus:
        with closing(pretrain(copy.deepcopy(model), game, corpus, settings, 0)) as stage:
            _, expected = next(stage), next(stage)
        with closing(pretrain(model.to(GPU.device), game, corpus, settings, 0)) as stage:
            next(stage)
            with waits_of(gpu) as waits:
                found = next(stage)
    assert waits == {"optimizer.py"}
    for loss in ("action_loss", "value_loss", "state_loss"):
        assert found.metrics[loss] == pytest.approx(expected.metrics[loss], rel=0.03)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("towerfall", WorldModel),
        ("towerfall", Mlp),
        ("dogfight", WorldModel),
        ("dodgeball", WorldModel),
        ("tankroyale", WorldModel),
    ],
)
@pytest.mark.usefixtures("plugins")
def test_ppo_waits_only_for_its_metrics_and_graphs_change_nothing(gpu, name, kind):
    """With Muon, shaped rewards and a frozen rival, through every phase."""
    game, environment, maps = setting(name)
    config = replace(
        load_config("config", [f"game={name}"]).train.rl.ppo(),
        **{"steps": 28 * 5 * environment.max_ships, "matches": 7, "segment": 5, "minibatches": 2},
        **{"value_warmup": 0.3, "anchor_share": 0.5},
        opponents={"self": 1, "expert": 1, "old": 1},
    )
    config.rewards.weights = dict.fromkeys(game.spec.reward_terms, 0.1)
    policy = kind(game.spec, ModelConfig(32, 1)).to(GPU.device)
    twin, frozen = copy.deepcopy(policy), {"old": Agent("old", EXTERNAL, copy.deepcopy(policy))}
    job = (
        EnvFactory(game, environment, maps),
        SimulatorConfig(1, 0, backend=GPU),
        config,
        True,
        None,
        frozen,
    )

    stage, graphed = fine_tune(policy, *job), []
    while not graphed or graphed[-1].done < graphed[-1].total:
        with waits_of(gpu) as waits:
            graphed.append(next(stage))
    finish(stage)
    assert waits - {"simulator.py"} == {"optimizer.py"}  # and the count of lost projectiles
    assert not gpu or gpu.captures >= 4
    with mock.patch.object(Graphed, "__call__", lambda self, *given: self._function(*given)):
        plain = list(fine_tune(twin, *job))
    assert [each.metrics for each in graphed] == [each.metrics for each in plain]
    assert all(map(torch.equal, policy.parameters(), twin.parameters()))


class Asking(Mlp):
    capturable = False  # as a user's network is, unless it says otherwise

    def forward(self, seen, first, state):
        latents, state = super().forward(seen, first, state)
        return latents * 1 if first.any() else latents, state


def test_a_network_that_waits_for_the_gpu_learns_and_is_played_without_graphs(gpu):
    game, environment, maps = setting("towerfall")
    sizes = {"steps": 100, "matches": 4, "segment": 5, "minibatches": 2}
    config = replace(load_config("config", []).train.rl.ppo(), opponents={"old": 1}, **sizes)
    job = EnvFactory(game, environment, maps), SimulatorConfig(1, 0, backend=GPU), config, False
    for networks in ((Asking, Mlp), (Mlp, Asking)):
        policy, old = (kind(game.spec, ModelConfig(32, 1)).to(GPU.device) for kind in networks)
        *_, last = fine_tune(policy, *job, frozen={"old": Agent("old", EXTERNAL, old)})
        assert last.done >= 100


@each_game
@pytest.mark.usefixtures("plugins")
def test_the_self_check_passes_in_bfloat16(gpu, name, monkeypatch):
    monkeypatch.setattr("sparring.model.layers.triton_scan._precision", "bfloat16")
    rl = load_config("config", [f"game={name}"]).train.rl
    self_check.checked_backend(load_game(name), GPU.device, rl)


def stopped_in_ppo(arguments):
    note = Journal.note

    def noting(journal, stage, progress, resumable):
        if stage == "ppo" and progress.done > progress.total * 0.6:
            ask_to_stop(journal.folder)
        note(journal, stage, progress, resumable)

    with mock.patch.object(Journal, "note", noting):
        return run(arguments)


def test_a_league_under_the_preset_resumes_exactly_with_other_free_memory(
    gpu, tmp_path, capsys, monkeypatch
):
    """A round also finds the last one's matches freed."""
    league = ["league.generations=2", "league.matches=8", "league.curriculum=[random]"]
    monkeypatch.setattr("sparring.pipeline.preset.FEWEST_ROLLOUTS", 3)
    monkeypatch.setattr("sparring.pipeline.context.checked_backend", lambda _, d, __: Backend.on(d))
    monkeypatch.setattr("sparring.pipeline.machine.tune_process", gc.unfreeze)
    alive, start = weakref.WeakSet(), RolloutWorker.__init__

    def started(worker, *given):
        assert not alive
        start(worker, *given)
        alive.add(worker)

    def command(out, *more):
        return [*PRESET, *league, f"out={tmp_path / out}", f"report={tmp_path / out}.json", *more]

    def weights(out):
        return load_file(json.loads((tmp_path / f"{out}.json").read_text())["weights"])

    with mock.patch.object(RolloutWorker, "__init__", started):
        assert run(command("whole")) == 0
    said = capsys.readouterr().out
    assert "scanning in bfloat16" in said and (not gpu or gpu.scanned == {torch.bfloat16})
    assert re.search(r"on cuda:0: collect.massive.matches=8 train.rl.matches=16\n", said)
    assert stopped_in_ppo(command("broken")) == 0
    [saved] = (yaml.safe_load(path.read_text()) for path in tmp_path.glob("broken/*/*/config.yaml"))
    assert saved["gpu"] == {"precision": "bfloat16", "sized": [], "memory_share": 0.5}

    assert run(command("broken", "resume=true", "gpu.precision=float32")) == 1
    assert "gpu.precision=bfloat16 and is now cuda" in capsys.readouterr().err
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 29, 1 << 30))
    assert run(command("broken", "resume=true", "gpu.memory_share=0.01")) == 0
    assert "began: collect.massive.matches=8 train.rl.matches=16\n" in capsys.readouterr().out
    torch.testing.assert_close(weights("broken"), weights("whole"), atol=0, rtol=0)
    assert (
        run(
            command(
                "whole", "mode=eval_wm", "eval_wm.windows=4", "eval_wm.steps=3", "eval_wm.context=2"
            )
        )
        == 0
    )
