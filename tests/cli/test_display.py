import functools
import io
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numba
import pytest

from sparring.core.progress import Progress
from sparring.kernels import notices
from sparring.kernels.compiling import VARIABLE, compiling, watched
from sparring.pipeline import display
from sparring.pipeline.display import Display

CHILD = """
from sparring.kernels.compiling import compiling
with compiling("child.step"):
    print(flush=True)
    input()
"""


class Output(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty, self._written = lambda: terminal, threading.Condition()

    def write(self, text):
        with self._written:
            self._written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self._written:
            assert self._written.wait_for(lambda: text in self.getvalue(), 60), self.getvalue()


@contextmanager
def shown(terminal):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", output := Output(terminal))
        patch.setattr(display, "LOOK_SECONDS", 0.005)
        patch.setattr(display, "PLAIN_INTERVAL", 0.05)
        patch.setattr(display, "_bars", functools.cache(display._bars.__wrapped__))
        patch.setenv("TERM", "xterm")
        with Display().compiles():
            yield output


@contextmanager
def compiling_child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CHILD], **pipes) as child:
        child.stdout.readline()
        try:
            yield
        finally:
            child.kill()


def test_a_log_hears_of_a_childs_compile_while_it_lasts():
    with shown(terminal=False) as output, compiling_child():
        output.wait_for("so far\n")
        folder = Path(os.environ[VARIABLE])
    first, second, *_ = output.getvalue().splitlines()
    assert first == "compiling child.step (only on first use)"
    assert second.startswith("compiling child.step: ")
    assert not folder.exists()


def test_a_terminals_compile_and_stage_may_end_in_either_order():
    with shown(terminal=True) as output, compiling("sumo.step"):
        output.wait_for("compiling sumo.step")
        with Display().stage("collect", "rows") as show:
            show(Progress(1, 2))
            output.wait_for("50%")
    assert output.getvalue().count("\x1b[?25l") == output.getvalue().count("\x1b[?25h") == 1


def test_a_compile_ends_with_its_process():
    with watched() as under_way:
        with compiling_child():
            assert under_way() == {"child.step"}
        assert under_way() == set()


def test_numba_reports_an_outermost_compile_and_only_once(monkeypatch):
    reported = []
    monkeypatch.setattr(notices, "compiling", lambda name: reported.append(name) or compiling(name))
    inner = numba.njit(lambda: 1)

    @numba.njit
    def outer():
        return inner()

    assert outer() == outer() == 1
    assert [name.partition(".")[2] for name in reported] == ["outer"]


@pytest.mark.emulated
def test_triton_reports_only_what_its_cache_lacks(tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from sparring.model.layers import triton_cache

    @triton.jit
    def _clear(out):
        pass

    def noting(name):
        reported.append(name)
        return compiling(name)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton_cache, "compiling", noting)
    triton_cache.report_compiles()
    source, reported = triton.compiler.ASTSource(_clear, {"out": "*fp32"}), []
    with watched() as under_way:
        for _ in range(2):
            triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
            assert reported == ["triton.clear"] and not under_way()
