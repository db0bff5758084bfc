"""Finds networks by name. Only the one that is asked for is imported.

Shapes: B observers (in a shared pass, seats and matches), T decisions, D width, H action heads.
"""

import copy
import functools
import operator
from dataclasses import astuple
from importlib.metadata import entry_points
from typing import Any

import torch
from torch import Tensor

from sparring.core.failures import describe_failure
from sparring.core.spaces import EnvSpec, Observation
from sparring.errors import SparringError, check_choice
from sparring.model.layers.mamba2 import StateUse, state_use
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState
from sparring.model.networks.roles import Roles
from sparring.model.networks.world_model import WorldModel
from sparring.model.probe import agree, random_segment

GROUP, KEY = "sparring.networks", "train.rl.policy_type"
BUILT_IN: dict[str, type[Policy]] = {WorldModel.kind: WorldModel, Mlp.kind: Mlp}
# A network's trial takes an episode in these pieces, as playing and learning do between them.
PIECES = (
    (slice(2, 3), StateUse.OVERWRITE),
    (slice(3, 5), StateUse.KEEP),
    (slice(5, 6), StateUse.OVERWRITE),
    (slice(6, 8), StateUse.DISCARD),
)


def is_installed(name: str) -> bool:
    return name in BUILT_IN or name in entry_points(group=GROUP).names


def find_network(name: str, key: str = KEY) -> type[Policy]:
    """`key` is the setting that gave the name, for error messages."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    everyones = entry_points(group=GROUP)
    check_choice(key, name, [*BUILT_IN, *sorted(everyones.names - BUILT_IN.keys())])
    entry, *others = entries = everyones.select(name=name)
    packages = " and ".join(sorted(each.dist.name if each.dist else each.value for each in entries))
    if others:
        raise SparringError(f"{key}={name} is registered by the packages {packages}: uninstall one")
    try:
        found = entry.load()
        if not (isinstance(found, type) and issubclass(found, Policy)):
            raise SparringError(f"{entry.value} is not a subclass of sparring.networks.Policy")
    except (Exception, SystemExit) as error:  # a plug-in's own code may raise anything
        raise SparringError(
            f"{key}={name}, of the package {packages}, failed to load: "
            + describe_failure(error, entry.value)
        ) from error
    return found


def new_policy(name: str, spec: EnvSpec, config: ModelConfig) -> Policy:
    """Each network is tried out first, Sparring's own too, since they are there to be edited."""
    if spec.roles:
        return Roles(spec, [new_policy(name, role, config) for role in spec.roles])
    network = find_network(name)
    try:
        policy = network(spec, config)
        with torch.random.fork_rng(devices=()):
            _try_out(network, spec, astuple(config))
    except Exception as error:
        own = isinstance(error, SparringError)
        cause = error if own else describe_failure(error, network.__module__)
        raise SparringError(f"the network {name} cannot play {spec.name}: {cause}") from error
    policy.kind = name
    return policy


@functools.cache
@torch.no_grad()
def _try_out(network: type[Policy], spec: EnvSpec, sizes: tuple[Any, ...]) -> None:
    torch.default_generator.manual_seed(0)
    policy = copy.deepcopy(network(spec, ModelConfig(*sizes)))  # as trainers do
    for each in policy.parameters():  # a layer that begins as zeros would hide what comes before
        each.copy_(each.where(each != 0, 0.1 * torch.randn_like(each)))
    seen_MT, first_MT = random_segment(spec, torch.default_generator)
    first_MT.fill_(False)[:, PIECES[0][0]] = True
    seen_BT, first_BT = policy.arranged(seen_MT, first_MT)
    seen_BT = policy.normalised(seen_BT)
    state = tuple(torch.zeros(*first_BT.shape[:-1], *shape) for shape in policy.state_shapes)
    latents_BTD, state = _checked_forward(policy, seen_BT, first_BT, state, StateUse.KEEP)

    one = (slice(None), slice(1)) if policy.shared_game else (slice(1),)  # match, or observer
    state = tuple(part[one] for part in state)
    for times, use in PIECES:
        now = *one, times
        seen = seen_BT.map(operator.itemgetter(now))
        found, state = _checked_forward(policy, seen, first_BT[now], state, use)
        if not agree([found], [latents_BTD[now]]):
            raise SparringError(
                "a few decisions at a time, it gives other latents than in a batch of sequences. "
                "It must forget all where `first` is true, keep the rest in its state, read "
                "neither later decisions nor other rows, and have no dropout or batch norm"
            )

    actions_BTH = torch.zeros(*first_BT.shape, len(spec.heads), dtype=spec.action_dtype)
    for name, loss_BT in policy.losses(latents_BTD, seen_BT, first_BT, actions_BTH).items():
        _expect(f"the loss {name}", loss_BT, tuple(first_BT.shape), "batch, time")


def _checked_forward(
    policy: Policy, seen_BT: Observation, first_BT: Tensor, state: RecurrentState, use: StateUse
) -> tuple[Tensor, RecurrentState]:
    seen, given = seen_BT.map(torch.clone), tuple(map(torch.clone, state))
    with state_use(use):
        found = policy(seen, first_BT, given)
    if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[1], tuple | list)):
        raise SparringError("`forward` must return its latents and a tuple, which is its state")
    latents_BTD, after = found
    _expect(
        "the latents", latents_BTD, (*first_BT.shape, policy.config.width), "batch, time, width"
    )
    if len(after) != len(state):
        raise SparringError(f"its state has {len(after)} tensors, and `state_shapes` {len(state)}")
    if use is not StateUse.DISCARD:
        for at, (new, old) in enumerate(zip(after, state, strict=True)):
            _expect(f"state[{at}]", new, tuple(old.shape), f"batch, *state_shapes[{at}]")
    if use is not StateUse.OVERWRITE and not all(map(torch.equal, given, state)):
        raise SparringError("`forward` changed the state that it was given: return a new one")
    if not all(torch.equal(seen[name], part) for name, part in seen_BT.items()):
        raise SparringError("`forward` changed its observation in place: change a copy")
    return latents_BTD, tuple(after)


def _expect(what: str, found: object, shape: tuple[int, ...], meaning: str) -> None:
    if not isinstance(found, Tensor):
        raise SparringError(f"{what} must be a tensor, not a {type(found).__name__}")
    if found.shape != shape or found.dtype != torch.float32:
        raise SparringError(
            f"{what} must be float32 of the shape ({meaning}), here {shape}, "
            f"not {str(found.dtype).removeprefix('torch.')} of {tuple(found.shape)}"
        )
