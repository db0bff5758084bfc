"""Brings up to date a model card that its user has edited, and keeps every edit.

A card's facts are the passages that depend on the weights. An export notes them word for word, so
the next one can replace those that still stand as they were written.
"""

import re
from collections.abc import Mapping

import yaml

from sparring.analysis.model_card import INDEX, TITLE, Card, with_table
from sparring.errors import SparringError

FRONT_MATTER = r"\A\s*---[ \t]*\n.*?^---[ \t]*\n"
INDEX_BLOCK = r"^model-index:.*(\n[ -](?!--).*)*"
NOTICE = (
    "> **The weights have changed since this card was edited.** Figures that were written or "
    "changed by hand may be of the earlier ones: check them, then delete this note."
)
FIGURE = r"\d\s*%|\d+ wins|mean return"
ADDED = "## The current weights"

# An export that noted no facts has them in these words.
RATE = r"[\d.]+% \(95% interval [\d.]+% to [\d.]+%\)"
WORDING = {
    INDEX: r"^model-index:\n- name: .+\n  results:\n  - task:\n.+\n    dataset:\n.+\n.+\n"
    r"    metrics:(\n    - type: (win_rate|kill_share)\n      value: [\d.]+)+$",
    TITLE: r"^# `[^`]+`: a bot for \w+",
    "network": r"It is [\w ,]+\. It has [\d,]+ parameters, and was trained with Sparring on "
    r"version \d+ of the game's rules\. It decides every \d+ ms\.",
    "conditions": r"Measured on `model\.onnx` as it was exported, in the simulator, on [\w .-]+, "
    r"with \d+ players, a limit of [\d.]+ s and seed \d+\.",
    "score": rf"^\| against `[^`]+` \| \d+ wins, \d+ draws, \d+ losses in \d+ matches; win rate "
    rf"{RATE}; (no kills|kill share {RATE}) \|",
    "parity": r"^\| the largest difference from torch, over [\d,]+ decisions with \d+ resets \| "
    r"(`\w+` [\d.e+-]+(, )?)+ \|",
    "speed": r"^\| one match's decision on one \w* thread, in onnxruntime \| [\d.]+ ms, the "
    r"median \|",
}


def find_facts(card: str) -> dict[str, str]:
    """By their wording. One that is there twice is left out, since either may be the user's."""
    found = {name: list(re.finditer(words, card, re.M)) for name, words in WORDING.items()}
    return {name: matches[0][0] for name, matches in found.items() if len(matches) == 1}


def revise(card: str, old: Mapping[str, str], new: Card, same_weights: bool) -> str:
    """`old` has the earlier facts. One that was edited stays, and the new one is added below."""
    front = match[0] if (match := re.match(FRONT_MATTER, card, re.S | re.M)) else ""
    body, missing = card[len(front) :], {}
    for name, fact in new.facts.items():
        if name == INDEX:
            front = _with_index(front, old.get(INDEX, ""), fact, same_weights)
        elif name in old and old[name] in body:
            body = body.replace(old[name], fact, 1)
        elif name != TITLE and fact != old.get(name):
            missing[name] = fact
    if same_weights:
        return front + body
    by_hand = "\n".join(set(body.splitlines()) - set(new.text.splitlines()))
    if (missing or re.search(FIGURE, by_hand)) and NOTICE not in body:
        body = f"\n{NOTICE}\n\n" + body.lstrip("\n")
    if missing:
        body = "\n\n".join((body.rstrip("\n"), ADDED, *with_table(missing))) + "\n"
    return front + body


def _with_index(front: str, old: str, new: str, same_weights: bool) -> str:
    """The Hub shows these results with no note beside them, and lays their YAML out anew."""
    if not (block := re.search(INDEX_BLOCK, front, re.M)):
        return front
    if _parsed(block[0]) == _parsed(old):
        return front[: block.start()] + new + front[block.end() :]
    if same_weights:
        return front
    raise SparringError(
        "its model-index was changed, and would give other weights' results: take it out"
    )


def _parsed(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text
