"""All that a network's package imports from Sparring. See docs/networks.md."""

from sparring.core.spaces import EntitySet, EnvSpec, Image, Integers, Observation, Vector
from sparring.model.layers.encoder import Encoder
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.networks.policy import ModelConfig, Policy, RecurrentState

__all__ = [
    "Encoder",
    "EntitySet",
    "EnvSpec",
    "Image",
    "Integers",
    "Mamba2",
    "ModelConfig",
    "Observation",
    "Policy",
    "RecurrentState",
    "Vector",
]
