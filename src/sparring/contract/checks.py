"""The checks that run on the CPU. Each raises SparringError, saying what the game broke.

Shapes: M matches, S seats, H action heads, Q projectiles in flight.
"""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sparring.contract.trial import (
    MOST_MATCHES,
    SEED,
    THREADS,
    Skipped,
    Trial,
    require,
    require_equal,
    require_finite,
    visible,
)
from sparring.core.devices import CPU
from sparring.core.vec_env import DEMONSTRATOR, EXPERT, EXTERNAL, SimulatorConfig, Step
from sparring.games.interface import (
    EDGE_PRESENT,
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    Outcome,
    Simulator,
    Snapshot,
)
from sparring.games.transitions import Forecast
from sparring.model.distribution import effective

FEW = SimulatorConfig(16, SEED)
# Python's own allocations differ by hundreds of bytes between equal calls. A byte for each of these
# matches stands well clear of that.
MANY = SimulatorConfig(8192, SEED)


def shapes(trial: Trial) -> None:
    """tensors, teams, maps and the expert's actions fit the spec"""
    game, spec, seats, count = trial.game, trial.spec, trial.seats, FEW.matches
    simulator = game.simulator(trial.environment, trial.maps, FEW)
    slots = simulator.snapshot.projectiles.shape[1]
    seen = GameObservation.zeros(spec, count, seats, CPU.device)
    expected = (
        CPU.zeros(count, seats, len(spec.player_fields)),
        CPU.zeros(count, slots, len(spec.projectile_fields)),
        CPU.zeros(count, seats, len(spec.private_fields)),
        CPU.zeros(count, dtype=torch.int32),
        *seen,
        *seen,
        *Outcome.zeros(spec, count, seats, CPU),
    )
    for (name, tensor), like in zip(visible(simulator).items(), expected, strict=True):
        _require_shape(name, tensor, *like.shape)
        require(tensor.dtype == like.dtype, f"{name} is {tensor.dtype}, not {like.dtype}")
    require((simulator.drivers == EXTERNAL).all(), "the drivers are not EXTERNAL at first")
    teams, documents = game.teams(seats), trial.maps.documents()
    numbered = len(teams) == seats and set(teams) == set(range(max(teams) + 1))
    require(numbered, f"the teams of {seats} seats are {teams}: number them from 0")
    require(game.read_maps(documents, "").documents() == documents, "maps change when read back")
    if EXPERT not in spec.scripted:
        return
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.fill_(0.5)
    for _ in range(100):
        simulator.step()
        both_MSH = torch.cat((simulator.outcome.actions, simulator.outcome.expert_actions))
        known = ((both_MSH >= trial.lows_H) & (both_MSH <= trial.highs_H)).all()
        require(known, "a demonstrator's action is out of its head's range")


def determinism(trial: Trial) -> None:
    """a match is the same for any number of threads and in any batch"""
    config, part = SimulatorConfig(MOST_MATCHES, SEED), SimulatorConfig(5, SEED, first_match=300)
    with _threads(1):
        whole = visible(trial.play(config))
    rows = {name: tensor[300:305] for name, tensor in whole.items()}
    require_equal(visible(trial.play(part)), rows, "in a smaller batch")
    with _threads(THREADS):
        require_equal(visible(trial.play(config)), whole, f"on {THREADS} threads")
    blind = visible(trial.play(replace(part, observe=False)))
    state = {name: tensor for name, tensor in blind.items() if name.startswith("snapshot")}
    require_equal(state, rows, "when nobody observes")
    other = visible(trial.play(replace(part, seed=SEED + 1)))
    require(any(not other[name].equal(rows[name]) for name in rows), "the seed has no effect")


def restarts(trial: Trial) -> None:
    """a match ends by its time limit, keeps its last observation and score, and starts anew"""
    _compare_with_longer(trial)
    simulator, teams_S = trial.start_long(FEW), trial.teams_S
    outcome, ages_M = simulator.outcome, torch.zeros(FEW.matches)
    allied_SS = teams_S[:, None] == teams_S
    for step in range(simulator.decisions + 10):
        simulator.last_observation.tokens.fill_(torch.nan)
        simulator.step(trial.actions(step, FEW))
        ages_M += 1
        due_M = torch.where(ages_M == simulator.decisions, TIME_LIMIT, RUNNING)
        timely = ((outcome.ended == due_M) | (outcome.ended == FINISHED)).all()
        require(timely, "outcome.ended does not keep to the time limit")
        ended_M = outcome.ended != RUNNING
        current = outcome.players[~ended_M].equal(simulator.snapshot.players[~ended_M])
        require(current, "outcome.players is not the state after the step")
        require((outcome.kills >= 0).all(), "a seat has fewer than no kills or points")
        if ended_M.any():
            kept = not simulator.last_observation.tokens[ended_M].isnan().any()
            require(kept, "a match that ended left no last observation")
            ours_MS1, theirs_M1S = outcome.results[ended_M, :, None], outcome.results[ended_M, None]
            agree = torch.where(allied_SS, ours_MS1 == theirs_M1S, ours_MS1 + theirs_M1S <= 0)
            require(agree.all(), "outcome.results differs within a team, or has two teams win")
            ages_M[ended_M] = 0


def _compare_with_longer(trial: Trial) -> None:
    """A time limit is no part of the game, so it changes nothing before it falls."""
    short, staggered = trial.start(FEW), trial.start(replace(FEW, stagger=True))
    longer = trial.start(FEW, 2 * short.decisions)
    whole_M, early = torch.ones(FEW.matches, dtype=torch.bool), False
    for step in range(short.decisions):
        early |= bool((staggered.outcome.ended == TIME_LIMIT).any())
        for simulator in (short, longer, staggered):
            simulator.step(trial.actions(step, FEW))
        whole_M &= longer.outcome.ended == RUNNING
    if not whole_M.any():  # the game ends every match itself
        return
    require((short.outcome.ended[whole_M] == TIME_LIMIT).all(), "a match outlasts its time limit")
    stopped, going = (
        {name: tensor[whole_M] for name, tensor in visible(each).items()}
        for each in (short, longer)
    )
    going |= {f"last_{name}": tensor for name, tensor in going.items()}
    kept = {
        name: tensor
        for name, tensor in stopped.items()
        if name.startswith(("last_observation", "outcome")) and name != "outcome.ended"
    }
    require_equal(kept, going, "at the time limit, from what a longer match has then")
    anew = not stopped["snapshot.players"].equal(going["snapshot.players"])
    require(anew, "a match does not start anew after its time limit")
    require(early, "SimulatorConfig.stagger cuts no match short")


def masks(trial: Trial) -> None:
    """a masked head changes no reward, result or ending, and nothing that the players all see"""
    plain, changed = trial.start_long(FEW), trial.start_long(FEW)
    # A seat's private features may echo its choice, and raw state that nobody sees may follow it.
    names = [f"observation.{name}" for name in ("tokens", "edges", "masks")]
    names += [f"outcome.{name}" for name in ("rewards", "terms", "ended", "results", "kills")]
    ours, theirs = {name: visible(changed)[name] for name in names}, visible(plain)
    rivals_SS = trial.teams_S[:, None] != trial.teams_S
    for step in range(plain.decisions):
        actions_MSH = trial.actions(step, FEW)
        counted_MSH = effective(trial.spec.heads, plain.observation.masks, actions_MSH)
        # With no rival in play, a mask may also hide a choice that has nothing to aim at.
        in_play_MS = plain.observation.masks.any(dim=2)
        opposed_MS = (in_play_MS[:, None] & rivals_SS).any(dim=2)
        counted_MSH |= (in_play_MS & ~opposed_MS & rivals_SS.any())[..., None]
        plain.step(actions_MSH)
        other_MSH = ((actions_MSH + 1) % trial.sizes_H).to(actions_MSH.dtype)
        changed.step(actions_MSH.where(counted_MSH, other_MSH))
        require_equal(ours, theirs, "with the value of a head that is masked")


def observations(trial: Trial) -> None:
    """they are finite, follow from the snapshot alone, and keep private state private"""
    simulator = trial.start_long(FEW)
    seen, snapshot, tensors = simulator.observation, simulator.snapshot, visible(simulator)
    for step in range(simulator.decisions + 10):
        require_finite(tensors.items())
        if step % 10 == 0:
            present_MSJ = seen.edges[..., EDGE_PRESENT]
            require(((present_MSJ == 0) | (present_MSJ == 1)).all(), "`present` is not 0 or 1")
            rebuilt = trial.game.observe(_copy(snapshot), trial.maps)
            require_equal(rebuilt._asdict(), seen._asdict(), "when rebuilt from the snapshot")
            swapped = _copy(snapshot)._replace(private=snapshot.private.roll(1, dims=0))
            tokens, edges, *_ = trial.game.observe(swapped, trial.maps)
            require_equal({"tokens": tokens, "edges": edges}, seen._asdict(), "with private state")
        simulator.step(trial.actions(step, FEW))


def allocation(trial: Trial) -> None:
    """a step makes no tensor, and allocates nothing that grows with the batch"""
    peaks = []
    with _threads(1):
        for config in (FEW, MANY):
            simulator, actions_MSH = trial.start(config), trial.actions(0, config)
            with _NoNewTensors():
                simulator.step(actions_MSH)
            peaks.append(min(_peak_bytes(simulator) for _ in range(3)))
    grown = peaks[1] - peaks[0]
    require(grown < MANY.matches, f"a step allocates {grown:,} bytes more in a larger batch")


def restoring(trial: Trial) -> None:
    """a copy of `Simulator.tensors()` plays on exactly as the original does"""
    original, copy = trial.play(FEW), trial.start(FEW)
    copy.drivers.fill_(EXTERNAL)
    copy.skills.fill_(1)
    for ours, theirs in zip(copy.tensors(), original.tensors(), strict=True):
        ours.copy_(theirs)
    for step in range(original.decisions):
        require_equal(visible(copy), visible(original), "in a restored simulator")
        for simulator in (original, copy):
            simulator.step(trial.actions(step, FEW))


def vec_env(trial: Trial) -> None:
    """its VecEnv flags each ending, and after any steps is reset or restored exactly"""
    env, copy, fresh = (trial.env(FEW) for _ in range(3))
    first, ended_M = _stepped(fresh.latest), env.simulator.outcome.ended
    for step in range(env.decisions + 10):
        latest = env.step(trial.actions(step, FEW))
        for flags_MS, cause in ((latest.terminated, FINISHED), (latest.truncated, TIME_LIMIT)):
            flagged = (flags_MS == (ended_M == cause)[:, None]).all()
            require(flagged, "terminated or truncated does not follow outcome.ended")
        require(latest.restarted.equal(ended_M != RUNNING), "restarted does not follow an ending")
        require_equal(latest.observation, env.simulator.observation.named(), "from the simulator's")
    for ours, theirs in zip(copy.tensors(), env.tensors(), strict=True):
        ours.copy_(theirs)
    ours_after, theirs_after = (_stepped(each.step(trial.actions(0, FEW))) for each in (copy, env))
    require_equal(ours_after, theirs_after, "in a restored VecEnv")
    env.reset()
    require_equal(_stepped(env.latest), first, "after a reset")
    for step in range(env.decisions + 1):
        again, anew = (_stepped(each.step(trial.actions(step, FEW))) for each in (env, fresh))
        require_equal(again, anew, "in the steps after a reset")


def _stepped(step: Step) -> dict[str, Tensor]:
    last = {f"last {name}": part for name, part in step.last_observation.items()}
    flat = {name: part for name, part in step._asdict().items() if isinstance(part, Tensor)}
    return step.observation | last | flat


def transitions(trial: Trial) -> None:
    """the world model's inputs, targets and next states are finite, and fit the spec"""
    if not trial.spec.has_transitions:
        raise Skipped("the game has none")
    simulator, befores, afters, played = trial.start_long(FEW), [], [], []
    for step in range(simulator.decisions + 10):
        before = _copy(simulator.snapshot)
        simulator.step(actions_MSH := trial.actions(step, FEW))
        if step % 5 == 0 or simulator.outcome.ended.any():
            befores.append(before)
            afters.append(_copy(simulator.snapshot))
            played.append(actions_MSH)
    old, new = (Snapshot(*map(torch.cat, zip(*each, strict=True))) for each in (befores, afters))
    spec, model = trial.spec, trial.game.transitions(trial.maps, CPU.device)
    actions_NSH = torch.cat(played)
    players = model.player_changes(old.players, new.players, old.map_ids)
    flights = model.flights(old, actions_NSH)
    flown = model.flight_changes(flights, old, new)
    each_NS, each_Q = actions_NSH.shape[:2], flights.rows.shape
    for name, tensor, leading in (
        ("player_features", model.player_features(old.players, old.map_ids), each_NS),
        ("player_motion", players.motion, each_NS),
        ("player_events", players.events, each_NS),
        ("player_fields", model.coast(old.players), each_NS),
        ("projectile_features", flights.features, each_Q),
        ("projectile_motion", flown.motion, each_Q),
        ("projectile_events", flown.events, each_Q),
    ):
        _require_shape(name, tensor, *leading, len(getattr(spec, name)))
        require_finite([(name, tensor)])
    _require_shape("respawned", model.respawned(old.players, new.players), *each_NS)
    ours, theirs = (Forecast(each.motion, each.events > 0) for each in (players, flown))
    following = model.apply(old, actions_NSH, ours, flights, theirs, torch.Generator())
    for name, tensor, like in zip(Snapshot._fields, following, old, strict=True):
        _require_shape(f"the predicted snapshot.{name}", tensor, *like.shape)
    seen = trial.game.observe(_copy(following), trial.maps)
    for part in (following, seen):
        require_finite((f"the predicted {name}", each) for name, each in part._asdict().items())


CHECKS: tuple[Callable[[Trial], None], ...] = (
    *(shapes, determinism, restarts, masks),
    *(observations, allocation, restoring, vec_env, transitions),
)


def _copy(snapshot: Snapshot) -> Snapshot:
    return Snapshot(*(part.clone(memory_format=torch.contiguous_format) for part in snapshot))


def _require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    require(tensor.shape == shape, f"{name} has the shape {tuple(tensor.shape)}, not {shape}")


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _peak_bytes(simulator: Simulator) -> int:
    """Of Python's and numpy's memory. Torch's is not traced."""
    tracemalloc.start()
    try:
        simulator.step()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class _NoNewTensors(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.numel():
            given = (each for each in (*args, *(kwargs or {}).values()) if isinstance(each, Tensor))
            known = {each.untyped_storage().data_ptr() for each in given}
            in_place = result.untyped_storage().data_ptr() in known
            require(in_place, f"a step makes a new tensor, with {function.__name__}")
        return result
