"""Writes a policy's decision as an ONNX graph, for any number of matches and of seats.

The graph follows the network's `forward`, and is held to torch. A network with other operations, or
with an edited layer, goes through torch's own exporter, which is slower and writes a slower graph.

Shapes: M matches, S seats, B observers (M * S), F features.
"""

import json
import logging
import math
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto, ValueInfoProto, helper
from torch import Tensor, nn

from sparring.core.names import LEGAL, MASKS
from sparring.core.spaces import PRESENT, EntitySet
from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.model.export.graph import Graph
from sparring.model.export.layers import EDGES, leaves
from sparring.model.export.ports import (
    METADATA_PREFIX,
    Port,
    flat_state,
    observation_of,
    observed_inputs,
    ports_of,
    stamp,
)
from sparring.model.export.session import Session
from sparring.model.layers.mamba2 import StateUse, state_use
from sparring.model.networks.policy import Policy
from sparring.model.probe import agree, random_segment
from sparring.model.tracing import Lacking
from sparring.model.weights import GREEDY

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization, so that old runtimes can read it


@torch.no_grad()
def to_onnx(policy: Policy) -> bytes:
    inputs, outputs = ports_of(policy)
    metadata = stamp(policy.spec) | {"shared_pass": json.dumps(policy.config.shared_pass)}
    metadata |= {} if policy.sample else {"play": GREEDY}
    try:
        model = helper.make_model(
            _lowered(policy, inputs).proto(_declare(inputs), _declare(outputs)),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="sparring",
            producer_version=version("sparring"),
        )
        if _agrees(policy, content := _stamped(model, metadata)):
            return content
        cause = "gives other results"
    except Lacking as lacking:
        cause = f"has no {lacking}"
    except Exception as error:  # a leaf that holds other layers than it should fails in any way
        cause = f"fails on it ({type(error).__name__})"
    line = "the network %s goes through torch's exporter, since the direct ONNX path %s"
    logging.getLogger(__name__).warning(line, policy.kind, cause)
    try:
        return trace(_Decision(policy), inputs, list(outputs), metadata)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SparringError(
            f"torch cannot write the network {policy.kind} as ONNX: {cause}"
        ) from error


def _agrees(policy: Policy, content: bytes) -> bool:
    """A trace shows neither the code inside a leaf nor all that Python does."""
    rng = torch.Generator().manual_seed(0)
    seen_MT, first_MT = random_segment(policy.spec, rng)
    seen_M, first_M = seen_MT.map(lambda part: part.flatten(0, 1)), first_MT.flatten()
    inputs = observed_inputs(seen_M, policy.spec)
    if state := policy.initial_state(*seen_M.batch_shape):
        inputs |= {"first": first_M, "state": flat_state(state).normal_(generator=rng)}
    found, right = Session(Path(policy.kind), content)(inputs), _Decision(policy)(inputs)
    return agree([found[name] for name in right], list(right.values()))


def _lowered(policy: Policy, inputs: dict[str, Port]) -> Graph:
    """A shared pass has (M, S) where `forward` has (S, M, T). Observers alone are (B, 1)."""
    game = policy.shared_game
    g = Graph(policy, leaves(game.seen_projectiles if game else None))
    parts: dict[str, str | None]
    if game:
        edges = "player_edges"
        if game.seen_projectiles:
            edges = g("Concat", edges, "projectile_edges", axis=2, name=EDGES)
        private = "private" if game.private_features else None
        parts = {"tokens": "tokens", "edges": edges, "private": private}
    else:
        parts = {name: _fold(g, part) for name, part in _observed(g, policy).items()}
    rows = None if game else g("Concat", g("Shape", next(iter(inputs)), end=2), [-1], axis=0)

    def unfold(x_BF: str) -> str:
        return g("Reshape", x_BF, rows) if rows else x_BF

    state = []
    if sizes := list(map(math.prod, policy.state_shapes)):
        kept_M111 = g("Reshape", g("Where", "first", 0.0, 1.0), [-1, 1, 1, 1])
        state_MS1F = g("Mul", g("Unsqueeze", "state", [2]), kept_M111)
        state = g.split(state_MS1F if game else _fold(g, state_MS1F), sizes)
    (logits, values, _), after = g.follow(policy.outputs, parts, state)
    (logits,), _ = g.follow(
        lambda seen, *_: ([policy.final_logits(seen["logits"], seen)], ()),
        {"logits": unfold(logits), LEGAL: LEGAL, "private": "private"},
    )
    g("Identity", logits, name="logits")
    g("Squeeze", unfold(values), [2], name="value")
    if after:
        g("Identity", unfold(g("Squeeze", g("Concat", *after, axis=3), [2])), name="next_state")
    return g


def _observed(g: Graph, policy: Policy) -> dict[str, str]:
    """As `EnvSpec.observed`."""
    spec = policy.spec
    parts = {name: name for name in spec.parts}
    if isinstance(spec, GameSpec):
        each_seat = g("Concat", g("Shape", "player_edges", end=3), [1], axis=0)
        theirs_MSSF = g("Expand", g("Unsqueeze", "tokens", [1]), each_seat)
        players_MSSF = g("Concat", "player_edges", theirs_MSSF, axis=3)
        parts |= {"token": "tokens", "players": players_MSSF, "projectiles": "projectile_edges"}
    for name, part in spec.parts.items():
        if isinstance(part, EntitySet):
            absent = g("Equal", g("Slice", parts[name], [PRESENT], [PRESENT + 1], [3]), 0.0)
            parts[name] = g("Where", absent, 0.0, parts[name])
    return {name: parts[name] for name in spec.parts}


def _fold(g: Graph, part_MS: str) -> str:
    return g("Reshape", part_MS, g("Concat", [-1, 1], g("Shape", part_MS, start=2), axis=0))


class _Decision(nn.Module):
    """A policy between its ports."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        policy, seen_M = self.policy, observation_of(inputs, self.policy.spec)
        first_M, state = inputs.get("first", torch.zeros_like(seen_M[MASKS][:, 0, 0])), ()
        if shapes := policy.state_shapes:
            flat = inputs["state"].transpose(0, 1).split(list(map(math.prod, shapes)), dim=2)
            state = tuple(
                part.unflatten(2, shape).clone(memory_format=torch.contiguous_format)
                for part, shape in zip(flat, shapes, strict=True)
            )
        with state_use(StateUse.OVERWRITE):
            (logits_MSL, values_MS1), after = policy.run_as_torch(seen_M, first_M, state)
        found = {"logits": policy.final_logits(logits_MSL, seen_M), "value": values_MS1[..., 0]}
        return found | ({"next_state": flat_state(after)} if after else {})


def trace(
    network: nn.Module, inputs: dict[str, Port], outputs: Sequence[str], metadata: dict[str, str]
) -> bytes:
    """Any small network on the CPU, through torch's exporter. It maps `inputs` to a dictionary.

    It is taken in the mode that it is in. A policy plays as it learns, never in `eval` mode.
    """
    # Traced sizes must differ from 0 and 1, which torch would take for constants.
    example = {name: port.zeros(matches=7, seats=5) for name, port in inputs.items()}
    free = {
        name: {axis: size for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for name, port in inputs.items()
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):  # of torch's own internals
        program = torch.onnx.export(
            network,
            kwargs={"inputs": example},
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes={"inputs": free},
            opset_version=18,  # the oldest that torch writes
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version, graph = IR_VERSION, model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    del graph.value_info[:]
    return _stamped(model, metadata)


def _stamped(model: ModelProto, metadata: dict[str, str]) -> bytes:
    helper.set_model_props(model, {METADATA_PREFIX + key: text for key, text in metadata.items()})
    return bytes(model.SerializeToString())


def _declare(ports: dict[str, Port]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (shape, dtype) in ports.items()
    ]
