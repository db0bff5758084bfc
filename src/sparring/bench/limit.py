"""The limit of a network's speed: this machine's matrix-product rate, over its operations."""

import timeit
from collections.abc import Callable, Iterator
from typing import TypeAlias

import torch
from torch import nn

from sparring.bench.case import Case, Laps, Series, sweep
from sparring.bench.hardware import fewer_threads
from sparring.games.interface import GameSpec
from sparring.model.networks.policy import Policy
from sparring.pipeline.context import Context

SIDE = {"cpu": 1024, "cuda": 8192}  # of square matrices, which are multiplied at the highest rate
# Linear layers, by their weights' names.
ON_EDGES = ("edge_trunk", "edge_bias")
ON_OBSERVATIONS = ("embed.0", "edge_trunk", "layers.0")  # whose inputs need no gradient

Product: TypeAlias = Callable[[], torch.Tensor]


def limit(context: Context) -> Iterator[Series]:
    def laps(side: int) -> Laps:
        multiply = quickest(products(*torch.rand(2, side, side, device=context.device)))
        yield 0
        while True:
            multiply()
            yield 2 * side**3

    device = context.device
    name = "TF32" if device.type == "cuda" else "float32"
    usual = Case(name, laps, SIDE[device.type], torch.get_num_threads(), key="matrix_flops")
    cases = sweep(context, device, usual, None, threads=fewer_threads())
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
    assert isinstance(policy.spec, GameSpec)
    total = 0.0
    for name, layer in policy.named_modules():
        if isinstance(layer, nn.Linear) and not name.startswith("dynamics.projectile"):
            rows = seats + policy.spec.seen_projectiles if name.endswith(ON_EDGES) else 1
            training = trains * (2 if name in ON_OBSERVATIONS else 3)
            products = training * predicted if name.startswith("dynamics.") else training + acts
            total += 2 * layer.weight.numel() * rows * products
    return total
