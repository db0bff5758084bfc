"""Each case has a process of its own, in which torch and the kernels have used several threads."""

import multiprocessing
import subprocess
import sys

import psutil
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
]

PARENT = """
import functools, gymnasium, numpy as np, torch
torch.set_num_threads(2)
torch.zeros(1 << 22).add_(1)

def make(index):
    settings = {"map_seed": index, "generated_maps": 16, "opponent": "champion"}
    return gymnasium.make("sparring.envs:sparring/Towerfall-v0", **settings)

makers, actions = [functools.partial(make, index) for index in (1, 2)], np.ones((2, 5), int)
"""
ASYNC = """
def play(envs):
    envs.reset(seed=0)
    return [envs.step(actions)[0] for _ in range(5)]

forked = play(gymnasium.vector.AsyncVectorEnv(makers, context="fork"))
assert np.array_equal(forked, play(gymnasium.vector.SyncVectorEnv(makers)))
"""
BEFORE_ANY_IMPORT = """
import sys
from stable_baselines3.common.vec_env import SubprocVecEnv
envs = SubprocVecEnv(makers, start_method="fork")
envs.reset(), envs.step(actions), envs.close()
assert "sparring" not in sys.modules
"""
INHERITED_BATCH = """
import multiprocessing
envs = gymnasium.make_vec("sparring.envs:sparring/Dogfight-v0", 512, opponent="champion")
envs.reset(seed=0)
play = lambda: envs.step(np.ones((512, 3), int))[0]
play(), play()
context = multiprocessing.get_context("fork")
ours, theirs = context.Pipe()
context.Process(target=lambda: theirs.send(play())).start()
theirs.close()
assert np.array_equal(ours.recv(), play()) and torch.get_num_threads() == 2
"""


@pytest.mark.parametrize(
    "program", [ASYNC, BEFORE_ANY_IMPORT, INHERITED_BATCH], ids=["async", "subproc", "inherited"]
)
def test_forked_workers_play(maps, program):
    with psutil.Popen([sys.executable, "-c", PARENT + program], stdin=subprocess.DEVNULL) as parent:
        try:
            assert parent.wait(timeout=240) == 0
        finally:
            if parent.poll() is None:
                for process in (*parent.children(recursive=True), parent):
                    process.kill()
