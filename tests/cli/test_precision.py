"""cpu.precision, through the command line."""

import pytest
import torch
from safetensors.torch import load_file

from sparring.cli.main import run
from sparring.model.fused import precision, processor

TINY = [
    *("--config-name", "config_test", "device=cpu", "environment.match_seconds=1"),
    *("environment.generated_maps=1", "train.run_rl=true", "train.validation.every_steps=0"),
    *("train.rl.policy_type=mlp", "train.rl.steps=300", "train.rl.matches=8", "train.rl.segment=8"),
    "train.evaluation.matches=2",
]


@pytest.mark.skipif(not processor.HAS_BFLOAT16, reason="needs AVX-512 BF16")
def test_it_reaches_the_gradients_and_ends_with_the_run(tmp_path, caplog):
    def weights(name):
        assert run([*TINY, f"out={tmp_path / name}", f"cpu.precision={name}"]) == 0
        assert precision.gradient_precision() == "float32"
        [path] = (tmp_path / name).glob("models/*/rl/*.safetensors")
        return load_file(path)["layers.0.weight"]

    rounded, exact = weights("bfloat16"), weights("float32")
    assert "runs as torch" not in caplog.text
    assert not torch.equal(rounded, exact) and (rounded - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize(("name", "cause"), [("half", "float32"), ("bfloat16", "AVX-512 BF16")])
def test_one_that_cannot_be_had_is_refused(tmp_path, monkeypatch, capsys, name, cause):
    monkeypatch.setattr(precision, "HAS_BFLOAT16", False)
    assert run([*TINY, f"out={tmp_path}", f"cpu.precision={name}"]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert "cpu.precision" in line and cause in line
