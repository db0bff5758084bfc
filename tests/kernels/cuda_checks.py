"""What test_cuda.py runs. The CUDA simulator and the PTX compiler each need a process."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

from sparring.games.interface import DEMONSTRATOR, EXTERNAL, Batch
from sparring.games.registry import load_game
from sparring.games.towerfall.match import STEP
from sparring.games.towerfall.observation import OBSERVE
from sparring.games.towerfall.surroundings import DESCRIBE_PLAYERS, DESCRIBE_SHOTS
from sparring.games.towerfall.ticker import TICK, Ticker
from sparring.kernels import cubin
from sparring.kernels.launch import CPU, Backend, map_tensors
from sparring.kernels.parameters import words

GAME = load_game("towerfall")
ENVIRONMENT = replace(GAME.default_environment(), max_ships=4, match_seconds=3, generated_maps=4)
WITH_CUDA_STRIDES = Backend(CPU.device, cuda=True)


def play(backend, steps=45):
    """Every kind of driver, through a restart. Returns all the tensors that a step writes."""
    maps = GAME.maps(ENVIRONMENT, seed=1, held_out=False)
    simulator = GAME.simulator(ENVIRONMENT, maps, Batch(70, seed=5, backend=backend))
    drivers = torch.tensor([EXTERNAL, DEMONSTRATOR, *range(len(GAME.spec.scripted))])
    simulator.drivers.copy_(drivers[torch.arange(70 * 4).view(70, 4) % len(drivers)])
    simulator.skills.fill_(0.5)
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        # Out of range on purpose: no action may become an index unchecked.
        simulator.step(torch.randint(-1, 26, simulator.outcome.actions.shape, generator=generator))
    tensors = []
    map_tensors(simulator.table, lambda tensor: tensors.append(tensor.cpu().contiguous()))
    return tensors


def compile_ptx():
    maps = GAME.maps(ENVIRONMENT, seed=1, held_out=False)
    with mock.patch.object(STEP, "bind"):
        simulator = GAME.simulator(ENVIRONMENT, maps, Batch(8, 0, backend=WITH_CUDA_STRIDES))
    with mock.patch.object(TICK, "bind"):
        ticker = Ticker(maps, 8, 4, 16, WITH_CUDA_STRIDES)
    tables = maps.tables(CPU.device)
    players, actions = simulator.snapshot.players.contiguous(), simulator.outcome.actions
    kernels = {
        "step": (STEP, simulator.arguments),
        "observe": (OBSERVE, (simulator.snapshot, tables, simulator.observation)),
        "tick": (TICK, (ticker.world, tables, ticker.timing)),
        "players": (DESCRIBE_PLAYERS, (players, simulator.snapshot.map_ids, tables, players)),
        "shots": (DESCRIBE_SHOTS, (players, actions.contiguous(), players)),
    }
    for name, (kernel, arguments) in kernels.items():
        ptx = cubin.compile_ptx(kernel.cuda_loop(), (8, arguments), (9, 0))
        assert ptx.partition(".entry")[2].partition(")")[0].count(".param") == len(
            words((8, arguments))
        )
        yield name, ptx


if __name__ == "__main__":
    task, folder = sys.argv[1], Path(sys.argv[2])
    if task == "simulate":
        torch.save(play(WITH_CUDA_STRIDES), folder / "simulated.pt")
    else:
        for name, ptx in compile_ptx():
            (folder / f"{name}.ptx").write_text(ptx)
