"""Batches that cannot fit, the GPU preset's sizes, and a GPU that is not there."""

import re
from dataclasses import asdict, replace

import pytest
import torch
import yaml

from sparring.cli.main import run
from sparring.config.compose import load_config, to_yaml
from sparring.config.stages import SIZES
from sparring.core import memory
from sparring.errors import SparringError
from sparring.pipeline import collecting, machine, pretraining, tuning
from sparring.pipeline.context import Context
from sparring.pipeline.preset import settled
from sparring.runs.resume import differences

CPU, GIB = torch.device("cpu"), 1 << 30
CHECKS = {
    "train.rl.matches": lambda c: tuning.check_tuning(c.run, c, tuning.Tuning.of(c.config, c)),
    "world_model.lanes": lambda c: pretraining.check_pretraining_fits(c, c.config.world_model, 2),
    "collect.massive.matches": lambda c: collecting.check_collection_fits(
        c, replace(collecting.Collection.of(c.config), rows=10**7)
    ),
}


@pytest.fixture
def free(monkeypatch):
    return lambda count: monkeypatch.setattr(machine, "host_bytes", lambda: count)


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/a/b\n", {"a/b/memory.max": "max", "a/memory.max": 5 * GIB, "memory.max": 9 * GIB}),
        ("5:cpu:/x\n4:memory:/docker/1\n0::/\n", {"memory/memory.limit_in_bytes": 5 * GIB}),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, groups, limits):
    for name, text in (limits | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}".strip() + "\n")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    assert min(memory._group_limits()) == 5 * GIB > memory.host_bytes()


@pytest.mark.parametrize("key", CHECKS)
@pytest.mark.usefixtures("maps")
def test_a_refusal_names_a_size_that_passes(free, key):
    def check(size):
        keys = ["device=cpu", "environment.generated_maps=1", f"{key}={size}"]
        CHECKS[key](Context(load_config("config", keys)))

    free(GIB // 8)
    with pytest.raises(SparringError, match=f"^{key}=4096 would need .* 128 MiB free") as refused:
        check(4096)
    check(int(re.search(rf"{key}=(\d+) would fit$", str(refused.value))[1]))


def test_the_named_size_leaves_room_and_is_not_below_the_least(free):
    def refusal(least):
        with pytest.raises(SparringError) as refused:
            tight = machine.Demand("n", 5000, lambda n: n << 20, CPU, "others", least)
            machine.check_fits(replace(tight, needed=lambda n: n << 18, least=1), tight)
        return str(refused.value).rpartition("free: ")[2]

    free(1000 << 20)
    assert refusal(1) == "n=750 would fit"
    assert refusal(900) == "n=900 would fit"
    assert refusal(2048) == "even n=2048 would need 2.0 GiB, so lower others"


@pytest.mark.parametrize(
    ("size", "matches", "anchor", "peak_gib"),
    [("small", 32768, 0, 8.0), ("small", 1024, 0, 0.5), ("large", 1024, 0.01, 6.9)],
)
def test_the_estimate_is_near_what_an_h100_took(game, size, matches, anchor, peak_gib):
    ppo = load_config("config", []).train.rl.ppo()
    ppo = replace(ppo, matches=matches, minibatches=8, anchor_weight=anchor)
    needed = machine.ppo_bytes(game.spec, 2, SIZES[size], ppo, torch.device("cuda")) / GIB
    assert peak_gib < needed < 1.3 * peak_gib


@pytest.mark.usefixtures("maps")
def test_the_preset_sizes_to_memory_and_to_the_length_of_the_run(game, free):
    def sizes(config, room, ranks=1):
        free(room)
        config, line = settled(config, game, CPU, ranks)
        rl = config.train.rl
        assert not config.gpu.sized and f"train.rl.minibatches={rl.minibatches}" in line
        assert machine.ppo_bytes(game.spec, 2, SIZES["small"], rl, CPU) / ranks <= room / 2
        return config.collect.massive.matches, config.world_model.lanes, rl.matches, rl.minibatches

    preset = load_config("config_gpu", [])
    assert sizes(preset, 80 * GIB) == sizes(preset, 800 * GIB) == (256, 256, 32768, 4)
    assert sizes(preset, GIB // 2) == (128, 128, 512, 4)
    assert sizes(preset, GIB // 2, ranks=3) == (128, 192, 1536, 4)
    given = load_config("config_gpu", ["train.rl.matches=300", "world_model.lanes=7"])
    assert sizes(given, 80 * GIB)[1:] == (7, 300, 4)
    bare = load_config("config_gpu", ["train.rl.matches=2048", "train.rl.anchor_weight=0"])
    assert sizes(bare, GIB)[2:] == (2048, 8)


def test_the_preset_gives_way_to_a_file_and_older_runs_still_match(tmp_path):
    (tmp_path / "a.yaml").write_text("defaults: [config_gpu, _self_]\nworld_model: {lanes: 5}")
    config = load_config(str(tmp_path / "a.yaml"), ["train.rl.minibatches=2"])
    assert config.gpu.sized == ["collect.massive.matches", "train.rl.matches"]
    (tmp_path / "b.yaml").write_text(to_yaml(config))
    assert load_config(str(tmp_path / "b.yaml"), []).gpu == config.gpu

    saved = yaml.safe_load(to_yaml(config))
    del saved["gpu"]
    saved["train"]["rl"]["matches"], saved["world_model"]["lanes"] = 4096, 6
    assert differences(saved, asdict(config)) == ["world_model.lanes was 6 and is now 5"]


@pytest.mark.emulated
def test_precision_follows_the_resumed_run(pretend_gpu, game, tmp_path, monkeypatch):
    def precision(*keys):
        config = load_config("config", list(keys))
        return settled(config, game, torch.device("cuda", 0), 1)[0].gpu.precision

    (tmp_path / "config.yaml").write_text("gpu: {precision: float32}")
    monkeypatch.setattr("sparring.pipeline.preset.run_to_resume", lambda *_: tmp_path)
    assert (precision(), precision("resume=true")) == ("bfloat16", "float32")


@pytest.mark.emulated
def test_a_gpus_free_memory_counts_and_not_its_total(pretend_gpu, capsys, tmp_path):
    pretend_gpu.free = GIB
    keys = "device=cuda train.run_rl=true train.rl.start=scratch train.rl.matches=4096"
    assert run([*keys.split(), f"out={tmp_path}"]) == 1
    assert "and cuda:0 has 1.0 GiB free: train.rl.matches=" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="describes a machine with no GPU")
def test_cuda_without_a_gpu_says_why_and_stops(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run(["--config-name", "config_gpu", f"out={tmp_path}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: device=cuda cannot be used: ")
    assert ("hides every GPU" in line) == torch.backends.cuda.is_built()
    assert not list(tmp_path.iterdir())
