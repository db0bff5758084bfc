"""Finds networks by name. Only the one that is asked for is imported.

Shapes: B observers, T decisions, D width, H action heads.
"""

from importlib.metadata import entry_points

import torch
from torch import Tensor

from sparring.core.spaces import EnvSpec, Observation
from sparring.errors import SparringError, check_choice
from sparring.games.registry import describe_failure
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState
from sparring.model.networks.world_model import WorldModel

GROUP, KEY = "sparring.networks", "train.rl.policy_type"
BUILT_IN: dict[str, type[Policy]] = {WorldModel.kind: WorldModel, Mlp.kind: Mlp}
OBSERVERS, DECISIONS = 3, 5  # of the trial of another package's network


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
    """Another package's network is tried out first."""
    network = find_network(name)
    if name in BUILT_IN:
        return network(spec, config)
    try:
        policy = network(spec, config)
        policy.kind = name
        with torch.no_grad():
            _try_out(policy)
    except Exception as error:
        cause = describe_failure(error, network.__module__)
        raise SparringError(f"the network {name} cannot play {spec.name}: {cause}") from error
    return policy


def random_observation(spec: EnvSpec, matches: int, decisions: int) -> Observation:
    """Of two seats, and the same every time."""
    rng, zeros = torch.Generator().manual_seed(0), spec.zeros(matches * decisions, 2, "cpu")
    for part in filter(torch.is_floating_point, zeros.values()):
        part.normal_(generator=rng)
    return zeros.map(lambda part: part.unflatten(0, (matches, decisions)))


def _try_out(policy: Policy) -> None:
    spec, rows = policy.spec, (OBSERVERS, DECISIONS)
    seen_BT = spec.observed(random_observation(spec, *rows)).map(lambda part: part[:, :, 0])
    first_BT = torch.zeros(rows, dtype=torch.bool)
    first_BT[:, 2] = True
    state = tuple(torch.full((OBSERVERS, *shape), 0.5) for shape in policy.state_shapes)
    latents_BTD, _ = _checked_forward(policy, seen_BT, first_BT, state)

    state = tuple(torch.zeros_like(part[:1]) for part in state)
    for t in range(2, DECISIONS):
        now = slice(1), slice(t, t + 1)
        seen_11 = Observation((name, part[now]) for name, part in seen_BT.items())
        latents_11D, state = _checked_forward(policy, seen_11, first_BT[now], state)
        if not torch.allclose(latents_11D, latents_BTD[now], rtol=1e-3, atol=1e-3):
            raise SparringError(
                "a decision at a time, it gives other latents than in a batch of sequences. It "
                "must forget all where `first` is true, keep the rest in its state, and read "
                "neither later decisions nor other rows"
            )

    actions_BTH = torch.zeros(*rows, len(spec.heads), dtype=spec.action_dtype)
    for name, loss_BT in policy.losses(latents_BTD, seen_BT, first_BT, actions_BTH).items():
        _expect(f"the loss {name}", loss_BT, rows, "batch, time")


def _checked_forward(
    policy: Policy, seen_BT: Observation, first_BT: Tensor, state: RecurrentState
) -> tuple[Tensor, RecurrentState]:
    given = tuple(map(torch.clone, state))
    found = policy(seen_BT, first_BT, given)
    if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[1], tuple | list)):
        raise SparringError("`forward` must return its latents and a tuple, which is its state")
    latents_BTD, after = found
    _expect(
        "the latents", latents_BTD, (*first_BT.shape, policy.config.width), "batch, time, width"
    )
    if len(after) != len(state):
        raise SparringError(f"its state has {len(after)} tensors, and `state_shapes` {len(state)}")
    for at, (new, old) in enumerate(zip(after, state, strict=True)):
        _expect(f"state[{at}]", new, tuple(old.shape), f"batch, *state_shapes[{at}]")
    if not all(map(torch.equal, given, state)):
        raise SparringError("`forward` changed the state that it was given: return a new one")
    return latents_BTD, tuple(after)


def _expect(what: str, found: object, shape: tuple[int, ...], meaning: str) -> None:
    if not isinstance(found, Tensor):
        raise SparringError(f"{what} must be a tensor, not a {type(found).__name__}")
    if found.shape != shape or found.dtype != torch.float32:
        raise SparringError(
            f"{what} must be float32 of the shape ({meaning}), here {shape}, "
            f"not {str(found.dtype).removeprefix('torch.')} of {tuple(found.shape)}"
        )
