import numpy as np
import torch

from sparring.games.towerfall.observation import OBSERVE
from sparring.kernels.launch import CPU, Backend
from sparring.kernels.parameters import kinds, words


def test_one_match_needs_no_kernel_of_its_own():
    strided = Backend(CPU.device, cuda=True)
    assert kinds(strided.zeros(1, 2, 3)) == kinds(strided.zeros(9, 2, 3)) == ("float32", 3, "A")
    assert kinds(torch.zeros(1, 2, 3)) == kinds(torch.zeros(9, 2, 3)) == ("float32", 3, "C")


def test_arguments_become_words():
    tensor = torch.zeros(3, 5, dtype=torch.int32).t()
    array = [0, 0, 15, 4, tensor.data_ptr(), 5, 3, 4, 20]
    assert words((-1, (tensor, True), np.float32(1))) == [2**64 - 1, *array, 1, 0x3F800000]


def test_no_matches_launch_nothing():
    OBSERVE.bind(Backend.on("cuda"), 0)()
