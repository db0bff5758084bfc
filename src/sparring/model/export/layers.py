"""Sparring's own layers in ONNX, for one decision.

Shapes: M matches, S seats, O other seats (as many), J edges of a seat, D width, E edge width,
H attention heads, P head size, I inner width, C convolved channels, N state size, F features.
An observer that is run alone is a match of one seat.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.model.export.graph import Graph, silu
from sparring.model.layers.attention import ABSENT, RelationalAttention
from sparring.model.layers.encoder import ImageEncoder
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.layers.neighbourhood import neighbourhood

EDGES = "edges"  # the two inputs of edges, joined
LEAST_LOG_DECAY = -48 * math.log(2)  # as in the scan, which spares a CPU subnormal numbers


def leaves(projectiles: int | None) -> dict[Any, Callable[..., Any]]:
    """`projectiles` are a seat's edges after those to the seats, or None if it is run alone."""
    return {
        ImageEncoder.forward: _image,
        Mamba2.advance: _mamba2,
        RelationalAttention.forward: functools.partial(_attention, projectiles),
        neighbourhood: functools.partial(_neighbourhood, projectiles),
    }


def _image(g: Graph, encoder: ImageEncoder, pixels_M1HWC: str) -> str:
    pixels_MCHW = g("Transpose", g("Squeeze", pixels_M1HWC, [1]), perm=[0, 3, 1, 2])
    return g("Unsqueeze", g.layer(encoder.layers, pixels_MCHW), [1])


def _neighbourhood(projectiles: int | None, g: Graph, tokens_MSF: str, edges_MSJF: str) -> str:
    players_MSOF, flying_MSKF = edges_MSJF, "projectile_edges"
    if edges_MSJF == EDGES:
        players_MSOF = "player_edges"
    elif projectiles:
        players_MSOF = g("Slice", edges_MSJF, [0], [-projectiles], [2])
        flying_MSKF = g("Slice", edges_MSJF, [-projectiles], [sys.maxsize], [2])
    seats_S = g("Range", 0, g("Gather", g("Shape", tokens_MSF), 1), 1)
    itself_SO = g("Equal", g("Unsqueeze", seats_S, [1]), seats_S)
    absent_MSO = g("Equal", g("Gather", players_MSOF, EDGE_PRESENT, axis=3), 0.0)
    distances_MSO = g("Gather", players_MSOF, EDGE_DISTANCE, axis=3)
    distances_MSO = g("Where", g("Or", itself_SO, absent_MSO), torch.finfo().max, distances_MSO)
    nearest_MS1 = g("ArgMin", distances_MSO, axis=2)
    parts = [
        tokens_MSF,
        g("GatherND", tokens_MSF, nearest_MS1, batch_dims=1),
        g("GatherND", players_MSOF, nearest_MS1, batch_dims=2),
    ]
    if projectiles:
        parts.append(g("Reshape", flying_MSKF, [0, 0, -1]))
    return g("Concat", *parts, axis=2)


def _mamba2(
    g: Graph, layer: Mamba2, x_MSD: str, _first: None, conv_MS1F: str, ssm_MS1F: str
) -> tuple[str, str, str]:
    """The output and the next two states."""
    inner, channels, size = layer.inner, layer.channels, layer.state_size
    projected_MS1F = g.layer(layer.in_proj, g("Unsqueeze", x_MSD, [2]))
    gate_MS1I, xbc_MS1C, dt_MS1H = g.split(projected_MS1F, [inner, channels, layer.heads])

    window_MS1F = g("Concat", conv_MS1F, xbc_MS1C, axis=3)
    taps_MS1F = g("Mul", window_MS1F, layer.conv1d.weight[:, 0].t().flatten())
    mixed_MS1C = g("ReduceSum", g("Reshape", taps_MS1F, [0, 0, -1, channels]), [2])
    assert layer.conv1d.bias is not None and layer.norm.eps is not None
    mixed_MS1C = silu(g, g("Add", mixed_MS1C, layer.conv1d.bias))
    x_MS1I, b_MS1N, c_MS1N = g.split(mixed_MS1C, [inner, size, size])

    spread_HI = torch.eye(layer.heads).repeat_interleave(layer.head_size, dim=1)
    dt_MS1H = g("Softplus", g("Add", dt_MS1H, layer.dt_bias))
    decay_MS1H = g("Exp", g("Max", g("Mul", dt_MS1H, -layer.A_log.exp()), LEAST_LOG_DECAY))
    old_MSNI = g("Reshape", ssm_MS1F, [0, 0, size, inner])
    old_MSNI = g("Mul", old_MSNI, g("MatMul", decay_MS1H, spread_HI))
    input_MS1I = g("Mul", x_MS1I, g("MatMul", dt_MS1H, spread_HI))
    ssm_MSNI = g("Add", old_MSNI, g("Mul", g("Reshape", b_MS1N, [0, 0, size, 1]), input_MS1I))
    skip_MS1I = g("Mul", x_MS1I, layer.D.repeat_interleave(layer.head_size))
    y_MS1I = g("Mul", g("Add", g("MatMul", c_MS1N, ssm_MSNI), skip_MS1I), silu(g, gate_MS1I))

    square_MS11 = g("ReduceMean", g("Mul", y_MS1I, y_MS1I), axes=[3])
    y_MS1I = g("Div", y_MS1I, g("Sqrt", g("Add", square_MS11, layer.norm.eps)))
    return (
        g("MatMul", g("Squeeze", y_MS1I, [2]), (layer.out_proj.weight * layer.norm.weight).t()),
        g("Slice", window_MS1F, [channels], [layer.conv_size * channels], [3]),
        g("Reshape", ssm_MSNI, [0, 0, 1, -1]),
    )


def _attention(
    projectiles: int | None,
    g: Graph,
    layer: RelationalAttention,
    x_MSD: str,
    edges_MSJE: str,
    features_MSJF: str,
) -> str:
    heads, inner = layer.heads, layer.qkv.out_features // 3
    qkv_MSHF = g("Reshape", g("MatMul", x_MSD, _by_head(layer)), [0, 0, heads, -1])
    swap = [0, 2, 1, 3]
    query_MHSP, key_MHOP, value_MHOP = g.split(
        g("Transpose", qkv_MSHF, perm=swap), [inner // heads] * 3
    )
    match_MHSJ = g("MatMul", query_MHSP, g("Transpose", key_MHOP, perm=[0, 1, 3, 2]))
    if projectiles is None:
        rest = g("Sub", g("Shape", edges_MSJE, start=2, end=3), 1)
        match_MHSJ = g("Pad", match_MHSJ, g("Concat", [0] * 7, rest, axis=0))
    elif projectiles:
        match_MHSJ = g("Pad", match_MHSJ, [0] * 7 + [projectiles])
    present_MSJ1 = g("Slice", features_MSJF, [EDGE_PRESENT], [EDGE_PRESENT + 1], [3])
    absent_MSJ1 = g("Mul", g("Sub", present_MSJ1, 1.0), ABSENT)
    bias_MSJH = g("Add", g.layer(layer.edge_bias, edges_MSJE), absent_MSJ1)
    scores_MHSJ = g("Add", g("Transpose", bias_MSJH, perm=[0, 3, 1, 2]), match_MHSJ)
    weights_MHSO = weights_MHSJ = g("Softmax", scores_MHSJ, axis=3)
    if projectiles != 0:
        weights_MHSO = g("Slice", weights_MHSJ, [0], [-projectiles if projectiles else 1], [3])

    players_MSHP = g("Transpose", g("MatMul", weights_MHSO, value_MHOP), perm=swap)
    edges_MSHE = g("MatMul", g("Transpose", weights_MHSJ, perm=swap), edges_MSJE)
    mixed_MSF = g("Reshape", g("Concat", players_MSHP, edges_MSHE, axis=3), [0, 0, -1])
    # A head has mixed every edge feature, and owns only its share: the others' weights are zero.
    players_ID, edges_ED = layer.out.weight.t().split([inner, layer.edge_bias.in_features])
    owns_HE1 = torch.eye(heads).repeat_interleave(len(edges_ED) // heads, dim=1)[..., None]
    out_HFD = torch.cat((players_ID.unflatten(0, (heads, -1)), owns_HE1 * edges_ED), dim=1)
    return g("MatMul", mixed_MSF, out_HFD.flatten(0, 1))


def _by_head(layer: RelationalAttention) -> Tensor:
    """DF: each head's query, scaled, then its key and its value."""
    query_HPD, key_HPD, value_HPD = layer.qkv.weight.unflatten(0, (3, layer.heads, -1))
    scaled_HPD = query_HPD * query_HPD.shape[1] ** -0.5
    return torch.cat((scaled_HPD, key_HPD, value_HPD), dim=1).flatten(0, 1).t()
