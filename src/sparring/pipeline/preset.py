"""Settles what the config leaves open: the scan's precision, and sizes that fit memory.

The run saves the outcome as plain settings, and takes them back when it resumes, on any card.
"""

import copy
import functools
from dataclasses import asdict, replace
from typing import Any

import torch

from sparring.agents.agent import find_weights
from sparring.config.schema import RESUMABLE_MODES, Config
from sparring.config.stages import COLLECTED, LANES, MATCHES, MINIBATCHES
from sparring.core.files import user_path
from sparring.core.source import EnvFactory, Source
from sparring.core.vec_env import SimulatorConfig
from sparring.data.corpus import Corpus
from sparring.data.sources import find_data_sets
from sparring.model.fused.precision import FLOAT32
from sparring.model.layers.triton_scan import PRECISIONS
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import load_policy
from sparring.pipeline import machine
from sparring.runs.resume import run_to_resume
from sparring.runs.run_state import saved_config
from sparring.runs.settings import SCALE_RATE, flattened
from sparring.training.collect.collection import plan_waves
from sparring.training.ppo.config import MOST_MATCHES
from sparring.training.pretrain.trainer import MOST_LANES

# A batch that merely fits may leave too few updates to learn from. The defaults have about these.
FEWEST_ROLLOUTS, FEWEST_UPDATES = 60, 400
SPLITS = (1, 2, 4)  # times the minibatches that the config has


def settled(
    config: Config, game: Source, device: torch.device, ranks: int
) -> tuple[Config, str | None]:
    """The config with nothing left open, and a line on the sizes, if any were."""
    on_gpu, keys = device.type == "cuda", _open_keys(config)
    if not (on_gpu or config.gpu.sized or config.resume):
        return config, None
    folder = run_to_resume(asdict(config), user_path(config.out)) if config.resume else None
    saved = flattened(saved_config(folder)) if folder else {}
    config = copy.deepcopy(config)
    if saved and config.world_model.shared_pass is None:  # a run with no such key shared it
        config.world_model.shared_pass = saved.get("world_model.shared_pass", True)
    if saved and SCALE_RATE not in saved and config.train.rl.scale_rate is None:
        config.train.rl.scale_rate = False  # as before there was such a key
    if saved and config.cpu.precision == "auto" and saved.get("cpu.precision", FLOAT32) == FLOAT32:
        config.cpu.precision = FLOAT32  # which every processor has
    if on_gpu and config.gpu.precision == "auto":
        resumed = str(saved.get("gpu.precision"))
        config.gpu.precision = resumed if resumed in PRECISIONS else "bfloat16"
    sizes: dict[str, Any]
    sizes, line = {key: saved.get(key) for key in keys}, None
    if folder and all(type(size) is int and size > 0 for size in sizes.values()):
        reason = f"as when {folder.name} began"
    else:
        free = machine.memory_bytes(device)
        sizes = _sizes(config, game, device, ranks, int(config.gpu.memory_share * free))
        reason = f"sized to {config.gpu.memory_share:.0%} of {machine.gib(free)} free on {device}"
    for key in keys:
        *path, name = key.split(".")
        setattr(functools.reduce(getattr, path, config), name, sizes[key])
    if keys:
        line = f"{reason}: " + " ".join(f"{key}={sizes[key]}" for key in keys)
    config.gpu.sized = []
    return config, line


def _open_keys(config: Config) -> list[str]:
    """Those of the stages that will run."""
    collecting, pretraining, tuning = config.stages()
    used = {
        COLLECTED: collecting and config.mode != "collect",
        LANES: pretraining,
        MATCHES: tuning,
        MINIBATCHES: tuning,
    }
    wanted = config.gpu.sized if config.mode in RESUMABLE_MODES else []
    return [key for key in used if used[key] and key in wanted]


def _sizes(
    config: Config, game: Source, device: torch.device, ranks: int, room: int
) -> dict[str, int]:
    """`room` is in bytes, for each rank."""
    keys, sizes = _open_keys(config), {}
    if COLLECTED in keys:
        sizes[COLLECTED] = _collected(config, game, device, room)
    if LANES in keys:
        sizes[LANES] = _lanes(config, game, device, ranks, room)
    if MATCHES in keys or MINIBATCHES in keys:
        sizes[MATCHES], sizes[MINIBATCHES] = _tuning(config, game, device, ranks, room)
    return sizes


def _collected(config: Config, game: Source, device: torch.device, room: int) -> int:
    environment = replace(config.environment.resolve(game), generated_maps=1)
    maps, rows = game.maps(environment, config.seed, held_out=False), _rows(config)
    waves = plan_waves(EnvFactory(game, environment, maps), SimulatorConfig(1, config.seed))
    most = waves.copies(min(MOST_MATCHES, game.most_copies), rows, device.type == "cuda")
    needed = functools.partial(machine.collection_bytes, game.spec, waves, device)
    return next((n for n in _halvings(most, 1) if needed(n) <= room), 1)


def _lanes(config: Config, game: Source, device: torch.device, ranks: int, room: int) -> int:
    settings, seats = config.world_model, config.environment.resolve(game).max_ships
    rows, model = _rows(config), settings.model(device.type == "cuda")
    if settings.data or not config.stages().collecting:
        paths = find_data_sets(settings.sources(), user_path(config.out), game.spec.name)
        with Corpus(paths, game) as corpus:
            rows, seats = corpus.rows, corpus.seats
    most = min(MOST_LANES, settings.epochs * rows // (FEWEST_UPDATES * settings.segment))
    needed = functools.partial(machine.pretraining_bytes, game.spec, seats, model, settings.segment)
    return next((n for n in _halvings(most, ranks) if needed(n // ranks) <= room), ranks)


def _tuning(
    config: Config, game: Source, device: torch.device, ranks: int, room: int
) -> tuple[int, int]:
    """The most matches that fit, and for them the fewest minibatches."""
    rl, sizes = config.train.rl.ppo_as_started(), config.tuning_seats(game)
    model, seats, parts = _starting_size(config, game, device), max(sizes), ranks * len(sizes)
    counts, splits = [rl.matches], [rl.minibatches]
    if MATCHES in config.gpu.sized:
        most = min(
            MOST_MATCHES,
            game.most_copies * ranks,
            rl.steps // (FEWEST_ROLLOUTS * rl.segment * seats),
        )
        counts = _halvings(most, parts * rl.minibatches)
    if MINIBATCHES in config.gpu.sized:
        splits = [rl.minibatches * times for times in SPLITS]
    options = [(n, m) for n in counts for m in splits if n >= parts * m or m == rl.minibatches]
    for matches, minibatches in options:
        share = replace(rl, matches=-(-matches // ranks), minibatches=minibatches)
        if machine.ppo_bytes(game.spec, seats, model, share, device) <= room:
            break
    return matches, minibatches


def _rows(config: Config) -> int:
    return config.collect.rows or config.collect.massive.rows


def _starting_size(config: Config, game: Source, device: torch.device) -> ModelConfig:
    rl = config.train.rl
    if rl.from_scratch or (config.stages().pretraining and not rl.start):
        return config.policy_size(device.type == "cuda")
    start, out = rl.start or "most_recent_bc", user_path(config.out)
    return load_policy(find_weights(start, game.spec, out, "train.rl.start"), game.spec).config


def _halvings(most: int, least: int) -> list[int]:
    """`least` times each power of two, from the largest within `most` down to `least` itself."""
    return [least << power for power in reversed(range(max(1, most // least).bit_length()))]
