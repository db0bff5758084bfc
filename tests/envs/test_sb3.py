import json
import re
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sparring.agents.agent import load_agent
from sparring.agents.encodings import combinations, flat_observation
from sparring.cli.main import run
from sparring.envs.sb3 import SparringVecEnv, export_onnx
from sparring.errors import SparringError
from sparring.games.interface import GameObservation
from sparring.games.registry import load_game

EXAMPLES = Path(__file__).parents[2] / "examples" / "sb3"


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*unconventional shape")  # of tokens
@pytest.mark.parametrize(
    ("observation", "action"),
    [("flat", "multi_discrete"), ("tokens", "continuous"), ("grid", "discrete")],
)
def test_stable_baselines_checker_passes(small, observation, action):
    settings = small | {"observation": observation, "action": action}
    check_env(gymnasium.make("sparring/Towerfall-v0", **settings))


def test_the_batch_plays_as_stable_baselines_own_loop_over_single_matches_does(small):
    settings = small | {"opponent": "expert", "max_deaths": 1, "render_mode": "rgb_array"}
    ours = SparringVecEnv("towerfall", 4, **settings)
    theirs = DummyVecEnv([lambda: gymnasium.make("sparring/Towerfall-v0", **settings)] * 4)
    ours.seed(3), theirs.seed(3)
    assert np.array_equal(ours.reset(), theirs.reset())
    limits = set()
    for actions in np.random.default_rng(0).integers(ours.action_space.nvec, size=(110, 4, 5)):
        (*arrays, infos), (*their_arrays, their_infos) = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(arrays, their_arrays)
        for m in np.flatnonzero(arrays[2]):
            assert infos[m].pop("is_success") == (infos[m]["result"] == 1)
            np.testing.assert_equal(infos[m], their_infos[m])
            limits.add(infos[m]["TimeLimit.truncated"])
    assert limits == {True, False}
    assert np.array_equal(ours.render(), theirs.render())
    assert ours.get_attr("action_space", [0, 2]) == theirs.get_attr("action_space", [0, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings", "words"),
    [
        (PPO, {"observation": "grid", "grid_size": 16}, "train it with observation='flat'"),
        (PPO, {"action": "continuous"}, "train it with action='multi_discrete' or 'discrete'"),
        (SAC, {"action": "continuous"}, "only PPO, A2C and DQN can be exported, not SAC"),
    ],
)
def test_a_model_that_no_agent_could_be_is_refused(tmp_path, duel, algorithm, settings, words):
    model = algorithm("MlpPolicy", SparringVecEnv("dogfight", **duel, **settings), device="cpu")
    with pytest.raises(SparringError, match=words):
        export_onnx(model, "dogfight", tmp_path / "bot.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "action"), [(PPO, "multi_discrete"), (DQN, "discrete")])
def test_the_exported_agent_chooses_as_the_model_does(tmp_path, duel, algorithm, action):
    spec, path = load_game("dogfight").spec, tmp_path / "bot.onnx"
    env = VecNormalize(SparringVecEnv("dogfight", 8, action=action, **duel), clip_obs=2)
    brief = {"n_steps": 8} if algorithm is PPO else {"buffer_size": 64}
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **brief).learn(64)
    export_onnx(model, "dogfight", path, deterministic=algorithm is PPO)

    seen, rng = GameObservation.zeros(spec, 100, 2, torch.device("cpu")), torch.Generator()
    for part in seen[:2]:
        part.normal_(generator=rng)
    inputs = env.normalize_obs(flat_observation(seen, public=True).flatten(0, 1).numpy())
    expected = torch.from_numpy(model.predict(inputs, deterministic=True)[0])
    expected = expected if algorithm is PPO else combinations(spec)[expected]
    policy = load_agent(str(path), spec, tmp_path).policy
    chosen = policy.choose(seen.named(), torch.ones(100, dtype=torch.bool), (), rng)
    assert chosen.flatten(0, 1).tolist() == expected.tolist() and len(expected.unique(dim=0)) > 3
    rematch = SparringVecEnv("dogfight", 2, **duel | {"opponent": path})
    rematch.reset()
    rematch.step(np.zeros((2, 3), int))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN])
def test_a_loaded_model_is_never_exported_without_its_scaling(tmp_path, duel, algorithm):
    saved, scaling, path = tmp_path / "model.zip", tmp_path / "scaling.pkl", tmp_path / "bot.onnx"

    def plain():
        return SparringVecEnv("dogfight", 8, action="discrete", **duel)

    def train(env):
        brief = {"buffer_size": 64} if algorithm is DQN else {"n_steps": 8}
        model = algorithm("MlpPolicy", env, seed=0, device="cpu", **brief).learn(64)
        model.save(saved)
        return model

    def exported(model):
        export_onnx(model, "dogfight", path)
        return path.read_bytes()

    def load(env=None):
        return algorithm.load(saved, env, device="cpu")

    model = train(VecNormalize(plain()))
    model.get_vec_normalize_env().save(scaling)
    fresh, used = VecNormalize(plain(), training=False), VecNormalize(plain())
    used.reset()
    unscaled = [plain(), VecNormalize(plain(), norm_obs=False)]
    for env in (None, fresh, used, *([] if algorithm is DQN else unscaled)):
        with pytest.raises(SparringError, match=r"env=VecNormalize\.load"):
            exported(load(env))
    assert not path.exists()
    if algorithm is DQN:
        with pytest.warns(UserWarning, match="exported with no scaling"):
            exported(load(plain()))
    content = exported(load(VecNormalize.load(scaling, plain())))
    assert content == exported(model)
    for package in (stable_baselines3, torch, sys.modules["sparring"]):  # as in stack traces
        assert str(Path(package.__file__).parent).encode() not in content

    model = train(VecNormalize(plain(), norm_obs=False))  # rewards alone
    assert exported(load()) == exported(model) != content


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "a2c", "dqn"])
def test_an_example_trains_a_bot_that_the_modes_play(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, "--steps=2048", "--matches=2", "--maps=2"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    *_, verdict, hint = capsys.readouterr().out.splitlines()
    assert sum(map(int, re.findall(r"(\d+) (?:won|drawn|lost)", verdict))) == 2
    brief = ["matches=2", "environment.match_seconds=2", "environment.generated_maps=2"]
    command = [*hint.removeprefix("next: sparring ").split(), *brief, "report=r.json"]
    others = [["mode=play", "matches=1", "replay.export=m.json"], ["mode=validate", "live.rooms=2"]]
    for changes in [[], *others] if name == "ppo" else [[]]:
        assert run([*command, *changes]) == 0
        report = json.loads(Path("r.json").read_text())
        assert report["team1"].endswith(f"sb3_{name}.onnx") and report["matches"] > 0
