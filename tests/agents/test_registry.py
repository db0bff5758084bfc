import multiprocessing
import os
import resource
import signal

import pytest
import torch

from sparring.agents.ratings import Tally
from sparring.agents.registry import Conditions, Registry
from sparring.errors import SparringError
from sparring.model.weights import load_policy

LADDER = Tally("chaser", "expert", 1, 0, 9)


@pytest.fixture
def registry(tmp_path, game):
    return Registry(tmp_path, game.spec)


def in_processes(*jobs):
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


def assert_whole(registry, game):
    for generation in registry.generations():
        weight = next(load_policy(registry.path(generation.id), game.spec).parameters())
        assert torch.all(weight == generation.number)
    assert not registry.damaged


def test_a_generation_comes_back_as_it_was_added_and_only_once(add_generation, registry, game):
    first = add_generation(results=[Tally("", "expert", 3, 2, 1, 9, 4), LADDER])
    second = add_generation(number=1)
    assert add_generation() == first
    assert registry.generations() == [first, second]
    assert (first.id, second.id, first.seed, first.steps) == ("ppo_gen_000", "ppo_gen_001", 7, 100)
    assert registry.tallies() == [Tally("ppo_gen_000", "expert", 3, 2, 1, 9, 4), LADDER]
    assert_whole(registry, game)
    with pytest.raises(SparringError, match=r"ppo_gen_002 is not in .* newest is ppo_gen_001"):
        registry.path("ppo_gen_002")


def test_ids_go_on_past_999(add_generation, registry):
    add_generation()
    record = (registry.folder / "ppo_gen_000.json").read_text().replace("gen_000", "gen_999")
    (registry.folder / "ppo_gen_999.json").write_text(record)
    assert [add_generation(number=n).id for n in (1, 2)] == ["ppo_gen_1000", "ppo_gen_1001"]
    assert registry.generations()[-1].id == "ppo_gen_1001"


def test_weights_whose_record_is_missing_keep_their_id(add_generation, registry, game):
    add_generation(), add_generation(number=1)
    (registry.folder / "ppo_gen_001.json").unlink()
    assert add_generation(number=2).id == "ppo_gen_002"
    assert registry.unrecorded() == ["ppo_gen_001"]
    assert torch.all(next(load_policy(registry.path("ppo_gen_001"), game.spec).parameters()) == 1)


def test_results_pool_only_under_the_same_conditions_and_a_replayed_ladder_once(
    add_generation, registry
):
    for run, seed in (("a", 1), ("b", 1), ("c", 2)):
        add_generation(run, results=[LADDER], seed=seed)
    add_generation("d", results=[LADDER.reversed()], seats=4)
    assert registry.tallies(Conditions(2, 60)) == [LADDER, LADDER]
    assert registry.tallies() == [LADDER.reversed()]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"run"', '"run'),
        ('"steps"', '"stops"'),
        ('"wins": 1', '"wins": -1'),
        ('"max_ships": 2', '"max_ships": []'),
        ('"format_version": 1', '"format_version": 2'),
        ("gen_001", "gen_000"),
        ('"challenge": null', '"challenge": {"won": "no", "reason": ""}'),
    ],
)
def test_a_damaged_record_is_named_and_keeps_its_id(add_generation, registry, capsys, old, new):
    add_generation(), add_generation(number=1, results=[LADDER])
    path = registry.folder / "ppo_gen_001.json"
    path.write_text(path.read_text().replace(old, new))
    assert add_generation(number=2).id == "ppo_gen_002"
    assert [generation.number for generation in registry.generations()] == [0, 2]
    assert str(path) in registry.damaged["ppo_gen_001"] in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
class TestInProcesses:
    def test_two_runs_share_a_registry(self, add_generation, registry, game):
        jobs = [
            lambda run=run: [add_generation(run, number) for number in range(8)] for run in "ab"
        ]
        assert in_processes(*jobs) == [0, 0]
        assert len({(g.run, g.number) for g in registry.generations()}) == 16
        assert_whole(registry, game)

    @pytest.mark.parametrize("files_written", [0, 1])
    def test_a_writer_killed_under_the_lock_adds_no_generation(
        self, add_generation, registry, game, files_written
    ):
        def killed():
            signals = iter([0] * files_written + [signal.SIGKILL])
            os.fsync = lambda _: os.kill(os.getpid(), next(signals))
            add_generation(number=1)

        add_generation()
        assert in_processes(killed) == [-signal.SIGKILL]
        assert len(registry.generations()) == 1
        assert add_generation("b", 2).id == f"ppo_gen_00{1 + files_written}"
        assert not list(registry.folder.glob("*.tmp"))
        assert_whole(registry, game)

    def test_a_failed_write_loses_nothing(self, add_generation, registry, game):
        def cramped():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            with pytest.raises(SparringError, match=r"cannot write .*ppo_gen_001"):
                add_generation(number=1)

        first = add_generation()
        assert in_processes(cramped) == [0]
        assert registry.generations() == [first]
        assert add_generation(number=1).id == "ppo_gen_001"
        assert_whole(registry, game)
