"""The seam between any game and all that trains or judges a bot.

A stage takes a VecEnv. Whatever else it wants is a capability, which it asks for by `isinstance`.

Shapes: M copies of a game, S seats, H action heads, R reward terms.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from sparring.core.devices import CPU, Backend
from sparring.core.spaces import EnvSpec, Observation

# A seat's driver is an index into `EnvSpec.scripted`, or one of these.
EXTERNAL = -1  # plays the actions given to `step`
DEMONSTRATOR = -2  # the expert, held to the action heads, with action noise set by its skill
HOSTED = -4  # a bot of the live server's own
EXPERT = "expert"  # the scripted player that demonstrates, in a game that has one


@dataclass(frozen=True)
class SimulatorConfig:
    """Which copies of a game are played, and how."""

    matches: int
    seed: int
    first_match: int = 0  # match `first_match + m` is the same in a batch of any size
    observe: bool = True  # scripted players need no observations
    stagger: bool = False  # cut each first match short at random, so that endings spread out
    backend: Backend = CPU


class Step(NamedTuple):
    """A seat that leaves early is `terminated`, with no head unmasked, until its copy restarts."""

    observation: Observation  # of the next episode, where a copy restarted
    rewards: Tensor  # (M, S)
    terminated: Tensor  # (M, S) bool: the episode is over for this seat
    truncated: Tensor  # (M, S) bool: a time limit stopped it, which is no part of the game
    restarted: Tensor  # (M,) bool: it was over for every seat, and another has begun
    last_observation: Observation  # where a seat was truncated


class VecEnv(Protocol):
    """Copies of a game that step together, and restart themselves."""

    spec: EnvSpec
    latest: Step  # what `reset` and `step` return: the same tensors, which each call overwrites

    def reset(self) -> Observation:
        """Begin every copy's first episode."""

    def step(self, actions_MSH: Tensor | None) -> Step:
        """None will do if no seat is EXTERNAL."""

    def close(self) -> None: ...


@runtime_checkable
class Driven(Protocol):
    """It plays some seats itself."""

    drivers: Tensor  # (M, S) int32; EXTERNAL at first


@runtime_checkable
class Scripted(Driven, Protocol):
    """It plays the seats of `EnvSpec.scripted`, and demonstrates."""

    skills: Tensor  # (M, S), 0 to 1, of DEMONSTRATOR seats
    actions: Tensor  # (M, S, H), as EXTERNAL and DEMONSTRATOR seats last played
    expert_actions: Tensor  # (M, S, H), of DEMONSTRATOR seats


@runtime_checkable
class Scored(Protocol):
    """It says who is ahead. Where a copy restarted, these are of the match that ended."""

    results: Tensor  # (M, S) int32: 1 ahead, 0 level, -1 behind
    kills: Tensor  # (M, S) int32, in the match so far


@runtime_checkable
class Shaped(Protocol):
    terms: Tensor  # (M, S, R): how much of each of `EnvSpec.reward_terms` the last step had


@runtime_checkable
class Restorable(Protocol):
    def tensors(self) -> list[Tensor]:
        """All that steps change. Copied into an environment made alike, it plays on the same."""


@runtime_checkable
class Capturable(Protocol):
    """Its step never waits for the host, so a CUDA graph can hold it."""

    decisions: int  # from one truncation of a copy to the next, at least


@runtime_checkable
class Interrupted(Protocol):
    """Not all of its episodes are whole: a game's process may die, for one."""

    cut: Tensor  # (M,) bool: the copy restarted, and what ended is to count as no episode


@runtime_checkable
class Branching(Protocol):
    """It is only good for a short way from a real state, so each segment begins at a new one."""

    def branch(self) -> tuple[Tensor, ...]:
        """Overwrites `latest`. Returns the recurrent state that the policy would have there."""


@runtime_checkable
class Drawn(Protocol):
    def frame(self) -> Any:
        """The first copy as it is now, in RGB by row and column, or None if it was not asked to."""


@runtime_checkable
class Lossy(Protocol):
    def lost_projectiles(self) -> int:
        """How many projectiles found no free slot, since the start."""


def lost_projectiles(env: VecEnv) -> int:
    return env.lost_projectiles() if isinstance(env, Lossy) else 0


def ended_whole(env: VecEnv) -> Tensor:
    """M: the copies whose last step ended an episode that counts."""
    restarted_M = env.latest.restarted
    return restarted_M & ~env.cut if isinstance(env, Interrupted) else restarted_M


def drive(env: VecEnv, seats_MS: Tensor, driver: int) -> None:
    """Hand these seats to a scripted player, or leave them EXTERNAL."""
    if driver != EXTERNAL:
        assert isinstance(env, Driven), "a spec with scripted players needs a Driven VecEnv"
        env.drivers.masked_fill_(seats_MS, driver)
