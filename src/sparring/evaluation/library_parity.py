"""Plays a C library in the simulator, and holds its choices to those of the bot it was made from.

Shapes: S seats, H action heads, L logits.
"""

import statistics
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sparring.core.devices import CPU
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvFactory
from sparring.core.spaces import Continuous
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.interface import RUNNING, Game
from sparring.kernels.launch import Kernel
from sparring.model.distribution import ActionDistribution, Heads
from sparring.model.export.c.binding import Bot, Library, Match, state_of
from sparring.model.export.c.examples import Decision, Sample
from sparring.model.export.c.source import draw_match
from sparring.model.networks.policy import Actor

DECISIONS, MATCH_DECISIONS = 2000, 250
ROUNDING = 1e-3  # of a logit or a control, as a share of its size or of 1
TIE = 1e-4  # a draw, or a logit, that is so near to another choice's may round to it
DRAW = Kernel(draw_match)


@dataclass
class LibraryParity:
    decisions: int = 0
    ties: int = 0  # decisions in which rounding tipped a choice. All the others were the same.
    difference: float = 0  # the largest, in a logit
    microseconds: float = 0  # of a decision, at the median
    samples: list[Sample] = field(default_factory=list)  # each match, up to its first tie


def compare_library(
    actor: Actor, library: Library, envs: EnvFactory, seed: int, decisions: int = DECISIONS
) -> Stage[LibraryParity]:
    """It plays every seat, and in the next match only the last. Both have the same draws."""
    parity = LibraryParity()
    while parity.decisions < decisions:
        length = min(MATCH_DECISIONS, decisions - parity.decisions)
        _play(actor, library, envs, SimulatorConfig(1, seed, len(parity.samples)), length, parity)
        yield Progress(parity.decisions, decisions)
    seconds = []
    for match, played in parity.samples:
        bot = Bot(library, match)
        seconds += [bot.timed(each.state) for each in played]
    parity.microseconds = 1e6 * statistics.median(seconds)
    return parity


@torch.no_grad()
def _play(
    actor: Actor,
    library: Library,
    envs: EnvFactory,
    config: SimulatorConfig,
    length: int,
    parity: LibraryParity,
) -> None:
    assert isinstance(envs.source, Game)
    simulator = envs.source.simulator(envs.environment, envs.maps, config)
    embedding, heads, number = library.interface.embedding, actor.spec.heads, config.first_match
    seats = [envs.seats - 1] if number % 2 else list(range(envs.seats))
    layout = embedding.host_map(envs.maps, int(simulator.snapshot.map_ids[0]))
    bot = Bot(library, match := Match(number, envs.seats, seats, layout))
    parity.samples.append(sample := Sample(match, []))
    memory, seen = actor.initial_state(1, envs.seats), simulator.observation.named()
    clock, draws_1SH = torch.tensor([match.seed, 0]), torch.zeros(1, envs.seats, len(heads))
    draw = DRAW.bind(CPU, 1, clock, draws_1SH)
    for step in range(length):
        controls = bot.decide(state := state_of(embedding, simulator.snapshot))
        found, found_L = torch.tensor(controls.tolist()).float(), torch.from_numpy(bot.logits())

        clock[1] = step
        draw()
        logits_SL = actor.assess(seen, torch.tensor([step == 0]), memory)[0][0]
        _hold(found_L, logits_SL[seats], "a logit", parity)
        parity.difference = max(parity.difference, float((found_L - logits_SL[seats]).abs().max()))
        chosen_SH = _chosen(actor, logits_SL, draws_1SH[0])
        expected = [chosen_SH[seats], simulator.observation.masks[0, seats].any(1, keepdim=True)]
        if tied := not _near(found[:, : len(heads)], expected[0], heads):
            _hold_tie(actor, found[:, : len(heads)], found_L, draws_1SH[0, seats], parity)
        chosen_SH[seats] = found[:, : len(heads)]
        simulator.step(chosen_SH[None])
        if embedding.controller:
            expected.insert(1, embedding.controller.simulated(simulator)[0, seats])
        _hold(found[:, len(heads) :], torch.cat(expected[1:], dim=1).float(), "a control", parity)

        parity.decisions, parity.ties = parity.decisions + 1, parity.ties + tied
        if not tied and len(sample.decisions) == step:
            sample.decisions.append(Decision(state, torch.cat(expected, dim=1).tolist()))
        if simulator.outcome.ended[0] != RUNNING:
            break


def _chosen(actor: Actor, logits_SL: Tensor, draws_SH: Tensor) -> Tensor:
    """As floats, and within a continuous head's bounds."""
    distribution = ActionDistribution(logits_SL, actor.spec.heads)
    chosen_SH = distribution.quantile(draws_SH.t()) if actor.sample else distribution.likeliest()
    chosen_SH = chosen_SH.float().clone()
    for at, head in enumerate(actor.spec.heads):
        if isinstance(head, Continuous):
            chosen_SH[:, at].clamp_(head.low, head.high)
    return chosen_SH


def _near(found_SH: Tensor, right_SH: Tensor, heads: Heads) -> bool:
    whole_H = torch.tensor([not isinstance(head, Continuous) for head in heads])
    allowed_SH = (ROUNDING * right_SH.abs().clamp(min=1)).masked_fill(whole_H, 0)
    return bool(((found_SH - right_SH).abs() <= allowed_SH).all())


def _hold(found: Tensor, right: Tensor, what: str, parity: LibraryParity) -> None:
    if not ((found - right).abs() <= ROUNDING * right.abs().clamp(min=1)).all():
        raise SparringError(
            f"the C library was not written: at decision {parity.decisions}, {what} is "
            f"{float((found - right).abs().max()):.2g} from Sparring's"
        )


def _hold_tie(
    actor: Actor, found_SH: Tensor, logits_SL: Tensor, draws_SH: Tensor, parity: LibraryParity
) -> None:
    """Its choices must be those of its own logits, with a draw that is all but the same."""
    ends = [
        _chosen(actor, logits_SL, (draws_SH + shift).clamp(0, 1 - TIE)) for shift in (-TIE, TIE)
    ]
    _hold(found_SH, found_SH.clamp(*ends), "a choice", parity)
