"""Reads the spaces of a Godot game from its `env_info`, in any of the plug-in's versions."""

import math
from typing import Any, NamedTuple

from sparring.errors import SparringError
from sparring.sources.godot.wire import Message
from sparring.sources.spaces import MOST_ROLES, Role, Space, Spaces, box, choices

SHARED = "shared_policy"
MOST_AGENTS = 4096  # of a process


class Cast(NamedTuple):
    spaces: Spaces
    roles: list[int]  # of each agent


def cast_of(info: Message) -> Cast:
    try:
        count = int(info["n_agents"])
        if not 1 <= count <= MOST_AGENTS:
            raise SparringError(
                f"the game has {count} agents that train: give it 1 to {MOST_AGENTS}"
            )
        # Old plug-ins give one space for all agents, and no names.
        seen, acted = (
            each if isinstance(each, list) else [each] * count
            for each in (info["observation_space"], info["action_space"])
        )
        names = info.get("agent_policy_names") or [SHARED] * count
        everyones = [
            Role(str(name), _parts(observation, _observed), _parts(action, _acted))
            for _, name, observation, action in zip(range(count), names, seen, acted, strict=True)
        ]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise SparringError(f"the game's env_info cannot be read: {error!r}") from error
    by_name = {role.name: role for role in everyones}
    if odd := next((role for role in everyones if role != by_name[role.name]), None):
        raise SparringError(
            f"the agents of the policy {odd.name} differ in their spaces: give each kind a "
            "policy_name of its own"
        )
    if len(by_name) > MOST_ROLES:
        raise SparringError(f"the game has {len(by_name)} policies, and the limit is {MOST_ROLES}")
    places = {name: at for at, name in enumerate(by_name)}
    spaces = Spaces(list(by_name.values()), agents=places if len(places) > 1 else None)
    return Cast(spaces, [places[role.name] for role in everyones])


def has_camera(spaces: Spaces) -> bool:
    return any("hex" in part for role in spaces.roles for _, part in role.observation["parts"])


def _parts(space: Message, read: Any) -> Space:
    return {"kind": "dict", "parts": [[name, read(name, part)] for name, part in space.items()]}


def _observed(name: str, part: Message) -> Space:
    if part["space"] == "discrete":
        return choices([int(part["size"])], (), 0, "int64")
    if part["space"] != "box":
        raise SparringError(f"the observation `{name}` is a {part['space']}: use box or discrete")
    shape = [int(each) for each in part["size"]]
    if "2d" not in name or len(shape) != 3:
        return box([math.prod(shape)], -1.0, 1.0, "float32")
    if shape[0] <= 4:  # Godot 4 declares the channels first, and sends them last
        return box([*shape[1:], shape[0]], 0, 255, "uint8") | {"hex": "uint8"}
    return box([shape[1], shape[0], shape[2]], 0, 255, "uint8") | {"hex": "float16"}


def _acted(name: str, part: Message) -> Space:
    kind, size = part["action_type"], int(part["size"])
    if kind not in ("discrete", "continuous"):
        raise SparringError(f"the action `{name}` is {kind}: use discrete or continuous")
    return choices([size], (), 0, "int64") if kind == "discrete" else box([size], -1, 1, "float32")
