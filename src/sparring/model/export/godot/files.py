"""The files that go into a Godot project, for each of the game's policies.

Shapes: T decisions, L logits.
"""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from sparring.core.spaces import Image, Integers, Observation
from sparring.errors import SparringError
from sparring.model.delay import Delayed, delayed, undelayed
from sparring.model.distribution import ActionDistribution
from sparring.model.export.godot.gdscript import GdScript
from sparring.model.export.godot.stock import Action, slots, stock_onnx
from sparring.model.export.session import Session
from sparring.model.networks.policy import Actor, Policy, RecurrentState
from sparring.model.networks.roles import Roles
from sparring.model.tracing import Lacking
from sparring.sources.spaces import Role, Spaces

SAMPLE_DECISIONS, IMAGE_DECISIONS = 64, 4
BOT = """\
## A bot that Sparring trained. Make one for each agent: see `act` and `reset` in runtime.gd.
extends "runtime.gd"


func _init() -> void:
\t_load(preload("{stem}_weights.tres"))
\t_heads = {heads}


func logits(observation: Dictionary) -> PackedFloat32Array:
\t{body}
"""


class AsStock(Actor):
    """Plays as the plug-in plays the ONNX file: with no memory, and the likeliest action."""

    sample = False

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.spec)
        self.policy, self.state_shapes = policy, policy.state_shapes

    def assess(
        self, observation_M: Observation, first_M: torch.Tensor, state: RecurrentState
    ) -> tuple[torch.Tensor, None]:
        return self.policy.assess(observation_M, torch.ones_like(first_M), state)[0], None


@torch.no_grad()
def godot_files(actor: Policy | Delayed) -> dict[str, bytes]:
    """By name. A bot with a camera or a delay has no ONNX file, which could not hold it."""
    policy, delay = undelayed(actor)
    roles, found = Spaces.read(policy.spec.spaces).roles, dict[str, bytes]()
    members = policy.members if isinstance(policy, Roles) else [policy]
    samples, bots = {}, []
    for at, (role, member) in enumerate(zip(roles, members, strict=True)):
        stem = f"bot_{at}_{re.sub(r'[^a-z0-9]+', '_', role.name.lower())}" if roles[1:] else "bot"
        keys, actions = [key for key, _ in role.observation["parts"]], _actions(role)
        try:
            script = GdScript(member, keys)
        except Lacking as lacking:
            raise SparringError(
                f"the network {policy.kind} cannot be written as GDScript, which has no {lacking}: "
                "use export.format=onnx, or one of Sparring's networks"
            ) from lacking
        if delay:
            script.lines[-1] = (
                f"return _delayed({script.lines[-1].removeprefix('return ')}, {delay})"
            )
        text = BOT.format(stem=stem, heads=json.dumps(actions), body="\n\t".join(script.lines))
        found[f"{stem}.gd"], found[f"{stem}_weights.tres"] = (
            text.encode(),
            script.resource().encode(),
        )
        samples[f"{stem}.gd"] = sample = _sample(member, keys, delay)
        bots.append(f'{json.dumps(role.name)}: preload("{stem}.gd")')
        if not (delay or any(isinstance(part, Image) for part in member.spec.parts.values())):
            found[f"{stem}.onnx"] = stock_onnx(member, keys, actions)
            _check_stock(found[f"{stem}.onnx"], member, actions, sample[0])
    for name in ("runtime.gd", "player.gd", "check.gd"):
        text = files(__package__).joinpath(name).read_text(encoding="utf-8")
        text = text.replace("var sample := true", f"var sample := {json.dumps(policy.sample)}")
        found[name] = text.replace("BOTS := {}", f"BOTS := {{{', '.join(bots)}}}").encode()
    return found | {"sample.json": json.dumps(samples).encode()}


def _actions(role: Role) -> list[Action]:
    return [
        (name, "discrete", part["counts"][0])
        if "counts" in part
        else (name, "continuous", part["shape"][0])
        for name, part in role.action["parts"]
    ]


def _sample(policy: Policy, keys: list[str], delay: int) -> list[dict[str, Any]]:
    """Two episodes of made-up observations, spread as the game's were."""
    assert policy.normaliser is not None
    actor = delayed(policy, delay)
    rng, state, decisions = torch.Generator().manual_seed(0), actor.initial_state(1, 1), []
    moments = dict(zip(policy.normaliser.names, policy.normaliser.moments, strict=True))
    images = any(isinstance(part, Image) for part in policy.spec.parts.values())
    for t in range(count := IMAGE_DECISIONS if images else SAMPLE_DECISIONS):
        seen, given = policy.spec.zeros(1, 1, "cpu"), dict[str, Any]()
        for key, (name, part) in zip(keys, policy.spec.parts.items(), strict=True):
            if isinstance(part, Integers):
                given[key] = seen[name].random_(part.counts[0], generator=rng).item()
            elif isinstance(part, Image):
                given[key] = seen[name].random_(generator=rng).numpy().tobytes().hex()
            else:
                seen[name].normal_(generator=rng).div_(moments[name].scale_F)
                given[key] = seen[name].add_(moments[name].mean_F).flatten().tolist()
        first = t % (count // 2) == 0
        logits_L = actor.assess(seen, torch.tensor([first]), state)[0].flatten()
        decisions.append({"first": first, "observation": given, "logits": logits_L.tolist()})
    return decisions


def _check_stock(
    content: bytes, policy: Policy, actions: list[Action], decision: dict[str, Any]
) -> None:
    """Read as the plug-in reads it, it must give the network's own action."""
    inputs = {
        key: torch.tensor(v).float().view(1, -1) for key, v in decision["observation"].items()
    }
    output = Session(Path("bot.onnx"), content)(inputs | {"state_ins": torch.ones(1)})["output"][0]
    found = [
        own.argmax()[None] if kind == "discrete" else own[:size]
        for (_, kind, size), own in zip(actions, output.split(slots(actions)), strict=True)
    ]
    right = ActionDistribution(torch.tensor([decision["logits"]]), policy.spec.heads).likeliest()
    if not torch.allclose(torch.cat(found).float(), right[0].float(), atol=1e-3):
        raise SparringError("the plug-in's ONNX file gives other actions than the network does")
