"""Writes a model of Stable-Baselines3 as an ONNX file, which is an agent like any other.

Shapes: B seats of all matches, F features.
"""

import copy
import os

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from sparring.agents.encodings import flat_features
from sparring.agents.onnx_agent import GREEDY, SAMPLE
from sparring.envs.actions import DISCRETE, MULTI_DISCRETE, Actions
from sparring.errors import SparringError
from sparring.files import replacing, user_path
from sparring.games.registry import load_game
from sparring.model.decision import BATCH, Port, stamp
from sparring.model.onnx_graph import trace


def export_onnx(
    model: PPO | A2C | DQN, game: str, path: str | os.PathLike[str], deterministic: bool = False
) -> None:
    """The model must take flat observations, and give multi-discrete or discrete actions.

    The agent samples its actions, unless it is `deterministic` or a DQN. If the model's
    environment is a VecNormalize, the file normalises its input in the same way.
    """
    if not isinstance(model, PPO | A2C | DQN):
        raise SparringError(f"only PPO, A2C and DQN can be exported, not {type(model).__name__}")
    spec = load_game(game).spec
    size, space = len(flat_features(spec)), model.observation_space
    if not isinstance(space, Box) or space.shape != (size,):
        raise SparringError(
            f"the model observes {space.shape or type(space).__name__}, but an agent of "
            f"{spec.name} takes {(size,)}: train it with observation='flat'"
        )
    form = MULTI_DISCRETE if model.action_space.shape else DISCRETE
    if model.action_space != Actions(spec, form).space():
        raise SparringError(
            f"the model's actions, {model.action_space}, are not an agent's of {spec.name}: "
            f"train it with action={MULTI_DISCRETE!r} or {DISCRETE!r}"
        )
    play = GREEDY if deterministic or isinstance(model, DQN) else SAMPLE
    metadata = stamp(spec) | {"action": form, "play": play}
    network = copy.deepcopy(_Logits(model)).cpu()
    content = trace(network, {"observation": Port((BATCH, size))}, ["logits"], metadata)
    with replacing(user_path(os.fspath(path))) as temporary:
        temporary.write_bytes(content)


class _Logits(nn.Module):
    """Of a DQN, its values."""

    def __init__(self, model: PPO | A2C | DQN) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        if (scaler := model.get_vec_normalize_env()) is not None and scaler.norm_obs:
            self.layers.append(_Normalize(scaler))
        if isinstance(model, DQN):
            self.layers.append(model.q_net)
        else:
            policy = model.policy
            actor = _Actor(policy.mlp_extractor)
            self.layers.extend([policy.pi_features_extractor, actor, policy.action_net])

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": self.layers(inputs["observation"])}


class _Actor(nn.Module):
    def __init__(self, extractor: MlpExtractor) -> None:
        super().__init__()
        self.extractor = extractor

    def forward(self, features_BF: Tensor) -> Tensor:
        return self.extractor.forward_actor(features_BF)


class _Normalize(nn.Module):
    def __init__(self, scaler: VecNormalize) -> None:
        super().__init__()
        seen, self._limit = scaler.obs_rms, float(scaler.clip_obs)
        assert not isinstance(seen, dict)
        self.mean_F: Tensor = nn.Buffer(torch.tensor(seen.mean).float())
        self.spread_F: Tensor = nn.Buffer(torch.tensor(np.sqrt(seen.var + scaler.epsilon)).float())

    def forward(self, flat_BF: Tensor) -> Tensor:
        return ((flat_BF - self.mean_F) / self.spread_F).clamp(-self._limit, self._limit)
