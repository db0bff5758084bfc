"""Writes a policy's decision as an ONNX graph, for any number of matches and of seats.

The graph is spelled out, and every export is checked against torch. Torch's own exporter takes a
minute over the world model, and its graph has twice the nodes and misses a millisecond.

Shapes: M matches, S seats, O other seats (as many), J edges of a seat, D width, E edge width,
H attention heads, P head size, I inner width, C convolved channels, N state size, F features.
"""

import logging
import math
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.model.export.ports import METADATA_PREFIX, Port, ports_of, stamp
from sparring.model.fused.relations import ABSENT
from sparring.model.layers.attention import RelationalAttention
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Policy
from sparring.model.networks.world_model import WorldModel

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization, so that old runtimes can read it
LEAST_LOG_DECAY = -48 * math.log(2)  # as in the scan, which spares a CPU subnormal numbers

Operand = str | Tensor | float | Sequence[int]  # a node's result by name, or a constant


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        name = name or f"{operator}_{len(self.nodes)}"
        self._add(operator, operands, [name], attributes)
        return name

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        names = [f"Split_{len(self.nodes)}_{index}" for index in range(len(sizes))]
        self._add("Split", (x, sizes), names, {"axis": -1})
        return names

    def layer(self, module: nn.Module, x: str) -> str:
        if isinstance(module, nn.Sequential):
            for part in module:
                x = self.layer(part, x)
            return x
        if isinstance(module, nn.ReLU):
            return self("Relu", x)
        if isinstance(module, nn.LayerNorm):
            return self("LayerNormalization", x, module.weight, module.bias, epsilon=module.eps)
        assert isinstance(module, nn.Linear)
        x = self("MatMul", x, module.weight.t())
        return x if module.bias is None else self("Add", x, module.bias)

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))

    def _add(
        self, operator: str, operands: Sequence[Operand], results: list[str], attributes: Any
    ) -> None:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))

    def _constant(self, value: Tensor | float | Sequence[int]) -> str:
        array = torch.as_tensor(value).numpy(force=True)  # float32 or int64
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


@torch.no_grad()
def to_onnx(policy: Policy) -> bytes:
    g, (inputs, outputs) = _Graph(), ports_of(policy)
    if isinstance(policy, WorldModel):
        joined_MSF = _world_model(g, policy)
    else:
        assert isinstance(policy, Mlp)
        joined_MSF = g.layer(policy.layers, _flat(g, policy))
    if "private" in inputs:
        joined_MSF = g("Concat", joined_MSF, "private", axis=2)
    g("Identity", g.layer(policy.actor, joined_MSF), name="logits")
    g("Squeeze", g.layer(policy.critic, joined_MSF), [2], name="value")

    graph = helper.make_graph(g.nodes, "decision", _declare(inputs), _declare(outputs), g.constants)
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="sparring",
        producer_version=version("sparring"),
    )
    return _stamped(model, stamp(policy.spec))


def trace(
    network: nn.Module, inputs: dict[str, Port], outputs: Sequence[str], metadata: dict[str, str]
) -> bytes:
    """Any small network on the CPU, through torch's exporter. It maps `inputs` to a dictionary."""
    # Traced sizes must differ from 0 and 1, which torch would take for constants.
    example = {name: port.zeros(matches=7, seats=5) for name, port in inputs.items()}
    free = {
        name: {axis: size for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for name, port in inputs.items()
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):  # of torch's own internals
        program = torch.onnx.export(
            network.eval(),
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


def _flat(g: _Graph, mlp: Mlp) -> str:
    """MSF, as `flatten_public`."""
    seats_S = g("Range", 0, g("Gather", g("Shape", "tokens"), 1), 1)
    itself_SO = g("Equal", g("Unsqueeze", seats_S, [1]), seats_S)
    absent_MSO = g("Equal", g("Gather", "player_edges", EDGE_PRESENT, axis=3), 0.0)
    distances_MSO = g("Gather", "player_edges", EDGE_DISTANCE, axis=3)
    distances_MSO = g("Where", g("Or", itself_SO, absent_MSO), torch.finfo().max, distances_MSO)
    nearest_MS1 = g("ArgMin", distances_MSO, axis=2)
    parts = [
        "tokens",
        g("GatherND", "tokens", nearest_MS1, batch_dims=1),
        g("GatherND", "player_edges", nearest_MS1, batch_dims=2),
    ]
    if mlp.spec.seen_projectiles:
        parts.append(g("Reshape", "projectile_edges", [0, 0, -1]))
    return g("Concat", *parts, axis=2)


def _world_model(g: _Graph, model: WorldModel) -> str:
    """Latents MSD, as `WorldModel.step`. Also adds the output `next_state`."""
    projectiles, features_MSJF = model.spec.seen_projectiles, "player_edges"
    if projectiles:
        features_MSJF = g("Concat", features_MSJF, "projectile_edges", axis=2)
    edges_MSJE = g("Relu", g.layer(model.edge_trunk, features_MSJF))
    present_MSJ1 = g("Slice", features_MSJF, [EDGE_PRESENT], [EDGE_PRESENT + 1], [3])
    absent_MSJ1 = g("Mul", g("Sub", present_MSJ1, 1.0), ABSENT)
    x_MS1D = g("Unsqueeze", g.layer(model.embed, "tokens"), [2])

    kept_M111 = g("Reshape", g("Where", "first", 0.0, 1.0), [-1, 1, 1, 1])
    state_MS1F = g("Mul", g("Unsqueeze", "state", [2]), kept_M111)
    memory = g.split(state_MS1F, [part.numel() for part in model.initial_state(1, 1)])
    after: list[str] = []
    for block, conv, ssm in zip(model.layers, memory[::2], memory[1::2], strict=True):
        y_MS1D, *state = _mamba2(g, block.time, g.layer(block.time_norm, x_MS1D), conv, ssm)
        x_MS1D = g("Add", x_MS1D, y_MS1D)
        y_MS1D = g.layer(block.space_norm, x_MS1D)
        y_MS1D = _attention(g, block.space, y_MS1D, edges_MSJE, absent_MSJ1, projectiles)
        x_MS1D = g("Add", x_MS1D, y_MS1D)
        after += state
    g("Squeeze", g("Concat", *after, axis=3), [2], name="next_state")
    return g("Squeeze", g.layer(model.norm, x_MS1D), [2])


def _mamba2(
    g: _Graph, layer: Mamba2, x_MS1D: str, conv_MS1F: str, ssm_MS1F: str
) -> tuple[str, str, str]:
    """The output and the next two states, as `Mamba2.step`."""
    inner, channels, size = layer.inner, layer.channels, layer.state_size
    projected_MS1F = g.layer(layer.in_proj, x_MS1D)
    gate_MS1I, xbc_MS1C, dt_MS1H = g.split(projected_MS1F, [inner, channels, layer.heads])

    window_MS1F = g("Concat", conv_MS1F, xbc_MS1C, axis=3)
    taps_MS1F = g("Mul", window_MS1F, layer.conv1d.weight[:, 0].t().flatten())
    mixed_MS1C = g("ReduceSum", g("Reshape", taps_MS1F, [0, 0, -1, channels]), [2])
    assert layer.conv1d.bias is not None and layer.norm.eps is not None
    mixed_MS1C = g.silu(g("Add", mixed_MS1C, layer.conv1d.bias))
    x_MS1I, b_MS1N, c_MS1N = g.split(mixed_MS1C, [inner, size, size])

    spread_HI = torch.eye(layer.heads).repeat_interleave(layer.head_size, dim=1)
    dt_MS1H = g("Softplus", g("Add", dt_MS1H, layer.dt_bias))
    decay_MS1H = g("Exp", g("Max", g("Mul", dt_MS1H, -layer.A_log.exp()), LEAST_LOG_DECAY))
    old_MSNI = g("Reshape", ssm_MS1F, [0, 0, size, inner])
    old_MSNI = g("Mul", old_MSNI, g("MatMul", decay_MS1H, spread_HI))
    input_MS1I = g("Mul", x_MS1I, g("MatMul", dt_MS1H, spread_HI))
    ssm_MSNI = g("Add", old_MSNI, g("Mul", g("Reshape", b_MS1N, [0, 0, size, 1]), input_MS1I))
    skip_MS1I = g("Mul", x_MS1I, layer.D.repeat_interleave(layer.head_size))
    y_MS1I = g("Mul", g("Add", g("MatMul", c_MS1N, ssm_MSNI), skip_MS1I), g.silu(gate_MS1I))

    square_MS11 = g("ReduceMean", g("Mul", y_MS1I, y_MS1I), axes=[3])
    y_MS1I = g("Div", y_MS1I, g("Sqrt", g("Add", square_MS11, layer.norm.eps)))
    return (
        g("MatMul", y_MS1I, (layer.out_proj.weight * layer.norm.weight).t()),
        g("Slice", window_MS1F, [channels], [layer.conv_size * channels], [3]),
        g("Reshape", ssm_MSNI, [0, 0, 1, -1]),
    )


def _attention(
    g: _Graph,
    layer: RelationalAttention,
    x_MS1D: str,
    edges_MSJE: str,
    absent_MSJ1: str,
    projectiles: int,
) -> str:
    """MS1D, as `RelationalAttention`."""
    heads, inner = layer.heads, layer.qkv.out_features // 3
    qkv_MSHF = g("Reshape", g("MatMul", x_MS1D, _by_head(layer)), [0, 0, heads, -1])
    swap = [0, 2, 1, 3]
    query_MHSP, key_MHOP, value_MHOP = g.split(
        g("Transpose", qkv_MSHF, perm=swap), [inner // heads] * 3
    )
    match_MHSJ = g("MatMul", query_MHSP, g("Transpose", key_MHOP, perm=[0, 1, 3, 2]))
    if projectiles:
        match_MHSJ = g("Pad", match_MHSJ, [0] * 7 + [projectiles])
    bias_MSJH = g("Add", g.layer(layer.edge_bias, edges_MSJE), absent_MSJ1)
    scores_MHSJ = g("Add", g("Transpose", bias_MSJH, perm=[0, 3, 1, 2]), match_MHSJ)
    weights_MHSO = weights_MHSJ = g("Softmax", scores_MHSJ, axis=3)
    if projectiles:
        weights_MHSO = g("Slice", weights_MHSJ, [0], [-projectiles], [3])

    players_MSHP = g("Transpose", g("MatMul", weights_MHSO, value_MHOP), perm=swap)
    edges_MSHE = g("MatMul", g("Transpose", weights_MHSJ, perm=swap), edges_MSJE)
    mixed_MS1F = g("Reshape", g("Concat", players_MSHP, edges_MSHE, axis=3), [0, 0, 1, -1])
    # A head has mixed every edge feature, and owns only its share: the others' weights are zero.
    players_ID, edges_ED = layer.out.weight.t().split([inner, layer.edge_bias.in_features])
    owns_HE1 = torch.eye(heads).repeat_interleave(len(edges_ED) // heads, dim=1)[..., None]
    out_HFD = torch.cat((players_ID.unflatten(0, (heads, -1)), owns_HE1 * edges_ED), dim=1)
    return g("MatMul", mixed_MS1F, out_HFD.flatten(0, 1))


def _by_head(layer: RelationalAttention) -> Tensor:
    """DF: each head's query, scaled, then its key and its value."""
    query_HPD, key_HPD, value_HPD = layer.qkv.weight.unflatten(0, (3, layer.heads, -1))
    scaled_HPD = query_HPD * query_HPD.shape[1] ** -0.5
    return torch.cat((scaled_HPD, key_HPD, value_HPD), dim=1).flatten(0, 1).t()
