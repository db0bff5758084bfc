import runpy
import sys
import traceback

import numpy as np
import pytest
import torch

from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.kernels.debugging import as_python, with_guards
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import below, decision_key, uniform
from sparring.kernels.rule import f32, rule
from sparring.kernels.scalar import atan2, cos, length, nearest_image, sin, wrap

SOURCE = """\
import math
import numpy as np
from sparring.kernels.launch import Kernel
from sparring.plugin import f32, rule

SPEEDS, ZERO = (f32(1), f32(2)), f32(0)

@rule
def bounce(me, fault):
    share = me[0] / ZERO * ZERO if fault == 4 else me[0]
    if fault == 1: me[0] = me[3]
    if fault == 2: me[-4] = ZERO
    if fault == 3: me[0] = SPEEDS[fault]
    if fault == 4: me[1] = share
    if fault == 5: me[1] = math.sqrt(-me[0])
    if fault == 6: me[1] /= ZERO
    if fault == 7: assert me[0] < 0, "too fast"
    if fault == 8: me[(me[0] > 0) - (me[0] < 0) + 2] = ZERO
    me[2] = np.inf
    me[2] = me[-3]

@rule
def step(m, rows, faults):
    bounce(rows[m], faults[m])

STEP = Kernel(step)
"""
FAULTS = [
    "indexes out of range: index 3 is out of bounds for axis 0 with size 3, in `if fault == 1: me",
    "indexes out of range: index -4",
    "indexes out of range: tuple index",
    "stores NaN, after an invalid operation, such as 0 / 0, at line 10, in",
    "stores NaN, after a math domain error at line 15, in",
    "stores infinity, after a division by zero at line 16, in",
    "raises AssertionError('too fast')",
    "indexes out of range, in",  # Python fails on that line for another cause
]


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "my rules.py").write_text(SOURCE)
    return path, runpy.run_path(str(path))["STEP"]


def launch(kernel, fault):
    """In the third of four matches."""
    rows = torch.ones(4, 3)
    kernel.bind(CPU, 4, rows, torch.tensor([0, 0, fault, 0]))()
    return rows


def test_rules_with_no_module_run_again_once_their_kernel_is_on_disk(rules):
    for _ in range(2):
        with with_guards():
            assert launch(runpy.run_path(str(rules[0]))["STEP"], 0).eq(1).all()


@pytest.mark.parametrize(("number", "words"), list(enumerate(FAULTS, 1)))
def test_a_fault_is_named_at_its_line(rules, number, words):
    path, kernel = rules
    with with_guards(), pytest.raises(SparringError) as caught:
        launch(kernel, number)
    assert str(caught.value).startswith(f"the rule bounce ({path}, line {10 + number}) {words}")


def test_sound_rules_pass_and_keep_no_guard(rules):
    with with_guards():
        assert launch(rules[1], 0).eq(1).all()
    assert launch(rules[1], 4)[2, 1].isnan()


def test_python_gives_an_ordinary_traceback(rules):
    with as_python(), pytest.raises(IndexError) as caught:
        launch(rules[1], 1)
    frames = traceback.extract_tb(caught.value.__traceback__)[-2:]
    assert [(frame.name, frame.lineno) for frame in frames] == [("step", 24), ("bounce", 11)]


@rule
def chatty(m, out):
    print(f"match {m}")
    breakpoint()


def test_python_prints_and_stops_at_a_breakpoint(capsys, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals["m"]))
    with as_python():
        Kernel(chatty).bind(CPU, 2, torch.zeros(1))()
    assert capsys.readouterr().out == "match 0\nmatch 1\n" and stops == [0, 1]


@rule
def mathematics(m, out):
    key = decision_key(7, m, -1)
    x, y = f32(40) * uniform(key, 0) - f32(20), f32(below(key, 1, 9) - 4)
    out[m, 0], out[m, 1], out[m, 2] = sin(x), cos(x), atan2(y, x)
    out[m, 3], out[m, 4] = length(x, y) * length(y, x), wrap(x, f32(7))
    out[m, 5] = nearest_image(x, f32(7))


def test_python_and_a_kernel_give_the_same_bits():
    compiled, plain = torch.zeros(2, 300, 6)
    Kernel(mathematics).bind(CPU, 300, compiled)()
    with as_python(), np.errstate(all="raise"):
        Kernel(mathematics).bind(CPU, 300, plain)()
    assert compiled.equal(plain) and compiled.abs().sum() > 0
