"""A game's sizes and names, and the tensors that its kernels write.

Shapes: M matches, S seats, A projectile slots, K projectiles that a seat sees, H action heads,
R reward terms, F features of whichever kind.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.core.spaces import (
    ANY_ROWS,
    PRESENT,
    EntitySet,
    EnvSpec,
    Observation,
    Part,
    Vector,
)

# Values of `Outcome.ended`.
RUNNING, FINISHED, TIME_LIMIT = 0, 1, 2

# Every game's edge features begin with these two.
EDGE_PRESENT, EDGE_DISTANCE = PRESENT, 1
MOTION = ("x", "y", "vx", "vy")  # what the fields of a thing with a position begin with


@dataclass(frozen=True, kw_only=True)
class GameSpec(EnvSpec):
    """Of a game that Sparring simulates. Its seats observe tokens and edges."""

    parts: Mapping[str, Part] = field(init=False, hash=False, repr=False)
    # Every seat may know every token and edge, so seats can share one pass of a network.
    public: bool = False
    sees_players: bool = True  # if not, a seat's only edge is to itself
    has_legal: bool = False  # the last private features are 1 for each legal choice, and else 0
    mirrored_heads: tuple[
        str, ...
    ] = ()  # a network flips them where its first private feature is 1
    decision_ticks: int
    player_fields: tuple[str, ...]
    match_fields: tuple[str, ...] = ()  # the last of the players', in the first seat's row alone
    projectile_fields: tuple[str, ...] = ()
    private_fields: tuple[str, ...] = ()
    token_features: tuple[str, ...]
    edge_features: tuple[str, ...]
    private_features: tuple[str, ...] = ()
    seen_projectiles: int = 0
    # What `Game.transitions` gives and takes, if the game has any.
    player_features: tuple[str, ...] = ()
    player_motion: tuple[str, ...] = ()
    player_events: tuple[str, ...] = ()
    projectile_features: tuple[str, ...] = ()
    projectile_motion: tuple[str, ...] = ()
    projectile_events: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        token, edge = len(self.token_features), len(self.edge_features)
        parts: dict[str, Part] = {
            "token": Vector(token),
            "private": Vector(len(self.private_features)),
            "players": EntitySet(ANY_ROWS * self.sees_players, edge + token),
            "projectiles": EntitySet(self.seen_projectiles, edge),
        }
        object.__setattr__(self, "parts", {n: p for n, p in parts.items() if 0 not in p.shape})

    @property
    def seats_stand_alone(self) -> bool:
        return not (self.sees_players or self.seen_projectiles)

    @property
    def has_transitions(self) -> bool:
        return bool(self.player_motion)

    @property
    def has_positions(self) -> bool:
        return self.player_fields[:4] == MOTION

    def legal(self, observation: Observation) -> Tensor | None:
        return observation["private"][..., -self.logits :] != 0 if self.has_legal else None

    def zeros(self, copies: int, seats: int, device: torch.device | str) -> Observation:
        return GameObservation.zeros(self, copies, seats, torch.device(device)).named()

    def observed(self, observation: Observation) -> Observation:
        """Each seat that an observer sees is a row of `players`: the edge to it, and its token."""
        tokens_SF, edges_SJF = observation["tokens"], observation["edges"]
        if self.seats_stand_alone:
            return super().observed(Observation(token=tokens_SF, private=observation["private"]))
        seats = tokens_SF.shape[-2]
        players_SSF = edges_SJF[..., :seats, :]
        theirs_SSF = tokens_SF.unsqueeze(-3).expand(*players_SSF.shape[:-1], -1)
        parts = {
            "token": tokens_SF,
            "private": observation["private"],
            "players": torch.cat((players_SSF, theirs_SSF), dim=-1),
            "projectiles": edges_SJF[..., seats:, :],
        }
        return super().observed(Observation(parts))


class Snapshot(NamedTuple):
    """The raw state that an observation is built from."""

    players: Tensor  # (M, S, F)
    projectiles: Tensor  # (M, A, F); a projectile keeps its slot
    private: Tensor  # (M, S, F); what only that seat knows
    map_ids: Tensor  # (M,) int32


class GameObservation(NamedTuple):
    """What the wire reveals, as kernels write it. Any leading dimensions may stand for M."""

    tokens: Tensor  # (M, S, F)
    edges: Tensor  # (M, S, S + K, F): to every seat, then to the nearest projectiles
    private: Tensor  # (M, S, F)
    masks: Tensor  # (M, S, H) bool: the heads that can have an effect now

    @classmethod
    def zeros(
        cls, spec: GameSpec, matches: int, seats: int, device: torch.device, edges: bool = True
    ) -> "GameObservation":
        def new(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(matches, seats, *shape, dtype=dtype, device=device)

        return cls(
            new(len(spec.token_features)),
            new((seats + spec.seen_projectiles) * edges, len(spec.edge_features)),
            new(len(spec.private_features)),
            new(len(spec.heads), dtype=torch.bool),
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "GameObservation":
        return GameObservation(*map(change, self))

    def named(self) -> Observation:
        return Observation(zip(self._fields, self, strict=True))


class Outcome(NamedTuple):
    """What the last step did. Where a match ended, these describe it, not its successor."""

    actions: (
        Tensor  # (M, S, H) of the spec's action_dtype, as played by EXTERNAL and DEMONSTRATOR seats
    )
    expert_actions: Tensor  # (M, S, H), for DEMONSTRATOR seats
    rewards: Tensor  # (M, S), by the game's own rules
    ended: Tensor  # (M,) int32
    results: Tensor  # (M, S) int32: 1 ahead, 0 level, -1 behind
    kills: Tensor  # (M, S) int32, in the match so far
    players: Tensor  # (M, S, F): the raw state after the step, before any restart
    terms: Tensor  # (M, S, R): how much of each reward term a seat had, unweighted

    @classmethod
    def zeros(cls, spec: GameSpec, matches: int, seats: int, backend: Backend) -> "Outcome":
        def whole(*shape: int) -> Tensor:
            return backend.zeros(matches, *shape, dtype=torch.int32)

        return cls(
            backend.zeros(matches, seats, len(spec.heads), dtype=spec.action_dtype),
            backend.zeros(matches, seats, len(spec.heads), dtype=spec.action_dtype),
            backend.zeros(matches, seats),
            whole(),
            whole(seats),
            whole(seats),
            backend.zeros(matches, seats, len(spec.player_fields)),
            backend.zeros(matches, seats, len(spec.reward_terms)),
        )
