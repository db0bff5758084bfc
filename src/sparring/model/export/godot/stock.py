"""The ONNX file that the Godot RL Agents plug-in loads. It has no memory, and takes no images."""

import math
from collections.abc import Sequence

import onnx
import torch
from onnx import TensorProto, compose, helper

from sparring.core.spaces import Integers
from sparring.model.export.graph import Graph
from sparring.model.export.onnx_graph import to_onnx
from sparring.model.export.ports import ports_of
from sparring.model.networks.policy import Policy

INNER = "sparring/"

Action = tuple[str, str, int]  # as the game declares it: a name, discrete or continuous, a size


def stock_onnx(policy: Policy, keys: Sequence[str], actions: Sequence[Action]) -> bytes:
    """Sparring's own graph between the plug-in's ports. Each decision is an episode's first."""
    model = compose.add_prefix(onnx.load_from_string(to_onnx(policy)), INNER)
    ports, g = ports_of(policy)[0], Graph(policy, {})
    inputs = [_floats("state_ins", [1])]
    for key, (name, part) in zip(keys, policy.spec.parts.items(), strict=True):
        inputs.append(_floats(key, [1, math.prod(part.shape)]))
        dtype = TensorProto.INT32 if isinstance(part, Integers) else TensorProto.FLOAT
        g("Cast", g("Unsqueeze", key, [0]), to=dtype, name=INNER + name)
    if "state" in ports:
        g("Identity", torch.tensor([True]), name=f"{INNER}first")
        g("Identity", ports["state"].zeros(1, 1), name=f"{INNER}state")

    logits, at, pieces = g("Squeeze", f"{INNER}logits", [0]), 0, []
    for (_, kind, size), room in zip(actions, slots(actions), strict=True):
        begin, at = at, at + size * (1 if kind == "discrete" else 2)
        if kind == "discrete":  # some copies of the plug-in take no logit below zero
            own = g("Slice", logits, [begin], [at], [1])
            least = g("ReduceMin", own)
            pieces.append(g("Add", g("Sub", own, least), 1.0))
        else:
            pieces += [g("Slice", logits, [begin + n], [at], [1], [2]) for n in range(room // size)]
    g("Concat", *pieces, axis=1, name="output")
    g("Identity", "state_ins", name="state_outs")

    outputs = [_floats("output", [1, sum(slots(actions))]), _floats("state_outs", [1])]
    inner = model.graph
    first, last = g.proto([], list(inner.input)), g.proto([], outputs)
    constants = {each.name: each for part in (first, inner, last) for each in part.initializer}
    nodes = [*first.node, *inner.node, *last.node]
    inner.CopyFrom(helper.make_graph(nodes, "decision", inputs, outputs, [*constants.values()]))
    del model.metadata_props[:]
    return bytes(model.SerializeToString())


def slots(actions: Sequence[Action]) -> list[int]:
    """Of the output. Unless all actions are continuous, the means have their deviations behind."""
    mixed = any(kind == "discrete" for _, kind, _ in actions)
    return [size * (1 + (mixed and kind != "discrete")) for _, kind, size in actions]


def _floats(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
