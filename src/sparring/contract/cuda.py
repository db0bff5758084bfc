"""The checks of a game's kernels as a GPU would run them. Only `gpu` needs one."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numba
from safetensors.torch import load_file, save_file
from torch import Tensor

from sparring.contract.trial import SEED, Skipped, Trial, require, require_equal, visible
from sparring.core.devices import CPU, Backend
from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.interface import Snapshot
from sparring.games.registry import load_game
from sparring.kernels import cubin
from sparring.kernels.launch import Kernel, Launches, dry_run
from sparring.kernels.parameters import kinds, words
from sparring.kernels.sources import reached

SIMULATED = Backend(CPU.device, cuda=True)
MATCHES = 70  # more than a block of threads, and not a whole number of them
CAPABILITY = (9, 0)
WIDE = r"\.f64"
FORBIDDEN = {
    WIDE: "computes in 64-bit floats: pass every number that meets a float through f32",
    # The assembler may fuse a multiply that has no `.rn`.
    r"fma\.|mul\.f(32|64)|\.approx": (
        "would round unlike a CPU: use Sparring's mathematics, not math's"
    ),
    r"malloc|NRT_": "allocates memory",
}


def has_cuda_compiler() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None


def _need_compiler() -> None:
    if not has_cuda_compiler():
        raise Skipped("it needs Sparring's `gpu` extra, but no GPU")


def play_hostile(trial: Trial, backend: Backend, decisions: int = 30) -> dict[str, Tensor]:
    """All that steps write. No action may become an index unchecked, so some are out of range."""
    simulator = trial.play(SimulatorConfig(MATCHES, SEED, backend=backend), True, decisions)
    state = {f"tensors()[{index}]": each for index, each in enumerate(simulator.tensors())}
    tensors = visible(simulator) | state
    return {name: each.cpu().contiguous().clone() for name, each in tensors.items()}


def play_checked(trial: Trial) -> dict[str, Tensor]:
    """`play_hostile` with bounds checks and, if it is installed, under the CUDA simulator.

    numba reads both settings as it is imported, so this takes a process.
    """
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_ENABLE_CUDASIM": str(int(has_cuda_compiler()))}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "played.safetensors"
        job = [trial.spec.name, json.dumps(asdict(trial.environment)), str(path)]
        command = [sys.executable, "-P", "-m", __name__, *job]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        cause = done.stderr.strip().rpartition("\n")[2]
        require(done.returncode == 0, cause or f"the game crashed, with status {done.returncode}")
        return {name: tensor.clone() for name, tensor in load_file(path).items()}


def require_as_on_cpu(trial: Trial, played: dict[str, Tensor]) -> None:
    _need_compiler()
    require_equal(play_hostile(trial, CPU), played, "with CUDA's strides")


def gpu(trial: Trial, backend: Backend) -> None:
    if not backend.cuda:
        raise Skipped("it needs a GPU")
    on_cpu, on_gpu = (play_hostile(trial, each, 190) for each in (CPU, backend))
    require_equal(on_cpu, on_gpu, f"on {backend.device}")


def find_kernels(trial: Trial, traces: Path | None) -> Launches:
    """Each kernel that the game binds, once for each kind of arguments. None of them runs."""
    with dry_run() as launches:
        simulator = trial.start(SimulatorConfig(8, SEED, backend=SIMULATED))
        simulator.step()
        snapshot = Snapshot(*(part.contiguous() for part in simulator.snapshot))
        trial.game.observe(snapshot, trial.maps)
        if trial.spec.has_transitions:
            transitions = trial.game.transitions(trial.maps, CPU.device)
            transitions.player_features(snapshot.players, snapshot.map_ids)
            transitions.flights(snapshot, simulator.outcome.actions.contiguous())
        if traces:
            trial.game.replay(traces, SIMULATED)
    return list({(kernel, kinds(given)): (kernel, given) for kernel, given in launches}.values())


def compile_kernels(trial: Trial, traces: Path | None = None) -> dict[str, str]:
    """Each kernel's checked PTX, by its rule's name. A replay's kernels need `traces`."""
    _need_compiler()
    compiled = {}
    for kernel, arguments in find_kernels(trial, traces):
        name = kernel.rule.__name__
        compiled[name] = ptx = cubin.compile_ptx(kernel.cuda_loop(), arguments, CAPABILITY)
        parameters = ptx.partition(".entry")[2].partition(")")[0].count(".param")
        require(parameters == len(words(arguments)), f"the driver cannot pass {name}'s arguments")
        for pattern, breach in FORBIDDEN.items():
            if re.search(pattern, ptx) and not (pattern == WIDE and trial.game.float64):
                raise SparringError(f"the kernel {name} {breach}{_widenings(kernel)}")
    return compiled


def _widenings(kernel: Kernel) -> str:
    """The first lines in which arithmetic takes a float32 to 64 bits."""
    places: dict[str, None] = {}
    for rule in reached(kernel.rule):
        on_cuda = vars(rule).get("_CUDATypingContext__dispatcher")  # numba-cuda's copy of it
        for result in on_cuda.overloads.values() if on_cuda else ():
            notes = result.type_annotation
            for step, signature in notes.calltypes.items():
                wide = signature is not None and signature.return_type == numba.float64
                inputs = [notes.typemap[each.name] for each in step.list_vars()]
                if wide and numba.float32 in inputs:
                    places[f"{rule.__name__} ({step.loc.filename}, line {step.loc.line})"] = None
    return f"; see {', '.join(list(places)[:3])}" if places else ""


def _main(name: str, environment: str, path: str) -> None:
    trial = Trial(load_game(name), EnvironmentConfig(**json.loads(environment)))
    try:
        save_file(play_hostile(trial, SIMULATED if has_cuda_compiler() else CPU), path)
    except SparringError as error:
        sys.exit(str(error))
    except IndexError:
        sys.exit("a rule indexes outside an array: count its features, and clamp its indices")


if __name__ == "__main__":
    _main(*sys.argv[1:])
