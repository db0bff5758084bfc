"""The bridge to mamba-ssm's Triton kernels, checked without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sparring.errors import SparringError
from sparring.model.layers.scan import chunked_scan
from sparring.model.layers.triton_scan import MAX_CHUNKS, fused_scan, load_kernel
from sparring.pipeline.self_check import TOLERANCES

CPU_PATH = """
import sys
import torch
from sparring.model.layers.mamba2 import Mamba2, StateUse, state_use

layer, x, first = Mamba2(32), torch.ones(1, 3, 32), torch.ones(1, 3, dtype=torch.bool)
state = [torch.zeros(1, *shape) for shape in layer.state_shapes]
layer(x, first, state)[0].sum().backward()
with state_use(StateUse.OVERWRITE):
    layer(x[:, :1], first[:, :1], state)
print(sorted({"mamba_ssm", "triton"} & sys.modules.keys()))
"""


def run_python(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def interpreted(cuda_results):
    return json.loads((cuda_results / "interpreted.json").read_text())


@pytest.mark.parametrize(
    ("case", "tensors"), [("scan", 9), ("layer", 10), ("step", 2), ("advantages", 1)]
)
def test_torch_scan_equals_the_triton_kernels(interpreted, case, tensors):
    errors = interpreted[case]
    assert len(errors) == tensors
    assert all(error < 2e-5 for error in errors.values()), errors


def test_bfloat16_rounds_the_scan_a_little_and_keeps_ppos_first_ratio_near_1(interpreted):
    found = interpreted["bfloat16"]
    assert 1e-4 < found["scan"]["y"] <= max(found["scan"].values()) < 1e-2
    assert found["ratio"]["approx_kl"] < 1e-5 and 1e-5 < found["ratio"]["largest"] < 0.03
    assert max(found["self_check"]) < TOLERANCES["Mamba2 scan"] / 5


@pytest.mark.emulated
def test_every_triton_kernel_compiles_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    run_python(Path(__file__).with_name("compile_kernels.py"), tmp_path / "compiled.json")
    compiled = json.loads((tmp_path / "compiled.json").read_text())
    assert {"_step", "_scan", "_chunk_scan_fwd_kernel", "_bmm_chunk_bwd_kernel"} <= set(compiled)
    assert all(each["target"] == "sm_90a" and each["machine_code"] for each in compiled.values())
    assert compiled["_chunk_scan_fwd_kernel"]["bfloat16_products"]
    assert compiled["_bmm_chunk_bwd_kernel"]["bfloat16_products"]


def test_kernels_load_without_the_rest_of_mamba_ssm(interpreted):
    assert interpreted["imported"] == ["triton"]


@pytest.mark.slow
def test_cpu_path_imports_no_gpu_library():
    assert run_python("-c", CPU_PATH) == "[]"


def test_missing_mamba_ssm_names_the_extra(monkeypatch):
    for name in ("mamba_ssm", "mamba_ssm.ops.triton.ssd_combined"):
        monkeypatch.setitem(sys.modules, name, None)
    load_kernel.cache_clear()
    with pytest.raises(SparringError, match="`gpu` extra") as raised:
        load_kernel()
    assert "\n" not in str(raised.value)


@pytest.mark.gpu
def test_a_batch_may_have_more_chunks_than_one_launch_takes():
    torch.manual_seed(0)
    batch, length = MAX_CHUNKS // 2 + 100, 32
    shapes = [(batch, length, 1, 16), (batch, length, 1), (1,), *[(batch, length, 16)] * 2, (1,)]
    x, dt, a, b, c, d = (torch.rand(shape, device="cuda", requires_grad=True) for shape in shapes)
    first = torch.rand(batch, length, device="cuda") < 0.1
    state = torch.randn(batch, 16, 1, 16, device="cuda")

    def run(scan):
        y, final = scan(x, dt, -a, b, c, d, first, state, chunk_size=16)
        return y, final, *torch.autograd.grad(y.square().sum(), (x, dt, a, b, c, d))

    # Triton multiplies float32 matrices in TF32, which keeps 10 bits of mantissa.
    for actual, expected in zip(run(fused_scan), run(chunked_scan), strict=True):
        assert (actual - expected).norm() <= 1e-2 * expected.norm()
