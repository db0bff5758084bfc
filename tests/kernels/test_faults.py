import runpy

import pytest
import torch

from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.kernels import cubin

SOURCE = """\
import numpy as np
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import inline_rule, rule
from sparring.plugin import sin
def plain():
    return 1

@rule
def bounce(out):
    speed = out[0]
    {}
    out[1] = speed

@inline_rule
def step(m, out):
    bounce(out)

STEP = Kernel(step)
"""
FAULTS = {
    "out[0] = GRAVITY": "name 'GRAVITY' is not defined",
    "out[0] = out.speed": "Unknown attribute 'speed'",
    "out[0] = plain()": "it calls plain (line 5), which is not marked @rule",
    "out[0, 1] = speed": "setitem",
    "out[0] = np.zeros(3)[0]": "it allocates memory",
    "out[0] = (speed, speed)": "setitem",
    "out[0] = [speed, speed][0]": "it allocates memory",
    "out[0] = (out * 2)[0]": "it allocates memory",
    "print(f'{speed} px')": "text",
    "out[speed] = 1": "an index must be a whole number",
    "breakpoint()": "a breakpoint needs python_rules=true",
    "out[0] = sin()": "missing a required argument: 'angle'",
    "import math": "IMPORT_NAME",
}


def on_cpu(kernel):
    kernel.bind(CPU, 1, torch.zeros(2))()


def on_cuda(kernel):
    pytest.importorskip("numba_cuda")
    cubin.compile_ptx(kernel.cuda_loop(), (1, (torch.zeros(2),)), (9, 0))


@pytest.mark.parametrize("line", FAULTS)
@pytest.mark.parametrize(
    ("device", "build"),
    [("the CPU", on_cpu), pytest.param("CUDA", on_cuda, marks=pytest.mark.emulated)],
)
def test_a_rule_that_will_not_compile_is_named_in_one_line(tmp_path, line, device, build):
    if device == "CUDA" and line in ("breakpoint()", "out[0] = (out * 2)[0]"):
        pytest.skip("numba-cuda differs here, and the CPU's compile always comes first")
    path = tmp_path / "my rules.py"
    path.write_text(SOURCE.format(line))
    with pytest.raises(SparringError) as caught:
        build(runpy.run_path(str(path))["STEP"])
    message = str(caught.value)
    assert message.startswith(f"the rule bounce ({path}, line 11) will not compile for {device}: ")
    assert FAULTS[line] in message and message.isprintable()
