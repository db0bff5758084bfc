import math
from dataclasses import replace

import pytest
import torch

from sparring.errors import SparringError
from sparring.runs import checkpoints
from sparring.runs.checkpoints import (
    Checkpoints,
    DamagedCheckpoint,
    load_checkpoint,
    save_checkpoint,
)


def test_tensors_and_values_come_back_as_they_were(tmp_path, provenance):
    grid = torch.arange(6.0).view(2, 3)
    tensors = {
        "views": [grid, grid.t(), grid[1, 2], grid[:1].expand(4, 3)],
        "kinds": [grid > 2, grid.bfloat16(), torch.empty(0, 3), torch.get_rng_state()],
    }
    values = {"z": [1, 0.1, math.inf, None, "é", 2**100], "a": {}}
    save_checkpoint(tmp_path / "c", {"tensors": tensors, "values": values}, provenance)
    state, stamp = load_checkpoint(tmp_path / "c", replace(provenance, seed=0, config="other"))
    torch.testing.assert_close(state["tensors"], tensors, atol=0, rtol=0)
    assert (state["values"], list(state["values"]), stamp) == (values, ["z", "a"], provenance)
    with pytest.raises(TypeError, match="keys"):
        save_checkpoint(tmp_path / "c", {"numbered": {1: 2}}, provenance)


def test_any_flipped_byte_and_any_cut_is_noticed(tmp_path, provenance):
    path = tmp_path / "c"
    save_checkpoint(path, {"weights": torch.ones(4), "step": 12}, provenance)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(DamagedCheckpoint):
                load_checkpoint(path, provenance)


def test_old_ones_are_pruned_and_a_damaged_one_is_passed_over(tmp_path, provenance):
    written, said = Checkpoints(tmp_path), []
    for step in range(1, 6):
        written.save({"step": step}, provenance, keep=3)
    assert [path.stem for path in written.paths()] == ["000005", "000004", "000003"]
    for path in written.paths()[:2]:
        path.write_bytes(b"")
    resumed = Checkpoints(tmp_path)
    assert resumed.load(provenance, said.append)[0] == {"step": 3}
    assert len(said) == 2 and "000005" in said[0] and "falling back" in said[0]
    resumed.save({"step": 4}, provenance, keep=3)
    assert [load_checkpoint(path, provenance)[0]["step"] for path in resumed.paths()] == [4, 3]


def test_other_rules_and_a_newer_format_are_refused_and_not_passed_over(
    tmp_path, provenance, monkeypatch
):
    Checkpoints(tmp_path).save({}, provenance, keep=1)
    with pytest.raises(SparringError, match="for the game towerfall, not chess"):
        Checkpoints(tmp_path).load(replace(provenance, game="chess"), print)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 2)
        Checkpoints(tmp_path).save({}, provenance, keep=1)
    with pytest.raises(SparringError, match="upgrade Sparring"):
        Checkpoints(tmp_path).load(provenance, print)
