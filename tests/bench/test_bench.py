import json
import os
import platform
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sparring.bench import report, sampling
from sparring.bench.benchmark import plan
from sparring.bench.case import Case, CaseResult, Series
from sparring.bench.hardware import CAN_PIN
from sparring.bench.limit import operations, products, quickest
from sparring.bench.sampling import Peak
from sparring.bench.timing import measure
from sparring.cli.main import run
from sparring.cli.modes.bench import workload
from sparring.config.compose import load_config
from sparring.config.modes import BenchSettings
from sparring.core.devices import usable_cores
from sparring.core.progress import finish
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context

CPU, MIB = torch.device("cpu"), 1 << 20
SETTINGS = BenchSettings(*[None] * 5, repeats=3, repeat_seconds=0, seconds=1, strength=None)
KEYS = (
    *("sim_ticks_per_s_per_core", "sim_expert_ticks_per_s_per_core", "gymnasium_steps_per_s"),
    *("sim_expert_observed_ticks_per_s_per_core", "collect_rows_per_s", "pretrain_rows_per_s"),
    *("ppo_steps_per_s", "ppo_mlp_steps_per_s", "ppo_mlp_recipe_steps_per_s", "warm_start_seconds"),
)


def series_of(*cases, **changes):
    return Series("game", "part", "title", "steps/s", CPU, cases, 1, **changes)


def planned(folder, *overrides):
    command = "config", ["mode=bench", "device=cpu", *overrides]
    context = Context(load_config(*command), command=command)
    return plan(
        [workload(context.of_game(name)) for name in context.config.bench.games], folder, print
    )


def bench(folder, *overrides):
    path = folder / "r.json"
    command = ["--config-name", "config_test", "mode=bench", f"out={folder}", f"report={path}"]
    assert run([*command, "environment.match_seconds=1", "bench.seconds=9999", *overrides]) == 0
    assert list(folder.iterdir()) == [path]
    return json.loads(path.read_text())


def test_each_game_has_its_own_defaults_and_keys_are_only_of_the_usual_cases(tmp_path):
    found = planned(
        tmp_path, "bench.games=[Towerfall,dogfight]", "bench.parts=ppo", "bench.threads=1"
    )
    usual = "ppo_steps_per_s"
    assert [[(case.batch, case.key) for case in series.cases] for series in found[::2]] == [
        [(512, usual), (128, None), (1280, None)],
        [(128, usual), (32, None), (320, None)],
    ]
    epochs = {case.key: case.settings["epochs"] for case in found[1].cases}
    assert epochs["ppo_mlp_steps_per_s"] == 1


def test_cases_take_turns_and_laps_of_nothing_are_not_timed(monkeypatch):
    order, clock, threads = [], SimpleNamespace(now=0.0), torch.get_num_threads()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)

    def laps(batch):
        while True:
            clock.now += 100
            yield 0
            clock.now += 2
            order.append((batch, torch.get_num_threads()))
            yield batch

    series = series_of(Case("a", laps, 10, 1), Case("a", laps, 30, 2))
    results = finish(measure(series, SETTINGS, 1e6, 1e6, (), pytest.fail))
    assert order == [(10, 1), (30, 2)] * 3 and torch.get_num_threads() == threads
    assert [result.repeats for result in results] == [[5] * 3, [15] * 3]


@pytest.mark.parametrize(("left", "timed"), [(1e6, [1, 3, 4]), (-1, [4])])
def test_a_series_whose_share_is_spent_times_only_what_it_must_and_only_once(left, timed):
    def laps(batch):
        while True:
            yield batch

    keys, left_out = {1: None, 2: None, 3: "new", 4: "promised"}, []
    series = series_of(*(Case("a", laps, batch, 1, key=key) for batch, key in keys.items()))
    stage = measure(series, SETTINGS, -1, left, ["promised"], lambda c, _: left_out.append(c.batch))
    assert [(each.case.batch, len(each.repeats)) for each in finish(stage)] == [
        (n, 1) for n in timed
    ]
    assert sorted(left_out + timed) == list(keys)


@pytest.mark.skipif(not CAN_PIN, reason="needs Linux")
def test_one_thread_holds_a_stages_own_threads_to_one_core():
    before, seen = os.sched_getaffinity(0), set()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        def laps(_):
            while True:
                seen.add(len(pool.submit(os.sched_getaffinity, 0).result()))
                yield 1

        series = series_of(Case("a", laps, 1, 1), own_threads=True)
        finish(measure(series, replace(SETTINGS, repeats=1), 1, 1, (), pytest.fail))
        assert seen == {1} and pool.submit(os.sched_getaffinity, 0).result() == before


def test_a_sample_is_shared_among_the_threads_that_work_in_it():
    both = threading.Barrier(2, timeout=60)

    def sample(times):
        for _ in range(times):
            sampler.sample()

    def play(pool):
        sample(1)
        step()
        pool.submit(write)
        both.wait()
        sample(4)
        both.wait()

    @torch.no_grad()
    def step():
        sample(2)

    def write():
        both.wait()
        both.wait()

    def wait(pool):  # as a future's `result` does
        pool.submit(write)
        both.wait()
        sample(5)
        both.wait()

    sampler = sampling.Phases({play: "play", step: "step", write: "write", wait: sampling.WAITING})
    with ThreadPoolExecutor(1) as pool:
        play(pool)
        pool.submit(int).result()
        sample(3)
        assert sampler.take() == {"play": 3, "step": 2, "write": 2, "other": 3}
        wait(pool)
    assert sampler.take() == {"write": 5} and sampler.names == ["play", "step", "write"]


def test_a_phase_that_takes_all_the_time_has_all_the_samples():
    def nap():
        time.sleep(0.01)

    def never():
        raise AssertionError

    def laps(_):
        while True:
            nap()
            yield 1

    series = series_of(Case("a", laps, 1, 1), phases={never: "never", nap: "nap"})
    (result,) = finish(measure(series, SETTINGS, 1e6, 1e6, (), pytest.fail))
    shares = result.time_shares
    assert list(shares) == ["never", "nap", "other"] and len(result.repeats) == 3
    assert shares["never"] == 0 and shares["nap"] > shares["other"] == pytest.approx(
        1 - shares["nap"]
    )


def test_a_peak_is_of_its_own_work_and_not_of_what_came_before():
    for size in (96 * MIB, 24 * MIB):
        with Peak(CPU).watching() as peak:
            held = torch.ones(size, dtype=torch.uint8)
        assert size - 4 * MIB < peak.bytes < size + 16 * MIB
        del held


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's count")
def test_steady_work_is_counted_closer_than_pages_could():
    with Peak(CPU, steady=True).watching() as peak:
        held = torch.empty(3 * MIB, dtype=torch.uint8)
    assert peak.bytes == pytest.approx(held.nbytes, rel=0.1)


def test_operations_are_counted_from_the_layers(game):
    spec, size = game.spec, ModelConfig(16, 1)
    tokens, edge = len(spec.token_features), len(spec.edge_features)
    joined, logits = 16 + len(spec.private_features), sum(head.size for head in spec.heads)
    first, heads = (2 * tokens + (1 + spec.seen_projectiles) * edge) * 16, joined * (logits + 1)
    assert operations(Mlp(spec, size), 2, 1, 0, 0) == 2 * (first + heads)
    assert operations(Mlp(spec, size), 2, 1, 2, 1) == 2 * (5 * first + 7 * heads)
    # Another seat is one more edge for the trunk, and for each block's bias.
    two, three = (operations(WorldModel(spec, size), seats, 1, 0, 0) for seats in (2, 3))
    assert three - two == 2 * size.edge_width * (edge + size.attention_heads)


def test_the_limit_is_of_the_quickest_library_that_multiplies_in_float32(monkeypatch):
    left, right = torch.rand(2, 96, 96, generator=torch.Generator().manual_seed(0))
    ways, exact = products(left, right), left.double() @ right.double()
    assert len(ways) == 1 + torch.backends.mkldnn.is_available()
    for way in ways:
        torch.testing.assert_close(way().to_dense().double(), exact, rtol=1e-5, atol=0)
    monkeypatch.setattr("timeit.repeat", lambda way, **_: way())
    quick, slow = lambda: [9, 1], lambda: [2, 2]  # the seconds of each repeat
    assert quickest([slow, quick]) is quickest([quick, slow]) is quick


def test_ratios_compare_cases_that_differ_in_one_way():
    results = [
        CaseResult(Case("a", None, batch, threads, {"epochs": epochs}), [rate], peak)
        for batch, threads, epochs, rate, peak in (
            (8, 1, 1, 100, 10),
            (8, 2, 1, 180, 10),
            (80, 2, 1, 200, 95),
            (80, 2, 2, 1, 1),
        )
    ]
    two, ten = (ratio for _, ratio in report.ratios(series_of(), results))
    assert (two["matches"], two["ratio"]) == (8, 1.8)
    assert (ten["threads"], ten["time_ratio"], ten["memory_ratio"]) == (2, 9, 9.5)


def test_figures_have_three_digits():
    assert [*map(report.short, (3.4, 999.7, 18_840, 521e6))] == ["3.40", "1.00k", "18.8k", "521M"]


@pytest.mark.slow
def test_the_benchmark_reports_every_part(tmp_path, capsys):
    found = bench(tmp_path, "device=cpu", "train.rl.matches=8", "world_model.lanes=2")
    assert all(found[key] == found["games"]["towerfall"][key] > 0 for key in KEYS)
    assert found["machine"]["processor"] in capsys.readouterr().out and not found["left_out"]
    assert {each["part"] for each in found["ten_times"]} == {"simulator", "collection", "ppo"}
    assert bool(found["two_threads"]) == (usable_cores() > 1)
    expected = {
        "collection": ["simulator", "observing", "writing", "other"],
        "pretraining": ["reading", "observing", "forward", "backward", "optimiser", "other"],
        "ppo": ["simulator", "acting", "gradients", "optimiser", "other"],
    }
    for case in found["cases"]:
        if case["part"] in expected:
            assert list(case["time_shares"]) == expected[case["part"]]
            assert sum(case["time_shares"].values()) == pytest.approx(1)
        if case["part"] == "ppo" and case["threads"] == torch.get_num_threads():
            assert case["limit"] == found["matrix_flops"] / case["operations"]


@pytest.mark.slow
def test_the_benchmark_takes_a_plug_in_and_chosen_sizes(tmp_path, plugins):
    chosen = "bench.parts=[simulator,ppo]", "bench.matches=[4,6]", "bench.threads=1"
    found = bench(tmp_path, "device=cpu", "bench.games=sumo", *chosen)
    sizes = {(case["game"], case["matches"], case["threads"]) for case in found["cases"]}
    assert sizes == {("sumo", 4, 1), ("sumo", 6, 1)} and "ppo_steps_per_s" not in found


@pytest.mark.slow
def test_a_game_with_no_expert_has_the_rest_timed(tmp_path, plugins, capsys):
    found = bench(tmp_path, "device=cpu", "game=recall", "bench.threads=1", "bench.matches=8")
    parts = {"limit", "simulator", "gymnasium", "ppo", "inference", "start"}
    assert {case["part"] for case in found["cases"]} == parts
    assert (
        "left out: game=recall has no expert, which bench.parts=collection"
        in capsys.readouterr().out
    )


@pytest.mark.slow
def test_an_outside_game_has_its_networks_timed(tmp_path, capsys):
    game = "device=cpu", "game=gym:CartPole-v1"
    found = bench(tmp_path, *game, "bench.threads=1", "bench.matches=8")
    assert {case["part"] for case in found["cases"]} == {"limit", "ppo", "inference"}
    assert all(case["median"] > 0 for case in found["cases"])
    assert capsys.readouterr().out.count("left out: game=gym:CartPole-v1 has no") == 6
    assert run(["mode=bench", *game, "bench.parts=collection"]) == 1
    assert "has no expert, which bench.parts=collection needs" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_gpu_adds_its_own_figures(tmp_path):
    found = bench(tmp_path, "device=cuda")
    more = "sim_ticks_per_s", "sim_expert_observed_ticks_per_s", "ppo_large_batch_steps_per_s"
    assert all(found[key] > 0 for key in (*KEYS, *more)) and found["machine"]["gpu"]["name"]
    for case in (case for case in found["cases"] if case["part"] == "ppo"):
        assert case["peak_gpu_bytes"] > 0 and case["time_shares"]["gradients"] > 0
