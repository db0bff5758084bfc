"""The files of a bot directory, and of a team of two of that bot."""

import json
import re
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from sparring.errors import SparringError
from sparring.games.tankroyale import bot
from sparring.model.delay import Delayed, undelayed
from sparring.model.export.script import Script
from sparring.model.networks.policy import Policy
from sparring.model.tracing import Lacking

API, TEAM = "robocode-tank-royale>=1.1,<2", "Twins"
CHECKED_DECISIONS, WRONG_BEYOND = 16, 1e-2
SH = """#!/bin/sh
cd -- "$(dirname -- "$0")" || exit
exec "${PYTHON:-python3}" -B NAME.py
"""
CMD = """@echo off
cd /d "%~dp0"
if not defined PYTHON set PYTHON=python
"%PYTHON%" -B NAME.py >nul
"""
RULE = '''"""In Sparring these mark what is compiled. Here the same functions run as they are."""

Array = list


def rule(function):
    return function


inline_rule = rule
'''


class _Python(Script):
    declaration = "{} = {}"

    def _matrix(self, weight_OI: Tensor, bias_O: Tensor | None) -> int:
        bias_O = weight_OI.new_zeros(len(weight_OI)) if bias_O is None else bias_O
        self.matrices.append(list(zip(bias_O.tolist(), weight_OI, strict=True)))
        return len(self.matrices) - 1

    def source(self, delay: int) -> str:
        def listed(values: Tensor) -> str:
            return f"[{','.join(repr(float(f'{each:.6g}')) for each in values.tolist())}]"

        *body, last = self.lines
        lines = [
            "",
            "",
            "def logits(observation):",
            *(f"    {line}" for line in body),
            f"    return _delayed({last.removeprefix('return ')}, {delay})"
            if delay
            else f"    {last}",
            "",
            "",
        ]
        lines += [f"_numbers.append({listed(values)})" for values in self.numbers]
        for rows in self.matrices:
            lines += [
                "_matrices.append([",
                *(f"({bias:.6g}, {listed(row)})," for bias, row in rows),
                "])",
            ]
        return _read(__package__, "network.py") + "\n".join(lines) + "\n"


@torch.no_grad()
def bot_files(actor: Policy | Delayed, name: str) -> dict[str, bytes]:
    """By path, from the root that the GUI is given."""
    policy, delay = undelayed(actor)
    try:
        if policy.shared_game:
            raise Lacking("pass that seats share")
        network = _Python(policy, list(policy.spec.parts)).source(delay)
    except Lacking as lacking:
        raise SparringError(
            f"the network {policy.kind} cannot be written as plain Python, which has no {lacking}: "
            "use export.format=onnx, or one of Sparring's networks"
        ) from lacking
    _check(actor, network)
    about = {
        "name": name,
        "version": "1.0",
        "authors": ["Sparring"],
        "description": "Trained with Sparring.",
    }
    own = {
        f"{name}.json": _json(about | {"platform": "Python", "programmingLang": "Python 3"}),
        f"{name}.py": _read(__package__, "tank.py"),
        f"{name}.sh": SH.replace("NAME", name),
        f"{name}.cmd": CMD.replace("NAME", name).replace("\n", "\r\n"),
        "requirements.txt": f"{API}\n",
        "network.py": network,
        "rule.py": RULE,
    }
    for file in sorted(each.name for each in files(bot).iterdir()):
        if re.fullmatch(r"[a-z]+\.py", file):
            own[file] = _read(bot.__name__, file)
    if len({file.lower() for file in own}) < len(own):
        raise SparringError(f"export.name={name} is also a module of the bot: choose another")
    team = _json(about | {"name": name + TEAM, "teamMembers": [name, name]})
    found = {f"{name}/{file}": text for file, text in own.items()}
    return {
        path: text.encode()
        for path, text in (found | {f"{name}{TEAM}/{name}{TEAM}.json": team}).items()
    }


def _json(about: dict[str, Any]) -> str:
    return json.dumps(about, indent=2) + "\n"


def _read(package: str, file: str) -> str:
    """With its imports of Sparring turned into those of its new neighbours."""
    text = files(package).joinpath(file).read_text(encoding="utf-8")
    text = text.replace(f"from {bot.__name__} import", "import")
    return re.sub(r"from sparring[\w.]*\.(\w+) import", r"from \1 import", text)


def _check(policy: Policy | Delayed, network: str) -> None:
    written: dict[str, Any] = {}
    exec(network, written)
    rng, state = torch.Generator().manual_seed(0), policy.initial_state(1, 1)
    seen = policy.spec.zeros(1, 1, "cpu")
    for decision in range(CHECKED_DECISIONS):
        seen["tokens"].fill_(1)
        given = {
            "token": [1.0],
            "private": seen["private"].uniform_(-1, 1, generator=rng).flatten().tolist(),
        }
        logits_L = policy.assess(seen, torch.tensor([decision == 0]), state)[0].flatten()
        if (
            not (apart := (torch.tensor(written["logits"](given)) - logits_L).abs().max())
            <= WRONG_BEYOND
        ):
            raise SparringError(
                f"the bot was not exported: in plain Python it is {apart:.2g} from torch"
            )
