"""The two files that describe an export: its model card, and its config."""

import itertools
import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import yaml

from sparring.core.names import ROLE
from sparring.core.source import EnvironmentConfig, Source
from sparring.core.spaces import Continuous, EnvSpec, Head
from sparring.evaluation.parity import Parity
from sparring.evaluation.results import Returns, Summary
from sparring.games.interface import GameSpec
from sparring.model.delay import Delayed, undelayed
from sparring.model.distribution import LOG_DEVIATIONS
from sparring.model.export.ports import FORMAT_VERSION, Port, ports_of
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Policy
from sparring.model.networks.world_model import WorldModel

FORMAT = "sparring export"
TASK = "reinforcement-learning"
GAME_NOTES = "model_card.md"  # in a game's folder: what its features and choices mean
INDEX, TITLE, ROWS = "model-index", "title", ("score", "parity", "speed")  # names of facts
KINDS = {
    WorldModel.kind: "a recurrent world model of Mamba2 and relational attention",
    Mlp.kind: "an MLP, which has no memory",
}
MEANINGS = {
    "tokens": "each player's own features",
    "player_edges": "`[m, i, j]` is player `j` as player `i` sees it. `present` is 1 where `i` is "
    "`j`, and 0 for a player that is not seen.",
    "projectile_edges": "the projectiles that each player sees; a row of zeros for none",
    "private": "what only that seat knows. It changes no other seat's outputs, so give zeros for "
    "the seats that you do not play.",
    "legal": "for each logit, whether that choice may be made now; true for a continuous head",
    "role": "one-hot: the seat's place among the roles of `spaces` in config.json. Only the parts "
    "and heads that are named after that role count.",
    "first": "true at a match's first decision, which wipes that match's state",
    "state": "the last decision's `next_state`; zeros at the start",
    "logits": "the log odds of each head's choices, one head after another",
    "value": "the discounted reward that each seat expects, on the scale of its training",
    "next_state": "what each seat remembers. Give it back as `state`.",
}
PARTS = {
    "Vector": "the game's numbers, flattened",
    "Integers": "each is one of so many values, counted from 0: `counts` in config.json",
    "EntitySet": "a row for each entity: 1, then its numbers. One that begins with 0 is not read.",
    "Image": "pixels from 0 to 255, by row, column and channel",
}
FEATURES = {"Tokens": "token_features", "Edges": "edge_features", "Private": "private_features"}
SAMPLING = {
    Head: "An action is one choice for each head. Sample it from the softmax of the head's logits, "
    "as in training and in the results above.",
    Continuous: "A head with a range has two logits: the mean of a Gaussian, and the log of its "
    f"standard deviation, to be held from {LOG_DEVIATIONS[0]:g} to {LOG_DEVIATIONS[1]:g}. Sample "
    "it, clip the sample to -1 and 1, and stretch that to the range.",
}
LIKELIEST = (
    "This bot takes its likeliest action, as in the results above: the choice with the largest "
    "logit or, for a head with a range, its first logit, clipped to -1 and 1 and stretched to it."
)
CAVEAT = "A draw is not a win. Against other opponents, and on a live server, it may do worse."


@dataclass(frozen=True)
class Measured:
    opponent: str | None  # None where nobody competes
    environment: EnvironmentConfig
    maps: str
    seed: int
    summary: Summary | Returns
    parity: Parity
    decision_ms: float
    sha256: str  # of the ONNX file


@dataclass(frozen=True)
class Card:
    text: str
    facts: dict[str, str]  # the passages of the text that depend on the weights, by name


def model_config(actor: Policy | Delayed) -> dict[str, Any]:
    spec, (inputs, outputs), (policy, delay) = actor.spec, ports_of(actor), undelayed(actor)
    config = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sparring_version": version("sparring"),
        "game": spec.name,
        "rules_version": spec.rules_version,
        "decision_seconds": spec.decision_seconds,
        "policy_type": policy.kind,
        "model": policy.config.stored(),
        **({"delay_decisions": delay} if delay else {}),
        "inputs": {name: port._asdict() for name, port in inputs.items()},
        "outputs": {name: port._asdict() for name, port in outputs.items()},
        "heads": [asdict(head) | {"size": head.size} for head in spec.heads],
    }
    if any(isinstance(head, Continuous) for head in spec.heads):
        config["log_deviations"] = LOG_DEVIATIONS
    if isinstance(spec, GameSpec):
        return config | {key: getattr(spec, key) for key in FEATURES.values()}
    parts = {name: {"kind": type(p).__name__, **asdict(p)} for name, p in spec.parts.items()}
    return config | {"parts": parts, "spaces": json.loads(spec.spaces or "null")}


def model_card(name: str, actor: Policy | Delayed, game: Source, measured: Measured) -> Card:
    spec, notes, (policy, delay) = game.spec, game.folder() / GAME_NOTES, undelayed(actor)
    kind = KINDS.get(policy.kind, f"the network {_code(policy.kind)}")
    pace = f" It decides every {1000 * spec.decision_seconds:.0f} ms."
    late = f" It has a reaction delay of {delay} decision{'s' * (delay > 1)} inside." * (delay > 0)
    playing = '    bot = sparring.load("FOLDER/model.onnx")'
    if simulated := isinstance(spec, GameSpec):
        playing = f"    sparring mode=evaluate game={spec.name} team1=FOLDER"
        playing += f" team2={spec.scripted[-1]}" if measured.opponent else ""
    parameters = sum(each.numel() for each in policy.parameters())
    place = "simulator" if simulated else "game"
    results = _results(spec, measured, place, "s" if simulated else "decisions")
    facts = {
        INDEX: _yaml({INDEX: [_index_entry(name, spec, measured)]}),
        TITLE: f"# {_code(name)}: a bot for {spec.name}",
        "network": f"It is {kind}. It has {parameters:,} parameters, and was trained with Sparring "
        f"on version {spec.rules_version} of the game's rules.{pace * simulated}{late}",
        **results,
        **port_tables(model_config(actor)),
    }
    # What the Hub reads. The licence is for whoever trained the bot to add.
    front = {"library_name": "sparring", "pipeline_tag": TASK, "tags": [TASK, "onnx", spec.name]}
    conditions, table = with_table(results)
    sections = [
        f"---\n{_yaml(front)}\n{facts[INDEX]}\n---",
        facts[TITLE],
        facts["network"],
        _table(
            ("file", "holds"),
            [
                ("`model.onnx`", "one decision, for any ONNX runtime"),
                ("`model.safetensors`", "the weights, to train further, and the run's config"),
                ("`config.json`", "the sizes and names on this page"),
                (
                    "`sample.npz`",
                    f"decisions in a row from the {place}, to test a port with: each input but "
                    "`state`, and the `logits` and `value` that they should give",
                ),
            ],
        ),
        "In Sparring, this folder is an agent:",
        playing,
        "## Results",
        f"{conditions} {CAVEAT}" if measured.opponent else conditions,
        table,
        "## Inputs and outputs",
        "`batch` is any number of matches, and `seats` the number of players in each. One run "
        "decides for every seat: take the outputs of those that you play. The game must supply "
        "the features as Sparring works them out.",
        facts["inputs"],
        facts["outputs"],
        "## Actions",
        *dict.fromkeys(SAMPLING[type(head)] if policy.sample else LIKELIEST for head in spec.heads),
        _heads(spec),
        *(_features(spec) if isinstance(spec, GameSpec) else ()),
        *([notes.read_text(encoding="utf-8-sig").strip()] if notes.is_file() else []),
    ]
    return Card("\n\n".join(sections) + "\n", facts)


def port_tables(config: Mapping[str, Any]) -> dict[str, str]:
    """The facts `inputs` and `outputs`, from what `model_config` gave."""
    tables, meanings = {}, MEANINGS.copy()
    for name, part in config.get("parts", {}).items():
        meanings[name] = MEANINGS[name] if name == ROLE else PARTS[part["kind"]]
    for kind in ("input", "output"):
        ports = config[f"{kind}s"].items()
        rows = [(f"`{name}`", f"`{Port(**port)}`", meanings[name]) for name, port in ports]
        tables[f"{kind}s"] = _table((kind, "type and shape", "meaning"), rows)
    return tables


def with_table(facts: Mapping[str, str]) -> list[str]:
    """Paragraphs, the last of which gathers the facts that are rows of the results."""
    rows = [fact for name, fact in facts.items() if name in ROWS]
    table = ["\n".join((_table(("what", "figure"), ()), *rows))] if rows else []
    return [fact for name, fact in facts.items() if name not in ROWS] + table


def _index_entry(name: str, spec: EnvSpec, measured: Measured) -> dict[str, Any]:
    figures, against = asdict(measured.summary), measured.opponent
    result = {
        "task": {"type": TASK},
        "dataset": {
            "type": spec.name,
            "name": f"{spec.name} against {against}" if against else spec.name,
        },
        "metrics": [
            {"type": kind, "value": round(figures[kind], 4)}
            for kind in ("win_rate", "kill_share", "mean_return")
            if figures.get(kind) is not None
        ],
    }
    return {"name": name, "results": [result]}


def _results(spec: EnvSpec, measured: Measured, place: str, unit: str) -> dict[str, str]:
    environment, parity = measured.environment, measured.parity
    differences = ", ".join(f"`{name}` {most:.1e}" for name, most in parity.differences.items())
    players = f"{environment.max_ships} player" + "s" * (environment.max_ships > 1)
    against = f"against {_code(measured.opponent)}" if measured.opponent else "in every seat"
    return {
        "conditions": "Measured on `model.onnx` as it was exported (its SHA-256 begins "
        f"`{measured.sha256[:12]}`), in the {place}, on {measured.maps}, with {players}, a limit "
        f"of {environment.match_seconds:g} {unit} and seed {measured.seed}.",
        "score": _row(against, measured.summary.describe(spec)),
        "parity": _row(
            f"the largest difference from torch, over {parity.steps:,} decisions with "
            f"{parity.resets} resets",
            differences,
        ),
        "speed": _row(
            f"one match's decision on one {platform.machine()} thread, in onnxruntime",
            f"{measured.decision_ms:.2f} ms, the median",
        ),
    }


def _heads(spec: EnvSpec) -> str:
    rows, ends = [], itertools.accumulate(head.size for head in spec.heads)
    for head, end in zip(spec.heads, ends, strict=True):
        effect = "always"
        if head.only_when:
            other, choice = head.only_when
            effect = f"when {_code(spec.heads[other].name)} is {choice}"
        choices = (
            str(head.size) if isinstance(head, Head) else f"from {head.low:g} to {head.high:g}"
        )
        rows.append((_code(head.name), choices, f"{end - head.size} to {end - 1}", effect))
    return _table(("head", "choices", "logits", "applies"), rows)


def _features(spec: GameSpec) -> list[str]:
    lists = [
        f"**{part}:** " + ", ".join(f"{index} {_code(name)}" for index, name in enumerate(names))
        for part, key in FEATURES.items()
        if (names := getattr(spec, key))
    ]
    return ["## Features", "By index in the last dimension.", *lists]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(_row(*cells) for cells in lines)


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _yaml(value: dict[str, Any]) -> str:
    return yaml.safe_dump(value, sort_keys=False).rstrip("\n")


def _code(text: str) -> str:
    """A name from a user, which can neither end its span or its cell nor be taken for markup."""
    return f"`{''.join(c if c.isprintable() and c not in '`|' else '_' for c in text)}`"
