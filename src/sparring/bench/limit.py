"""The limit of a network's speed: this machine's matrix-product rate, over its operations."""

import timeit
from collections.abc import Callable, Iterator
from typing import TypeAlias

import torch
from torch import nn

from sparring.bench.case import Case, Laps, Series, Workload, sweep
from sparring.bench.hardware import fewer_threads
from sparring.core.spaces import ANY_ROWS, EntitySet
from sparring.model.networks.policy import Policy

SIDE = {"cpu": 1024, "cuda": 8192}  # of square matrices, which are multiplied at the highest rate
# Linear layers, by their weights' names.
ON_EDGES = ("edge_trunk", "edge_bias")
ON_OBSERVATIONS = ("embed.0", "edge_trunk", "layers.0")  # whose inputs need no gradient

Product: TypeAlias = Callable[[], torch.Tensor]


def limit(work: Workload) -> Iterator[Series]:
    def laps(side: int) -> Laps:
        multiply = quickest(products(*torch.rand(2, side, side, device=work.device)))
        yield 0
        while True:
            multiply()
            yield 2 * side**3

    device = work.device
    name = "TF32" if device.type == "cuda" else "float32"
    usual = Case(name, laps, SIDE[device.type], key="matrix_flops")
    cases = sweep(work, device, usual, None, threads=fewer_threads())
    yield Series(None, "limit", "matrix products", "operations/s", device, cases, 3, "side")


def products(left: torch.Tensor, right: torch.Tensor) -> list[Product]:
    """One for each library in torch. On an AMD processor, oneDNN can be twice as fast as MKL."""
    out = torch.empty_like(left)
    ways: list[Product] = [lambda: torch.mm(left, right, out=out)]
    if left.is_cpu and torch.backends.mkldnn.is_available():
        rows, columns = left.to_mkldnn(), right.T.contiguous().to_mkldnn()
        ways.append(lambda: nn.functional.linear(rows, columns))
    return ways


def quickest(ways: list[Product]) -> Product:
    return min(ways, key=lambda way: min(timeit.repeat(way, number=1, repeat=4)))


def operations(policy: Policy, seats: int, acts: int, trains: int, predicted: float) -> float:
    """The multiplies and adds of the linear layers, for one decision of one seat.

    It is chosen `acts` times and trained on `trains` times, in the share `predicted` of which the
    seat's next state is predicted too. Projectiles vary in number, so their head is left out.
    """
    sets = {
        at: seats if part.rows == ANY_ROWS else part.rows
        for at, part in enumerate(policy.spec.parts.values())
        if isinstance(part, EntitySet)
    }
    edges = sum(sets.values()) + (not policy.shared_game)  # one that is alone has an edge to itself
    total = 0.0
    for name, layer in policy.named_modules():
        if isinstance(layer, nn.Linear) and not name.startswith("dynamics.projectile"):
            rows = edges if name.endswith(ON_EDGES) else 1
            if name.startswith("encoder.parts.") and name.endswith(".row"):
                rows = sets[int(name.split(".")[2])]
            training = trains * (2 if name in ON_OBSERVATIONS else 3)
            products = training * predicted if name.startswith("dynamics.") else training + acts
            total += 2 * layer.weight.numel() * rows * products
    return total
