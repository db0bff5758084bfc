"""A library's sources: bot.c as it is, and a header of all that depends on the game and the bot."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sparring.core.spaces import Continuous
from sparring.errors import SparringError
from sparring.games import embedding as e
from sparring.games.embedding import PLAYERS, Buffer, Call
from sparring.kernels.rng import decision_key, uniform
from sparring.kernels.rule import Array, rule
from sparring.model.distribution import LOG_DEVIATIONS
from sparring.model.export.c.interface import HERE, PROJECTILES, Interface, count_of, members
from sparring.model.export.c.network import Network, literal
from sparring.model.export.c.rules import WORDS, buffers_in
from sparring.model.networks.policy import Policy
from sparring.model.tracing import Lacking

CLOCK = Buffer("clock", (2,), "int64")  # the seed, and the decisions so far


@rule
def draw_match(m: int, clock: Array, draws: Array) -> None:
    """An even draw for each head of each seat."""
    for seat in range(draws.shape[1]):
        for head in range(draws.shape[2]):
            draws[m, seat, head] = uniform(decision_key(clock[0], seat, clock[1]), head)


def rule_calls(interface: Interface) -> dict[str, tuple[Call, Sequence[Buffer]]]:
    """By their names in C, each with the buffers that the library's table begins with."""
    embedding, spec = interface.embedding, interface.spec
    draws = Buffer("draws", (1, PLAYERS, len(spec.heads)))
    calls = {f"rule_prepare_{at}": call for at, call in enumerate(embedding.prepare)}
    calls |= {"rule_observe": embedding.observe, "rule_draw": Call(draw_match, (CLOCK, draws))}
    if embedding.controller:
        calls["rule_control"] = embedding.controller.call
    own = e.SIZES, e.TEAMS, e.TILES, e.actions(spec), embedding.snapshot
    buffers = buffers_in([own, *(call.arguments for call in calls.values())])
    return {name: (call, buffers) for name, call in calls.items()}


def sources(
    interface: Interface, policy: Policy, teams: Iterable[Sequence[int]]
) -> dict[str, bytes]:
    """`teams` are those of the seats, for each number of players."""
    try:
        network = Network(policy)
    except Lacking as lacking:
        raise SparringError(
            f"export.format=c cannot write the network {policy.kind}, since it has no {lacking}: "
            "export it as ONNX, or train world_model or mlp"
        ) from lacking
    lines = (
        *_sizes(interface, policy),
        f"static const int32_t TEAMS[][SPARRING_MAX_PLAYERS] = {_list(map(_list, teams))};",
        *_table(interface, policy, network),
        *_rules(interface),
        *_state(interface),
        *_controls(interface),
        'static alignas(16) const uint8_t WEIGHT_BYTES[] = {\n#embed "weights.bin"\n};',
        "#define WEIGHTS ((const float *)WEIGHT_BYTES)",
        "static const float *network(int players, const Parts *parts, float *memory, float *room)",
        "{",
        *network.lines,
        "}",
    )
    texts = {
        **{name: interface.filled(name) for name in ("bot.c", "layers.h")},
        f"{interface.library}.h": interface.header(),
        "generated.h": interface.renamed("\n".join(lines) + "\n"),
    }
    copied = {"platform.h": (HERE / "platform.h").read_bytes(), "weights.bin": network.weights}
    return {name: text.encode() for name, text in texts.items()} | copied


def _list(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _sizes(interface: Interface, policy: Policy) -> Iterator[str]:
    spec, tiles = interface.spec, interface.embedding.tiles
    constants = {
        "TOKEN": len(spec.token_features),
        "EDGE": len(spec.edge_features),
        "PRIVATE": len(spec.private_features),
        "SEEN": spec.seen_projectiles,
        "HEAD_COUNT": len(spec.heads),
        "MEMORY": sum(map(math.prod, policy.state_shapes)),
        "SHARED_PASS": int(policy.shared_game is not None),
        "TILE_PIXELS": tiles.pixels if tiles else 0,
        "LIKELIEST": int(not policy.sample),
        "LEAST_DEVIATION": literal(LOG_DEVIATIONS[0]),
        "MOST_DEVIATION": literal(LOG_DEVIATIONS[1]),
    }
    yield from (f"#define {name} ({value})" for name, value in constants.items())
    allowed = tiles.symbols.encode() if tiles else b""
    yield f"static const uint8_t IS_TILE[] = {_list(int(c in allowed) for c in range(256))};"


def _table(interface: Interface, policy: Policy, network: Network) -> Iterator[str]:
    remembering = (PLAYERS if policy.shared_game else "seat_count", "MEMORY")
    buffers = [
        *rule_calls(interface)["rule_observe"][1],
        Buffer("memory", remembering),
        Buffer("next_memory", remembering),
        Buffer("room", (network.room,)),
        Buffer("seen", (f"{PLAYERS} * (EDGE + TOKEN) + SEEN * EDGE",)),
        Buffer("next_logits", ("seat_count", interface.spec.logits)),
        Buffer("queue", (interface.delay + 1, "seat_count", interface.spec.logits)),
    ]
    yield f"enum {_list([*(f'B_{each.name.upper()}' for each in buffers), 'BUFFERS'])};"
    sizes = PLAYERS, "seat_count", "width", "height", "rows", "columns"
    yield f"static void describe(Buffer *table, int64_t {', int64_t '.join(sizes)}) {{"
    for at, each in enumerate(buffers):
        shape = *each.shape, *[1] * (WORDS - 1 - len(each.shape))
        yield f"table[{at}] = (Buffer){_list((np.dtype(each.dtype).itemsize, _list(shape)))};"
    yield "}"


def _rules(interface: Interface) -> Iterator[str]:
    names = list(rule_calls(interface))
    yield from (f"int32_t {name}(int64_t table);" for name in names)
    for step in ("prepare", "control"):
        calls = [f"{name}(table)" for name in names if name.startswith(f"rule_{step}")]
        yield f"static int {step}(int64_t table) {{ return {' || '.join(calls) or 0}; }}"


def _state(interface: Interface) -> Iterator[str]:
    body = []
    for group in interface.embedding.groups:
        fields = [
            _list((f'"{place}"', *map(literal, each.limits[:2]), int(each.limits.whole)))
            for each in members(group)
            for place in each.places
        ]
        buffer = f"B_{getattr(interface.embedding.snapshot, group.tensor).name.upper()}"
        facts = f'"{group.name}"', buffer, group.column, len(fields), f"{group.name}_fields"
        yield f"static const Field {group.name}_fields[] = {_list(fields)};"
        yield f"static const Group {group.name}_group = {_list(facts)};"
        rows = f"table[{buffer}].shape[1]"
        counts = f"state->{count_of(group)}, {0 if group.name == PROJECTILES else rows}, {rows}"
        given = (
            f"&{group.name}_group, state->{group.name}, {counts if count_of(group) else '1, 1, 1'}"
        )
        body.append(f"if (!error) error = take(bot, table, {given});")
    yield "static int32_t take_state(SparringBot *bot, Buffer *table, const SparringState *state) {"
    yield from ("int32_t error = SPARRING_OK;", *body, "return error;", "}")


def _controls(interface: Interface) -> Iterator[str]:
    spec, controller = interface.spec, interface.embedding.controller
    heads = [
        _list(
            (h.size, 1, literal(h.low), literal(h.high)) if isinstance(h, Continuous) else [h.size]
        )
        for h in spec.heads
    ]
    yield f"static const Head HEADS[] = {_list(heads)};"
    yield f"typedef {'float' if spec.action_dtype.is_floating_point else 'int32_t'} Action;"
    values = [f"AT(Action, B_ACTIONS)[seat * HEAD_COUNT + {at}]" for at in range(len(heads))]
    if controller:
        output, count = f"AT(float, B_{controller.output.name.upper()})", len(controller.controls)
        values += [f"{output}[seat * {count} + {at}]" for at in range(count)]
    yield "static void write_controls(SparringControls *to, const Buffer *table, int seat) {"
    for control, value in zip(interface.controls[:-1], values, strict=True):
        yield f"to->{control.name} = {value};"
    yield "}"
