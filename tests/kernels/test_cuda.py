"""The contract's CUDA checks, on every game."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sparring.contract import cuda
from sparring.contract.trial import Trial
from sparring.core.devices import Backend
from sparring.games.registry import game_names, load_game

GAMES = sorted({*game_names(), "sumo", "dodgeball"})
TRACES = {
    "towerfall": "traces-small.jsonl.gz",
    **{n: f"{n}-traces.jsonl.gz" for n in ("dogfight", "tankroyale")},
}
MORE_KERNELS = {
    "towerfall": 4,
    "dogfight": 1,
    "tankroyale": 1,
}  # besides the step and the observation

pytestmark = pytest.mark.skipif(not cuda.has_cuda_compiler(), reason="needs the gpu extra")
each_game = pytest.mark.parametrize("name", GAMES)


@pytest.fixture(scope="module")
def trials(plugins):
    games = {name: load_game(name) for name in GAMES}
    return {
        name: Trial(game, replace(game.default_environment(), max_ships=4))
        for name, game in games.items()
    }


@pytest.fixture(scope="module")
def simulated(trials):
    """Played by other processes, one after another, while this one compiles."""
    with ThreadPoolExecutor(1) as pool:
        yield {name: pool.submit(cuda.play_checked, trial) for name, trial in trials.items()}


@each_game
@pytest.mark.emulated
@pytest.mark.usefixtures("simulated")
def test_kernels_compile_for_sm_90_without_64_bit_floats_or_allocation(trials, traces, name):
    recordings = traces.with_name(TRACES[name]) if name in TRACES else None
    compiled = cuda.compile_kernels(trials[name], recordings)
    assert {"step_match", "observe_match"} <= set(compiled)
    assert len(compiled) == 2 + MORE_KERNELS.get(name, 0)
    assert all(".target sm_90" in ptx and ".entry" in ptx for ptx in compiled.values())
    assert f"sqrt.rn.f{64 if trials[name].game.float64 else 32}" in compiled["step_match"]


@each_game
@pytest.mark.emulated
def test_the_cuda_simulator_stays_in_bounds_and_equals_the_cpu(trials, simulated, name):
    played = simulated[name].result()
    assert sum(key.startswith("tensors") for key in played) > 20
    cuda.require_as_on_cpu(trials[name], played)


@each_game
@pytest.mark.gpu
def test_a_gpu_plays_like_the_cpu_bit_for_bit(trials, name):
    cuda.gpu(trials[name], Backend.on("cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", TRACES)
def test_a_gpu_replays_the_recordings(traces, name):
    replay = load_game(name).replay(traces.with_name(TRACES[name]), Backend.on("cuda"))
    assert replay.ticks_matched >= 0.999 * replay.ticks
