"""Writes a model of Stable-Baselines3 as an ONNX file, which is an agent like any other.

Shapes: B seats of all matches, F features.
"""

import copy
import os
import warnings

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from sparring.agents.encodings import flat_features
from sparring.core.files import replacing, user_path
from sparring.envs.actions import DISCRETE, MULTI_DISCRETE, Actions
from sparring.errors import SparringError
from sparring.games.interface import EDGE_PRESENT, GameSpec
from sparring.games.registry import load_game
from sparring.model.export.onnx_graph import trace
from sparring.model.export.ports import BATCH, Port, stamp
from sparring.model.weights import GREEDY, SAMPLE

LOAD_SCALING = (
    "load the model with env=VecNormalize.load(FILE, env), from what its save(FILE) wrote"
)


def export_onnx(
    model: PPO | A2C | DQN, game: str, path: str | os.PathLike[str], deterministic: bool = False
) -> None:
    """The model must take flat observations, and give multi-discrete or discrete actions.

    The agent samples its actions, unless it is `deterministic` or a DQN. If the model's
    environment is a VecNormalize, the file normalises its input in the same way. A model
    that was trained on scaled observations is refused without that scaling.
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
    network = copy.deepcopy(_Logits(model, _scaler(model, spec))).cpu().eval()
    content = trace(network, {"observation": Port((BATCH, size))}, ["logits"], metadata)
    with replacing(user_path(os.fspath(path))) as temporary:
        temporary.write_bytes(content)


def _scaler(model: PPO | A2C | DQN, spec: GameSpec) -> VecNormalize | None:
    """A saved model has lost its VecNormalize, but keeps its last observations, which show it."""
    scaler, last = model.get_vec_normalize_env(), model._last_obs  # None once it has a new env
    if scaler is not None and scaler.norm_obs:
        assert not isinstance(scaler.obs_rms, dict)
        # Only frozen statistics, or those that it has just trained under, may be of fewer steps.
        needed = model.num_timesteps if scaler.training and last is None else 1
        if model.num_timesteps and scaler.obs_rms.count < needed:
            raise SparringError(
                f"the model's VecNormalize has seen {scaler.obs_rms.count:,.0f} observations, so "
                f"is not the one of its {model.num_timesteps:,} steps of training: {LOAD_SCALING}"
                + ", or set its training=False if it is"
                * (scaler.obs_rms.count >= 1)
            )
        return scaler
    if last is not None:
        if _is_scaled(last, spec):
            raise SparringError(
                "the model was trained on scaled observations, and the file would lack that "
                f"scaling: {LOAD_SCALING}. No other wrapper's scaling can be exported"
            )
    elif (scaler is None or scaler.ret_rms.count < 1) and model._last_original_obs is not None:
        way_out = f"{LOAD_SCALING}; or with no env, if its observations were not scaled"
        if not isinstance(model, DQN):  # which keeps those in any case
            raise SparringError(f"the model was trained under VecNormalize: {way_out}")
        warnings.warn(
            "a DQN that was given a new env no longer shows whether it was trained under "
            f"VecNormalize, and is exported with no scaling: {way_out}",
            stacklevel=3,
        )
    return None


def _is_scaled(flat_BF: object, spec: GameSpec) -> bool:
    """Every game's edges have a flag, which is exactly 0 or 1 until it is scaled."""
    flag = f".{spec.edge_features[EDGE_PRESENT]}"
    flags_F = [name.startswith("to_") and name.endswith(flag) for name in flat_features(spec)]
    return not np.isin(np.asarray(flat_BF)[:, flags_F], (0, 1)).all()


class _Logits(nn.Module):
    """Of a DQN, its values."""

    def __init__(self, model: PPO | A2C | DQN, scaler: VecNormalize | None) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        if scaler is not None:
            self.layers.append(_Normalize(scaler))
        if isinstance(model, DQN):
            self.layers.append(model.q_net)
        else:
            policy, actor = model.policy, model.policy.mlp_extractor.policy_net
            self.layers.extend([policy.pi_features_extractor, actor, policy.action_net])

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": self.layers(inputs["observation"])}


class _Normalize(nn.Module):
    def __init__(self, scaler: VecNormalize) -> None:
        super().__init__()
        seen, self._limit = scaler.obs_rms, float(scaler.clip_obs)
        assert not isinstance(seen, dict)
        self.mean_F: Tensor = nn.Buffer(torch.tensor(seen.mean).float())
        self.spread_F: Tensor = nn.Buffer(torch.tensor(np.sqrt(seen.var + scaler.epsilon)).float())

    def forward(self, flat_BF: Tensor) -> Tensor:
        return ((flat_BF - self.mean_F) / self.spread_F).clamp(-self._limit, self._limit)
