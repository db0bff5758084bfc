"""A trained bot in a user's own loop: it takes and returns what the game's environment does.

Shapes: S seats, J edges of a seat, F features, H action heads, L logits of all heads.
"""

import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.agents.agent import find_weights
from sparring.agents.onnx_agent import FlatNetwork, load_onnx
from sparring.core.files import user_path
from sparring.core.names import MASKS
from sparring.core.spaces import EnvSpec, Observation
from sparring.errors import SparringError, check_choice
from sparring.games.interface import GameSpec
from sparring.games.registry import game_names, load_game
from sparring.model.delay import Delayed
from sparring.model.distribution import ActionDistribution
from sparring.model.export.session import Session
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Actor, Policy, RecurrentState
from sparring.model.weights import (
    ONNX_FILE,
    WEIGHTS_FILE,
    is_onnx,
    load_actor,
    read_header,
    refuse_pickle,
)
from sparring.sources.codec import Codec, Misfit, codecs_of
from sparring.sources.spaces import Spaces
from sparring.sources.stored import StoredSource

# The kinds of observation of sparring.envs. Each holds all that those before it do.
KINDS = FLAT, TOKENS, FULL = "flat", "tokens", "full"


class Bot:
    """It remembers each agent's episode until `reset`. `sample` may be changed at any time."""

    def __init__(self, actor: Actor, sample: bool | None, seed: int | None) -> None:
        spec, self._actor = actor.spec, actor
        self.sample = actor.sample if sample is None else sample
        actor.sample = True
        self._view = _SeatView(actor) if isinstance(spec, GameSpec) else _SpaceView(spec)
        self._rng = torch.Generator()
        self._rng.seed()
        self.reset(seed)

    def forget(self, agent: Hashable) -> None:
        """Before an agent that has left an episode comes back into it."""
        self._states.pop(agent, None)

    def reset(self, seed: int | None = None) -> None:
        """Before each episode."""
        self._states: dict[Hashable, RecurrentState] = {}
        if seed is not None:
            if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
                raise SparringError(f"seed must be a whole number from 0, not {seed!r:.60}")
            self._rng.manual_seed(int(seed))

    def act(self, observation: Any, info: Mapping[Any, Any] | None = None) -> Any:
        """`info` is needed only if the game puts its action_mask there."""
        info = info or {}
        if not self._view.is_by_agent(observation):
            return self._act(None, observation, info)
        return {
            name: self._act(name, seen, info.get(name, {})) for name, seen in observation.items()
        }

    @torch.no_grad()
    def _act(self, agent: Hashable, observation: Any, info: Mapping[str, Any]) -> Any:
        parts, seat = self._view.encode(agent, observation, info)
        seen_1 = Observation((name, torch.tensor(part)[None]) for name, part in parts.items())
        if first := agent not in self._states:
            self._states[agent] = self._actor.initial_state(*seen_1.batch_shape)
        decision = seen_1, torch.tensor([first]), self._states[agent]
        if self.sample:
            actions_SH = self._actor.choose(*decision, self._rng)[0]
        else:
            logits_1SL, _ = self._actor.assess(*decision)
            actions_SH = ActionDistribution(logits_1SL[0], self._actor.spec.heads).likeliest()
        return self._view.decode(agent, actions_SH[seat].numpy())


class _SpaceView:
    """Of another's game."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self._spaces = spec, Spaces.read(spec.spaces)
        self._codecs = codecs_of(self._spaces)

    def is_by_agent(self, observation: Any) -> bool:
        if self._spaces.agents and not isinstance(observation, Mapping):
            raise SparringError(f"{self._spec.name} has several agents: give a dict by agent")
        return bool(self._spaces.agents)

    def encode(
        self, agent: Hashable, observation: Any, info: Mapping[str, Any]
    ) -> tuple[dict[str, Any], int]:
        zeros = {name: part[0].numpy() for name, part in self._spec.zeros(1, 1, "cpu").items()}
        try:
            return zeros | self._codec(agent).encode([observation], [info]), 0
        except Misfit as misfit:
            raise SparringError(f"{self._spec.name}: {misfit}") from misfit

    def decode(self, agent: Hashable, action_H: NDArray[Any]) -> Any:
        return self._codec(agent).decode(action_H[None])[0]

    def _codec(self, agent: Hashable) -> Codec:
        if len(self._codecs) == 1 or not (agents := self._spaces.agents):
            return self._codecs[0]
        check_choice("agent", str(agent), agents)
        return self._codecs[agents[str(agent)]]


class _SeatView:
    """Of sparring.envs. What the network never reads of other seats is left as zeros."""

    def __init__(self, actor: Actor) -> None:
        assert isinstance(actor.spec, GameSpec)
        self._spec, self._needs = actor.spec, _least_observation(actor)

    def is_by_agent(self, observation: Any) -> bool:
        return isinstance(observation, Mapping) and "tokens" not in observation

    def encode(
        self, agent: Hashable, observation: Any, info: Mapping[str, Any]
    ) -> tuple[dict[str, Any], int]:
        """Every seat's parts, and which seat is the observer."""
        try:
            kind, seat = FLAT, 1
            if isinstance(observation, Mapping):
                kind, seat = FULL if np.ndim(observation["edges"]) == 3 else TOKENS, 0
            if KINDS.index(kind) < KINDS.index(self._needs):
                raise ValueError(f'it is "{kind}"')
            given = self._unflattened(np.asarray(observation)) if kind == FLAT else observation
            zeros = self._spec.zeros(1, len(given["tokens"]), "cpu")
            parts = {name: part[0].numpy() for name, part in zeros.items()}
            for name in parts.keys() - {MASKS}:
                whole = name == "tokens" or (name, kind) == ("edges", FULL)
                if (place := parts[name] if whole else parts[name][seat]).size:
                    place[:] = np.reshape(given[name], place.shape)
        except (LookupError, TypeError, ValueError) as error:
            raise SparringError(
                f"this bot needs what {self._spec.name}'s environment gives with "
                f'observation="{self._needs}", and the observation does not fit: {error}'
            ) from error
        return parts, seat

    def decode(self, agent: Hashable, action_H: NDArray[Any]) -> NDArray[np.int64]:
        return action_H.astype(np.int64)

    def _unflattened(self, flat_F: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """As a match of two, in which the observer comes after its nearest neighbour."""
        token, edge = len(self._spec.token_features), len(self._spec.edge_features)
        ends = np.cumsum([token, token, edge, edge * self._spec.seen_projectiles])
        own_F, nearest_F, to_nearest_F, to_projectiles_F, private_F = np.split(flat_F, ends)
        edges_F = np.concatenate((to_nearest_F, np.zeros(edge), to_projectiles_F))
        return {"tokens": np.stack((nearest_F, own_F)), "edges": edges_F, "private": private_F}


def _least_observation(actor: Actor) -> str:
    """Only in a shared pass is the MLP limited to the nearest seat, as a flat observation is."""
    actor = actor.policy if isinstance(actor, Delayed) else actor
    if isinstance(actor, FlatNetwork) or actor.spec.seats_stand_alone:
        return FLAT
    if isinstance(actor, Policy):
        shared = actor.config.shared_pass
    else:
        assert isinstance(actor.session, Session)
        shared = actor.session.metadata.get("shared_pass") != "false"
    if not shared:
        return TOKENS
    return FLAT if isinstance(actor, Mlp) else FULL


def load_bot(name: str, spec: EnvSpec | None, sample: bool | None, seed: int | None) -> Bot:
    """With no `spec`, the file says which game it is for."""
    path = user_path(name)
    if (path / WEIGHTS_FILE).is_file():  # which needs no onnxruntime
        path /= WEIGHTS_FILE
    elif spec:
        path = find_weights(name, spec, Path(), "weights")
    elif not (path := path / ONNX_FILE if path.is_dir() else path).is_file():
        raise SparringError(f"there is no file at {path}: give weights, or what mode=export wrote")
    spec = spec or _spec_of(path)
    return Bot((load_onnx if is_onnx(path) else load_actor)(path, spec), sample, seed)


def _spec_of(path: Path) -> EnvSpec:
    refuse_pickle(path, "weights")
    header = Session(path).metadata if is_onnx(path) else read_header(path)
    try:
        game, signature = header["game"], json.loads(header.get("inputs_and_outputs", "{}"))
        spaces = signature.get("spaces")
    except (LookupError, ValueError, AttributeError) as error:
        raise SparringError(f"{path} is damaged, or does not say which game it plays") from error
    if spaces:
        return StoredSource(game, spaces).spec
    if game not in game_names():
        raise SparringError(f"{path} is for {game}, which is not installed: give it as game=")
    return load_game(game).spec
