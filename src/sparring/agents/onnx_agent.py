"""Plays an ONNX file: one of Sparring's exports, or a network over the flat observation.

Shapes: M matches, S seats, B seats of all matches, C combinations of choices, H action heads.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from sparring.agents.encodings import combination_count, flat_features, flat_observation
from sparring.core.names import JOINED
from sparring.core.provenance import check_stamp
from sparring.core.spaces import EnvSpec, Head, Observation
from sparring.errors import SparringError, check_choice
from sparring.games.interface import GameObservation, GameSpec
from sparring.model.distribution import ActionDistribution
from sparring.model.export.ports import (
    BATCH,
    FORMAT_VERSION,
    Port,
    input_ports,
    observed_inputs,
    output_ports,
)
from sparring.model.export.session import Session
from sparring.model.networks.policy import Actor, RecurrentState
from sparring.model.weights import GREEDY, SAMPLE, signature

MULTI_DISCRETE, DISCRETE = "multi_discrete", "discrete"  # the metadata's `sparring_action`


def load_onnx(path: Path, spec: EnvSpec, device: torch.device | str = "cpu") -> Actor:
    """It runs on the CPU, whichever `device` its observations and actions are on."""
    session = Session(path)
    said = {"game": spec.name, "rules_version": str(spec.rules_version)} | session.metadata
    if "format" not in said:  # from elsewhere, and it need not say what it is for
        said |= {"format": "sparring ONNX", "format_version": "1"}
    check_stamp(path, said, "ONNX", FORMAT_VERSION, spec.name, spec.rules_version)
    if not _same_json(said.get("inputs_and_outputs"), signature(spec)):
        raise SparringError(f"{path} was trained on other features or actions of {spec.name}")
    last = session.inputs["state"].shape[-1:] if "state" in session.inputs else ()
    state_size = sum(size for size in last if isinstance(size, int))
    exported = input_ports(spec, state_size)
    expected = f"what mode=export writes: {_listed(exported)}"
    player: Actor | None = None
    if _fits(session.inputs, exported):
        player = Exported(spec, session, state_size)
    elif isinstance(spec, GameSpec):
        flat = {"observation": Port((BATCH, len(flat_features(spec))))}
        player = FlatNetwork(spec, session) if _fits(session.inputs, flat) else None
        expected = f"either {_listed(flat)}, or else {expected}"
    if player is None:
        raise SparringError(
            f"{path} has the inputs {_listed(session.inputs)}; for {spec.name}, expected {expected}"
        )
    # A graph that is not as it declares is better found out now than in a match.
    seen_M = spec.zeros(3, 2, player.device)
    first_M = torch.ones(3, dtype=torch.bool)
    player.choose(seen_M, first_M, player.initial_state(3, 2), torch.Generator())
    return player.to(device)


class _OnnxActor(Actor):
    def __init__(self, spec: EnvSpec, session: Session, outputs: Mapping[str, Port]) -> None:
        super().__init__(spec)
        self.session, self._outputs = session, outputs

    def _run(self, inputs: Mapping[str, Tensor], matches: int, seats: int) -> dict[str, Tensor]:
        outputs = self.session(inputs)
        for name, port in self._outputs.items():
            if name not in outputs or outputs[name].shape != port.sizes(matches, seats):
                raise SparringError(
                    f"{self.session.path} has the outputs {_listed(self.session.outputs)}; "
                    f"for {self.spec.name}, expected {_listed(self._outputs)}"
                )
        return {name: outputs[name].to(self.device) for name in self._outputs}


class Exported(_OnnxActor):
    """Plays as the policy that it was made from does."""

    def __init__(self, spec: EnvSpec, session: Session, state_size: int) -> None:
        super().__init__(spec, session, output_ports(spec, state_size))
        self.state_shapes = [(state_size,)] if state_size else []
        self.sample = session.metadata.get("play") != GREEDY

    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor]:
        inputs = observed_inputs(observation_M, self.spec)
        if state and self.spec.joins:
            state[0].masked_fill_(observation_M[JOINED].transpose(0, 1), 0)
        if state:
            inputs |= {"first": first_M, "state": state[0].transpose(0, 1)}
        outputs = self._run(inputs, *observation_M.batch_shape)
        if state:
            state[0].copy_(outputs["next_state"].transpose(0, 1))
        return outputs["logits"], outputs["value"]


class FlatNetwork(_OnnxActor):
    """No memory, and one row to a seat: what a trainer makes of Sparring's environments."""

    spec: GameSpec

    def __init__(self, spec: GameSpec, session: Session) -> None:
        self._discrete = _is_discrete(spec, session)
        self._heads = (Head("action", combination_count(spec)),) if self._discrete else spec.heads
        logits = Port((BATCH, sum(head.size for head in self._heads)))
        super().__init__(spec, session, {"logits": logits})
        self._sizes, self._play = [h.size for h in spec.heads], session.metadata.get("play", SAMPLE)
        check_choice(f"{session.path}: sparring_play", self._play, (SAMPLE, GREEDY))

    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, None]:
        return self._by_seat(self._logits(observation_M), observation_M), None

    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        state: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        choices = ActionDistribution(logits_BL := self._logits(observation_M), self._heads)
        chosen_BH = choices.likeliest() if self._play == GREEDY else choices.sample(rng)
        if self.listener:
            self.listener(self._by_seat(logits_BL, observation_M), None)
        if self._discrete:
            chosen_BH = torch.stack(torch.unravel_index(chosen_BH[:, 0], self._sizes), dim=1)
        return torch.unflatten(chosen_BH, 0, observation_M.batch_shape)

    def _logits(self, observation_M: Observation) -> Tensor:
        flat_BF = flat_observation(GameObservation(**observation_M), self.spec.public).flatten(0, 1)
        return self._run({"observation": flat_BF}, len(flat_BF), 1)["logits"]

    def _by_seat(self, logits_BL: Tensor, like_M: Observation) -> Tensor:
        heads_BL = _by_head(logits_BL, self._sizes) if self._discrete else logits_BL
        return torch.unflatten(heads_BL, 0, like_M.batch_shape)


def _by_head(logits_BC: Tensor, sizes: list[int]) -> Tensor:
    """BL: each head's own logits, summed over the other heads' choices."""
    apart = (logits_BC.unflatten(1, sizes).movedim(1 + head, 1) for head in range(len(sizes)))
    return torch.cat([part[..., None].flatten(2).logsumexp(dim=2) for part in apart], dim=1)


def _is_discrete(spec: GameSpec, session: Session) -> bool:
    """Whether the logits are of combinations. Their count tells, in nearly every game."""
    if said := session.metadata.get("action"):
        check_choice(f"{session.path}: sparring_action", said, (MULTI_DISCRETE, DISCRETE))
        return said == DISCRETE
    apart, together = spec.logits, combination_count(spec)
    count = session.outputs.get("logits", Port(())).shape[1:]
    if count not in ((apart,), (together,)):
        raise SparringError(
            f"{session.path} has the outputs {_listed(session.outputs)}; for {spec.name}, "
            f"expected logits {Port((BATCH, apart))}, of one head after another, or "
            f"{Port((BATCH, together))}, of every combination"
        )
    if apart == together and len(spec.heads) > 1:
        raise SparringError(
            f"{session.path}: its {apart} logits could be of heads or of combinations: set its "
            f"metadata sparring_action to {MULTI_DISCRETE} or {DISCRETE}"
        )
    return count == (together,)


def _fits(found: Mapping[str, Port], wanted: Mapping[str, Port]) -> bool:
    """Free sizes must be free, under whatever name."""

    def unnamed(ports: Mapping[str, Port]) -> dict[str, object]:
        return {
            name: (port.dtype, [size if isinstance(size, int) else None for size in port.shape])
            for name, port in ports.items()
        }

    return unnamed(found) == unnamed(wanted)


def _same_json(text: str | None, value: object) -> bool:
    with suppress(ValueError, RecursionError):
        return text is None or json.loads(text) == value
    return False


def _listed(ports: Mapping[str, Port]) -> str:
    return ", ".join(f"{name} {port}" for name, port in list(ports.items())[:8]) or "none"
