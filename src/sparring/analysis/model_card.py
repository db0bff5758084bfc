"""The two files that describe an export: its model card, and its config."""

import itertools
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import yaml

from sparring.core.source import EnvironmentConfig
from sparring.evaluation.parity import Parity
from sparring.evaluation.results import Summary
from sparring.games.interface import Game, GameSpec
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
    "first": "true at a match's first decision, which wipes that match's state",
    "state": "the last decision's `next_state`; zeros at the start",
    "logits": "the log odds of each head's choices, one head after another",
    "value": "the discounted reward that each seat expects, on the scale of its training",
    "next_state": "what each seat remembers. Give it back as `state`.",
}


@dataclass(frozen=True)
class Measured:
    opponent: str
    environment: EnvironmentConfig
    maps: str
    seed: int
    summary: Summary
    parity: Parity
    decision_ms: float
    sha256: str  # of the ONNX file


@dataclass(frozen=True)
class Card:
    text: str
    facts: dict[str, str]  # the passages of the text that depend on the weights, by name


def model_config(policy: Policy) -> dict[str, Any]:
    spec, (inputs, outputs) = policy.spec, ports_of(policy)
    assert isinstance(spec, GameSpec)
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sparring_version": version("sparring"),
        "game": spec.name,
        "rules_version": spec.rules_version,
        "decision_seconds": spec.decision_seconds,
        "policy_type": policy.kind,
        "model": asdict(policy.config),
        "inputs": {name: port._asdict() for name, port in inputs.items()},
        "outputs": {name: port._asdict() for name, port in outputs.items()},
        "heads": [asdict(head) for head in spec.heads],
        "token_features": spec.token_features,
        "edge_features": spec.edge_features,
        "private_features": spec.private_features,
    }


def model_card(name: str, policy: Policy, game: Game, measured: Measured) -> Card:
    spec, notes = game.spec, game.folder() / GAME_NOTES
    parameters = sum(each.numel() for each in policy.parameters())
    results = _results(measured)
    facts = {
        INDEX: _yaml({INDEX: [_index_entry(name, spec, measured)]}),
        TITLE: f"# {_code(name)}: a bot for {spec.name}",
        "network": f"It is {KINDS[policy.kind]}. It has {parameters:,} parameters, and was trained "
        f"with Sparring on version {spec.rules_version} of the game's rules. It decides every "
        f"{1000 * spec.decision_seconds:.0f} ms.",
        **results,
        **port_tables(model_config(policy)),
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
                    "decisions in a row from the simulator, to test a port with: each input but "
                    "`state`, and the `logits` and `value` that they should give",
                ),
            ],
        ),
        "In Sparring, this folder is an agent:",
        f"    sparring mode=evaluate game={spec.name} team1=FOLDER team2=expert",
        "## Results",
        f"{conditions} A draw is not a win. Against other opponents, and on a live server, it may "
        "do worse.",
        table,
        "## Inputs and outputs",
        "`batch` is any number of matches, and `seats` the number of players in each. One run "
        "decides for every seat: take the outputs of those that you play. The game must supply "
        "the features as Sparring works them out.",
        facts["inputs"],
        facts["outputs"],
        "## Actions",
        "An action is one choice for each head. Sample it from the softmax of the head's logits, "
        "as in training and in the results above.",
        _heads(spec),
        "## Features",
        "By index in the last dimension.",
        *_features(spec),
        *([notes.read_text(encoding="utf-8-sig").strip()] if notes.is_file() else []),
    ]
    return Card("\n\n".join(sections) + "\n", facts)


def port_tables(config: Mapping[str, Any]) -> dict[str, str]:
    """The facts `inputs` and `outputs`, from what `model_config` gave."""
    tables = {}
    for kind in ("input", "output"):
        ports = config[f"{kind}s"].items()
        rows = [(f"`{name}`", f"`{Port(**port)}`", MEANINGS[name]) for name, port in ports]
        tables[f"{kind}s"] = _table((kind, "type and shape", "meaning"), rows)
    return tables


def with_table(facts: Mapping[str, str]) -> list[str]:
    """Paragraphs, the last of which gathers the facts that are rows of the results."""
    rows = [fact for name, fact in facts.items() if name in ROWS]
    table = ["\n".join((_table(("what", "figure"), ()), *rows))] if rows else []
    return [fact for name, fact in facts.items() if name not in ROWS] + table


def _index_entry(name: str, spec: GameSpec, measured: Measured) -> dict[str, Any]:
    summary = measured.summary
    rates = {"win_rate": summary.win_rate, "kill_share": summary.kill_share}
    result = {
        "task": {"type": TASK},
        "dataset": {"type": spec.name, "name": f"{spec.name} against {measured.opponent}"},
        "metrics": [
            {"type": kind, "value": round(rate, 4)}
            for kind, rate in rates.items()
            if rate is not None
        ],
    }
    return {"name": name, "results": [result]}


def _results(measured: Measured) -> dict[str, str]:
    environment, parity = measured.environment, measured.parity
    differences = ", ".join(f"`{name}` {most:.1e}" for name, most in parity.differences.items())
    return {
        "conditions": "Measured on `model.onnx` as it was exported (its SHA-256 begins "
        f"`{measured.sha256[:12]}`), in the simulator, on {measured.maps}, with "
        f"{environment.max_ships} players, a limit of {environment.match_seconds:g} s and seed "
        f"{measured.seed}.",
        "score": _row(f"against {_code(measured.opponent)}", str(measured.summary)),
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


def _heads(spec: GameSpec) -> str:
    rows, ends = [], itertools.accumulate(head.size for head in spec.heads)
    for head, end in zip(spec.heads, ends, strict=True):
        effect = "always"
        if head.only_when:
            other, choice = head.only_when
            effect = f"when {_code(spec.heads[other].name)} is {choice}"
        rows.append((_code(head.name), str(head.size), f"{end - head.size} to {end - 1}", effect))
    return _table(("head", "choices", "logits", "applies"), rows)


def _features(spec: GameSpec) -> list[str]:
    parts = {
        "Tokens": spec.token_features,
        "Edges": spec.edge_features,
        "Private": spec.private_features,
    }
    return [
        f"**{part}:** " + ", ".join(f"{index} {_code(name)}" for index, name in enumerate(names))
        for part, names in parts.items()
        if names
    ]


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
