"""Puts a reaction delay into an ONNX graph, as more of its state, so that any runtime keeps it.

Shapes: M matches, S seats, Q decisions that wait, L logits of all heads.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparring.core.spaces import EnvSpec
from sparring.model.export.onnx_graph import _declare
from sparring.model.export.ports import input_ports, output_ports

OWN = {name: f"network_{name}" for name in ("state", "logits", "next_state")}


def with_delay(content: bytes, spec: EnvSpec, delay: int) -> bytes:
    """The graph of `Delayed`, from that of its policy."""
    if not delay:
        return content
    model = onnx.load_from_string(content)
    graph, steps = model.graph, list[onnx.NodeProto]()
    states = (port.type.tensor_type.shape.dim[2] for port in graph.input if port.name == "state")
    own, queued = sum(size.dim_value for size in states), delay * spec.logits

    def step(kind: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        name, names = name or f"delay_{len(steps)}", []
        for index, each in enumerate(inputs):
            names.append(each if isinstance(each, str) else f"{name}_{index}")
            if not isinstance(each, str):
                graph.initializer.append(numpy_helper.from_array(each, names[-1]))
        steps.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def columns(x: str, start: int, end: int, name: str = "") -> str:
        return step("Slice", x, *np.array([[start], [end], [2]], np.int64), name=name)

    if own:
        columns("state", 0, own, OWN["state"])
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [OWN.get(name, name) for name in names]
    steps += [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]

    started_MS1, zero = columns("state", own + queued, own + queued + 1), np.zeros(1, np.float32)
    first_M11 = step("Unsqueeze", "first", np.array([1, 2], np.int64))
    new_MS1 = step("Or", first_M11, step("Equal", started_MS1, zero))
    filled = step("Tile", OWN["logits"], np.array([1, 1, delay], np.int64))
    waiting = step("Where", new_MS1, filled, columns("state", own, own + queued))
    columns(waiting, 0, spec.logits, "logits")
    ones_MS1 = step("Max", started_MS1, zero + 1)
    later = [columns(waiting, spec.logits, queued)] if delay > 1 else []
    after = [OWN["next_state"]] * bool(own) + [*later, OWN["logits"], ones_MS1]
    step("Concat", *after, axis=2, name="next_state")

    size = own + queued + 1
    for field, parts in (
        (graph.node, steps),
        (graph.input, _declare(input_ports(spec, size))),
        (graph.output, _declare(output_ports(spec, size))),
    ):
        del field[:]
        field.extend(parts)
    return bytes(model.SerializeToString())
