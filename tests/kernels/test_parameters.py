import numpy as np
import torch

from sparring.core.devices import CPU, Backend
from sparring.games.towerfall.observation import OBSERVE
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


def test_an_empty_tensor_has_one_type_and_as_many_words_as_any_other():
    strided = Backend(CPU.device, cuda=True)
    for shape in ((2, 0), (0, 0), (0, 5)):
        assert {kinds(strided.zeros(count, *shape)) for count in (1, 9)} == {("float32", 3, "A")}
    packed = np.array(words(strided.zeros(9, 2, 0)), np.uint64).tolist()  # as the driver does
    assert packed[:8] == [0, 0, 0, 4, 0, 9, 2, 0] and len(packed) == 11
