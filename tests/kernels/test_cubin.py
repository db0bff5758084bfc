import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from sparring.kernels import cubin
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import rule

pytestmark = pytest.mark.emulated

ARGUMENTS, CAPABILITY = (1, (torch.zeros(4),)), (9, 0)


@rule
def multiply_and_add(m, out):
    out[0] = out[1] * out[2] + out[3]


def on_two_threads(work):
    pytest.importorskip("numba_cuda")
    cubin.import_cuda()
    both = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda _: (both.wait(), work())[1], range(2)))


def test_threads_that_compile_at_once_both_get_unfused_arithmetic():
    kernel = Kernel(multiply_and_add)
    for ptx in on_two_threads(lambda: cubin.compile_ptx(kernel.cuda_loop(), ARGUMENTS, CAPABILITY)):
        assert "mul.rn.f32" in ptx and "fma." not in ptx


def test_threads_that_want_one_kernel_compile_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kernel = Kernel(multiply_and_add)
    make_loop = mock.Mock(side_effect=kernel.cuda_loop)
    first, second = on_two_threads(
        lambda: cubin.machine_code(kernel.name, make_loop, ARGUMENTS, CAPABILITY)
    )
    assert first == second and make_loop.call_count == 1


def test_a_compile_leaves_its_thread_without_a_context():
    pytest.importorskip("numba_cuda")
    ptx = cubin.compile_ptx(Kernel(multiply_and_add).cuda_loop(), ARGUMENTS, (8, 0))
    runtime = cubin.import_cuda().cudadrv.devices._runtime
    assert ".target sm_80" in ptx and runtime._get_attached_context() is None
