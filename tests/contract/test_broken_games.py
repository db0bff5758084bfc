"""Each of the contract's checks must be able to fail."""

import copy
import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparring.cli.main import run
from sparring.contract import checks, cuda
from sparring.contract.trial import Trial
from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.games.interface import RUNNING
from sparring.games.registry import load_game

pytestmark = pytest.mark.usefixtures("plugins")


def after_step(fault):
    """The game, with `fault(simulator, actions)` at the end of each step."""

    def spoil(simulator):
        step = simulator.step
        simulator.step = lambda actions=None: (step(actions), fault(simulator, actions))
        return simulator

    return changed("simulator", spoil)


def changed(method, change):
    """The game, with `change` made to what a method returns."""

    def spoil(game):
        sound = getattr(game, method)
        setattr(game, method, lambda *arguments: change(sound(*arguments)))

    return spoil


def with_config(**changes):
    def spoil(game):
        sound = game.simulator
        game.simulator = lambda *given: sound(*given[:2], replace(given[2], **changes))

    return spoil


def with_spec(**changes):
    return lambda game: setattr(game, "spec", replace(game.spec, **changes))


def hidden_counter(simulator, _):
    counter = vars(simulator).setdefault("counter", itertools.count())
    simulator.outcome.rewards.add_(next(counter))


def never_reset(env):
    env.reset = lambda: env.latest.observation
    return env


def never_truncated(env):
    env.latest = env.latest._replace(truncated=env.latest.terminated)
    return env


def replaced_observation(simulator, _):
    simulator.observation = simulator.observation._replace(tokens=simulator.observation.tokens + 1)


def infinite_scales(transitions):
    transitions.player_scales *= 0
    return transitions


def reveal(simulator, _):
    simulator.observation.tokens.copy_(simulator.snapshot.private)


def revealing(game):
    after_step(reveal)(game)
    changed("simulator", lambda simulator: (reveal(simulator, None), simulator)[1])(game)
    changed("observe", lambda seen: seen._replace(tokens=seen.private))(game)


def with_one_field(simulator):
    simulator.snapshot = simulator.snapshot._replace(players=simulator.snapshot.players[..., :1])
    return simulator


FAULTS = [
    ("shapes", "snapshot.players has the shape", changed("simulator", with_one_field)),
    ("shapes", "number them from 0", changed("teams", lambda teams: [1] * len(teams))),
    ("shapes", "head's range", after_step(lambda s, _: s.outcome.expert_actions.fill_(3))),
    ("determinism", "in a smaller batch", with_config(first_match=0)),
    ("determinism", "seed has no effect", with_config(seed=0)),
    (
        "determinism",
        "outcome.rewards differs on 3 threads",
        after_step(lambda s, _: s.outcome.rewards.add_(torch.get_num_threads() == 3)),
    ),
    (
        "determinism",
        "when nobody observes",
        after_step(lambda s, _: s.snapshot.players[..., 1].add_(s.observation.tokens[..., 0])),
    ),
    (
        "restarts",
        "last_observation.edges differs",
        after_step(lambda s, _: s.last_observation.edges.copy_(s.observation.edges)),
    ),
    ("restarts", "outlasts", after_step(lambda s, _: s.outcome.ended.fill_(RUNNING))),
    (
        "restarts",
        "does not start anew",
        after_step(lambda s, _: s.snapshot.players.copy_(s.outcome.players)),
    ),
    ("restarts", "stagger", with_config(stagger=False)),
    ("restarts", "two teams win", after_step(lambda s, _: s.outcome.results.fill_(1))),
    ("restarts", "outcome.players", after_step(lambda s, _: s.outcome.players.zero_())),
    ("restarts", "fewer than no", after_step(lambda s, _: s.outcome.kills.fill_(-1))),
    ("masks", "masked", after_step(lambda s, _: s.observation.masks[..., 0].fill_(False))),
    ("masks", "outcome.rewards", after_step(lambda s, a: s.outcome.rewards.add_(a[..., 2]))),
    (
        "observations",
        "observation.tokens is not finite",
        after_step(lambda s, _: s.observation.tokens[3].fill_(torch.inf)),
    ),
    ("observations", "when rebuilt", after_step(lambda s, _: s.observation.tokens.add_(1))),
    ("observations", "not 0 or 1", after_step(lambda s, _: s.observation.edges.mul_(2))),
    ("observations", "tokens differs with private state", revealing),
    ("allocation", "with clone", after_step(lambda s, _: s.outcome.rewards.clone())),
    ("allocation", "bytes more", after_step(lambda s, _: np.ones(len(s.drivers) * 2, bool))),
    ("restoring", "in a restored simulator", after_step(hidden_counter)),
    ("vec_env", "in a restored VecEnv", after_step(hidden_counter)),
    ("vec_env", "after a reset", changed("vec_env", never_reset)),
    ("vec_env", "does not follow", changed("vec_env", never_truncated)),
    ("vec_env", "from the simulator's", after_step(replaced_observation)),
    ("transitions", "player_features is not finite", changed("transitions", infinite_scales)),
    ("transitions", "player_events has the shape", with_spec(player_events=("fell",))),
]


def trial(name="dodgeball", spoil=lambda game: None):
    game = copy.copy(load_game(name))
    spoil(game)
    return Trial(game, game.default_environment())


@pytest.mark.slow
@pytest.mark.parametrize(("check", "breach", "spoil"), FAULTS, ids=[each[1] for each in FAULTS])
def test_a_fault_fails_its_check(check, breach, spoil):
    with pytest.raises(SparringError, match=breach):
        getattr(checks, check)(trial(spoil=spoil))


@pytest.mark.slow
def test_allocations_that_vary_from_step_to_step_are_not_taken_for_growth():
    steps = itertools.count()
    checks.allocation(trial(spoil=after_step(lambda *_: bytes(2000 + 500 * next(steps)))))


@pytest.mark.slow
def test_a_game_that_depends_on_its_strides_differs_from_simulated_cuda():
    strided = after_step(lambda s, _: s.outcome.rewards.add_(s.outcome.rewards.stride(0)))
    with pytest.raises(SparringError, match=r"outcome\.rewards differs with CUDA's strides"):
        cuda.require_as_on_cpu(trial(spoil=strided), cuda.play_hostile(trial(), CPU))


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("name", "breach"),
    [
        ("wide", r"64-bit floats.*look_widely \(.*dodgeball.py, line \d+\)"),
        ("rounding", "would round unlike a CPU"),
        ("mistyped", "the rule look_at_nothing .* for CUDA: Unknown attribute 'ball'"),
    ],
)
def test_code_that_is_unfit_for_a_gpu_is_named(name, breach):
    pytest.importorskip("numba_cuda")
    with pytest.raises(SparringError, match=breach):
        cuda.compile_kernels(trial(name))


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("name", "breach"),
    [
        ("overreach", r"dodgeball.py, line 91\W+indexes out of range"),
        ("mistyped", "the rule look_at_nothing"),
    ],
)
def test_the_command_stops_before_it_runs_unsafe_rules(tmp_path, capsys, name, breach):
    assert run(["mode=contract", f"game={name}", f"report={tmp_path / 'r.json'}"]) == 1
    assert capsys.readouterr().err == f"error: game={name} breaks the contract: bounds\n"
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["passed"] == [] and re.search(breach, report["failed"]["bounds"])
