"""Games, networks and agents as a State, so that a rank needs none of the leader's files."""

from dataclasses import asdict

import torch

from sparring.agents.agent import Agent
from sparring.core.progress import State
from sparring.core.source import EnvFactory, EnvironmentConfig, Source
from sparring.core.spaces import EnvSpec
from sparring.model.fused.precision import gradient_precision
from sparring.model.layers.triton_scan import precision
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.model.networks.registry import new_policy
from sparring.training.ppo.rollout import ITSELF


def new_job(kind: str, game: Source) -> State:
    """What `group.serve` reads of every job."""
    precisions = {"precision": precision(), "gradient_precision": gradient_precision()}
    return {"kind": kind, "game": game.name, "loading": game.loading, **precisions}


def pack_envs(envs: EnvFactory) -> State:
    return {"environment": asdict(envs.environment), "maps": envs.maps.documents()}


def unpack_envs(packed: State, game: Source) -> EnvFactory:
    maps = game.read_maps(packed["maps"], "the leader's maps")
    return EnvFactory(game, EnvironmentConfig(**packed["environment"]), maps)


def pack_policy(policy: Policy) -> State:
    network = {"kind": policy.kind, "config": asdict(policy.config)}
    return network | {"weights": policy.state_dict(), "sample": policy.sample}


def unpack_policy(packed: State, spec: EnvSpec, device: torch.device) -> Policy:
    policy = new_policy(packed["kind"], spec, ModelConfig(**packed["config"]))
    policy.load_state_dict(packed["weights"])
    policy.sample = packed["sample"]
    return policy.to(device)


def pack_agent(agent: Agent) -> State | None:
    if agent is ITSELF:
        return None
    assert isinstance(agent.policy, Policy | None)
    policy = None if agent.policy is None else pack_policy(agent.policy)
    return {"name": agent.name, "driver": agent.driver, "policy": policy}


def unpack_agent(packed: State | None, spec: EnvSpec, device: torch.device) -> Agent:
    if packed is None:
        return ITSELF
    policy = unpack_policy(packed["policy"], spec, device) if packed["policy"] else None
    return Agent(packed["name"], packed["driver"], policy)
