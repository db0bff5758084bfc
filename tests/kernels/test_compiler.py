import torch

from sparring.core.devices import CPU
from sparring.kernels.instructions import lowest_bit, prefetch
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import rule

on_cuda = rule(lowest_bit.py_func)


@rule
def pick(pair, place):
    return pair[place]


@rule
def as_in_a_plugin(m, rows, bits):
    row = rows[m]
    prefetch(row)
    row[m - 2] = pick((0.5, row.shape[0]), 1)
    row[0], row[1] = lowest_bit(bits[m]), on_cuda(bits[m])
    print(m, row[-1])


KERNEL = Kernel(as_in_a_plugin)


def test_a_users_rule_may_count_from_the_end_and_print_whether_shapes_are_fixed_or_not(capsys):
    for kernel in (KERNEL, KERNEL.fitted_to(torch.zeros(9, 4))):
        rows = torch.zeros(2, 4)
        kernel.bind(CPU, 2, rows, torch.tensor([0b1011, 3 << 45]))()
        assert rows.tolist() == [[0, 0, 4, 0], [45, 45, 0, 4]]
        assert capsys.readouterr().out == "0 0.0\n1 4.0\n"


def test_each_fit_is_one_kernel_with_a_name_of_its_own():
    fits = [KERNEL.fitted_to(torch.zeros(shape)) for shape in ((1, 4), (2, 4), (2, 5))]
    assert fits[0] is fits[1] and len({KERNEL.name, fits[0].name, fits[2].name}) == 3
