"""sparring.train, evaluate and load, as a script calls them."""

import asyncio
import gc
import importlib
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import sparring
from sparring.agents.encodings import flat_features
from sparring.cli.main import run
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import save_policy

ROOT = Path(__file__).parents[1]
BRIEF = {
    "device": "cpu",
    "world_model": {"size": "tiny"},
    "train.rl": {"steps": 256, "matches": 4, "segment": 16, "epochs": 1, "minibatches": 1},
    "train.evaluation.matches": 4,
}


def brief(game, out, changes=(), **keywords):
    return sparring.train(game, BRIEF | {"out": out} | dict(changes), progress=False, **keywords)


def play(bot, env, seed):
    (seen, _), total, over = env.reset(seed=seed), 0, False
    bot.reset()
    while not over:
        seen, reward, *ends, _ = env.step(bot.act(seen))
        total, over = total + reward, any(ends)
    return total


def same_weights(*results):
    torch.testing.assert_close(*(load_file(each.weights) for each in results), atol=0, rtol=0)


@pytest.fixture(scope="module")
def relay(toy_envs, tmp_path_factory):
    return brief(toy_envs.Relay, tmp_path_factory.mktemp("relay"))


def test_the_manual_lists_each_public_modules_names():
    page = (ROOT / "docs/python_api.md").read_text()
    rows = re.findall(r"^\| `(sparring[\w.]*)` \|([^|]*)\|", page, re.MULTILINE)
    assert {"sparring", "sparring.envs", "sparring.plugin"} <= dict(rows).keys()
    for path, cell in rows:
        module, names = importlib.import_module(path), re.findall(r"`(\w+)`", cell)
        assert [name for name in names if not hasattr(module, name)] == []
        assert set(getattr(module, "__all__", names)) == set(names)


def test_importing_sparring_imports_no_torch():
    program = "import sys, sparring; assert 'train' in dir(sparring) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_function_trains_with_no_other_setting_and_is_judged_by_its_return(relay, toy_envs):
    out = relay.run.parents[1]
    assert (relay.real_steps, relay.stopped, relay.episodes) == (256, False, 4)
    assert relay.baselines.keys() == {"random"} and not (out / "data").exists()
    assert json.loads((relay.run / "summary.json").read_text())["mean_return"] == relay.mean_return
    for weights in (relay.weights, "best"):
        settings = {"matches": 4, "out": out, "device": "cpu"}
        score = sparring.evaluate(toy_envs.Relay, weights, settings, progress=False)
        assert (score.matches, score.episodes, score.mean_return) == (4, 4, relay.mean_return)
    for mode in ("runs", "models"):  # which cannot load the game
        assert run([f"mode={mode}", "game=relay", f"out={out}"]) == 0


def test_a_loaded_bot_answers_each_agent_that_it_is_asked_about(relay, toy_envs):
    bot, env = sparring.load(relay.weights, seed=0), toy_envs.Relay()
    seen, _ = env.reset()
    while env.agents:
        actions = bot.act({agent: seen[agent] for agent in env.agents})
        assert all(env.action_space(agent).contains(each) for agent, each in actions.items())
        seen, *_ = env.step(actions)
    with pytest.raises(sparring.SparringError, match="give a dict by agent"):
        bot.act(np.zeros(1))
    with pytest.raises(sparring.SparringError, match="does not fit its space"):
        bot.act({"runner_0": np.zeros(2)})


def test_a_call_neither_feels_nor_changes_its_callers_state(relay, toy_envs, tmp_path, capsys):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        children, rng = psutil.Process().children(), torch.get_rng_state().tolist()
        return handlers, children, rng, torch.get_num_threads(), gc.get_freeze_count() > 0

    async def in_a_loop():
        with torch.inference_mode():
            result = brief(toy_envs.Relay, tmp_path / "a", callback=evaluates)
        await asyncio.sleep(0)
        return result

    def evaluates(update):
        if update.step == 128:
            sparring.evaluate(toy_envs.Relay, "random", {"matches": 1}, progress=False)

    gc.unfreeze()
    torch.manual_seed(5)
    before = state()
    same_weights(asyncio.run(in_a_loop()), relay)
    assert state() == before and capsys.readouterr().out == ""


def test_a_callback_stops_a_run_on_any_thread_and_it_resumes(toy_envs, tmp_path, capsys):
    def watch(update):
        updates.append((update.stage, update.step, "loss" in update.metrics))
        if len(updates) == 2:
            update.stop()

    updates = []
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(brief, toy_envs.Cue, tmp_path, {"name": "a"}, callback=watch).result()
    assert (first.stopped, first.real_steps, first.weights.is_file()) == (True, 128, True)
    second = sparring.train(toy_envs.Cue, BRIEF | {"out": tmp_path, "resume": "a"}, callback=watch)
    assert (second.run, second.stopped, second.real_steps) == (first.run, False, 256)
    assert updates == [
        ("ppo", step, step > 64) for step in (64, 128, 192, 256)
    ]  # the first only looks
    said = capsys.readouterr().out
    assert "cannot be restored, so its episodes begin anew" in said and "it is the best" in said


@pytest.mark.parametrize(
    ("game", "settings", "said"),
    [
        ("chess", {}, "game=chess is unknown"),
        (3, {}, "the game is a int"),
        (dict, {}, "dict is no Gymnasium environment"),
        (lambda: 1 / 0, {}, "failed to load: ZeroDivisionError"),
        (None, {"train.rl.step": 1}, "did you mean train.rl.steps?"),
        (None, {"mode": "play"}, "mode=play is at odds"),
        (None, {"cluster.workers": 2}, "was given as a function"),
        (None, {"train.run_collect": True}, "give a bot as collect.agent"),
        (None, {"world_model.shared_pass": True}, "shared_pass"),
    ],
)
def test_bad_input_is_refused_before_any_work(toy_envs, tmp_path, game, settings, said):
    with pytest.raises(sparring.SparringError, match=re.escape(said)):
        brief(game or toy_envs.Cue, tmp_path, settings)
    assert not list(tmp_path.iterdir())


def test_evaluate_and_load_refuse_what_they_would_ignore_or_fail_on(relay, toy_envs):
    for call, said in (
        (lambda: sparring.evaluate(toy_envs.Relay, relay), "not a Result: give its .weights"),
        (lambda: sparring.evaluate(toy_envs.Relay, "best", {"agents": ["a", "b"]}), "at odds"),
        (lambda: sparring.evaluate(toy_envs.Relay, "best", config=None), "config must be a path"),
        (lambda: sparring.load(relay.weights, seed=1.5), "seed must be a whole number"),
    ):
        with pytest.raises(sparring.SparringError, match=said):
            call()


def test_another_game_of_the_same_name_joins_no_run_and_no_registry(relay, toy_envs, tmp_path):
    class Other(toy_envs.Relay):
        def action_space(self, agent):
            return toy_envs.spaces.Discrete(2, start=1)  # so the same weights would load

    out = relay.run.parents[1]
    with pytest.raises(sparring.SparringError, match="holds bots of another relay"):
        brief(Other, out)
    assert list(out.glob("runs/*")) == [relay.run]
    stopped = brief(toy_envs.Relay, tmp_path, callback=lambda update: update.stop())
    assert (stopped.weights, stopped.real_steps) == (None, 128)
    with pytest.raises(sparring.SparringError, match="observations or actions have changed"):
        brief(Other, tmp_path, {"resume": True})


def test_a_callbacks_error_is_the_callers_and_the_run_resumes(toy_envs, tmp_path):
    with pytest.raises(ZeroDivisionError):
        brief(toy_envs.Relay, tmp_path, callback=lambda update: 1 / (update.total - update.step))
    [folder] = tmp_path.glob("runs/*")
    assert json.loads((folder / "run.json").read_text())["state"] == "failed"
    assert brief(toy_envs.Relay, tmp_path, {"resume": True}).run == folder


def test_an_mlp_that_sees_every_seat_refuses_the_nearest_seat_alone(game, provenance, tmp_path):
    save_policy(
        Mlp(game.spec, ModelConfig(16, 1, shared_pass=False)), tmp_path / "a", provenance, 0
    )
    with pytest.raises(sparring.SparringError, match='observation="tokens"'):
        sparring.load(tmp_path / "a").act(np.zeros(len(flat_features(game.spec))))


def test_models_names_the_games_that_have_some(relay, capsys):
    out = f"out={relay.run.parents[1]}"
    assert run(["mode=models", out]) == 0 and "game=relay has some" in capsys.readouterr().out
    assert run(["mode=models", out, "game=relay", "models.show=best"]) == 0
    assert "mode=evaluate" not in capsys.readouterr().out  # which could not load the game


def test_a_file_that_is_no_bot_is_refused(tmp_path):
    (tmp_path / "text").write_text("words")
    for name, said in (("absent", "no file at"), ("text", "is damaged"), ("", "no file at")):
        with pytest.raises(sparring.SparringError, match=said):
            sparring.load(tmp_path / name)


@pytest.mark.slow
def test_any_bot_demonstrates_and_ppo_starts_from_its_imitation(toy_envs, tmp_path):
    settings = {"collect": {"agent": "random", "rows": 800}, "world_model.epochs": 1}
    result = brief(toy_envs.Quiz, tmp_path, settings)
    assert result.real_steps == result.rows + 256 and result.path.is_file()
    [record] = tmp_path.glob("models/quiz/registry/*.json")
    assert "world_model" in json.loads(record.read_text())["parent"]
    for sample in (True, False):  # the game asserts that each action is legal
        bot = sparring.load(result.weights, sample=sample)
        returns = {play(bot, toy_envs.Quiz(), seed=0) for _ in range(4)}
        assert (len(returns) > 1) == sample


@pytest.mark.slow
def test_a_script_with_no_guard_trains_cartpole_by_name(tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    (tmp_path / "script.py").write_text(
        "import sparring\n"
        "settings = {'train.rl.steps': 40_000, 'train.evaluation.matches': 8, 'device': 'cpu'}\n"
        "print(sparring.train('gym:CartPole-v1', settings, progress=False).weights)"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    bot, env = sparring.load(printed.strip(), sample=False), gymnasium.make("CartPole-v1")
    assert np.mean([play(bot, env, seed) for seed in range(3)]) > 100  # random play gets 22
    make, weights = lambda: gymnasium.make("CartPole-v1"), printed.strip()
    assert sparring.evaluate(make, weights, {"matches": 2}, progress=False).episodes == 2


@pytest.mark.slow
def test_several_ranks_train_a_named_game_time_after_time(tmp_path, new_children):
    pytest.importorskip("gymnasium")
    threads = torch.get_num_threads()
    same_weights(*(brief("gym:CartPole-v1", tmp_path / n, {"cluster.workers": 2}) for n in "ab"))
    assert torch.get_num_threads() == threads and not new_children()


@pytest.mark.slow
def test_a_kit_game_that_is_not_installed_trains_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/fixtures")
    game = importlib.import_module("recall").RECALL
    whole = brief(game, tmp_path / "whole")
    assert brief(game, tmp_path / "broken", callback=lambda update: update.stop()).stopped
    same_weights(whole, brief(game, tmp_path / "broken", {"resume": True}))
    assert sparring.load(whole.weights, game=game).sample


@pytest.mark.slow
def test_live_play_works_under_a_running_loop(tmp_path, new_children):
    async def in_a_loop():
        settings = {"train.run_rl": True, "train.rl.policy_type": "mlp", "live.rooms": 1}
        settings["environment"] = {"match_seconds": 1, "generated_maps": 1}
        return brief("towerfall", tmp_path, settings)

    assert asyncio.run(in_a_loop()).live["matches"] == 1 and not new_children()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "kind", "poorer"),
    [
        ("league/models/towerfall/registry/ppo_gen_001.safetensors", "flat", None),
        ("towerfall/export", "full", "tokens"),
        ("towerfall/export/model.onnx", "full", "flat"),
    ],
)
def test_a_bot_plays_sparrings_own_environments_as_it_plays_the_simulator(weights, kind, poorer):
    pytest.importorskip("onnxruntime")
    from sparring.agents.agent import load_agent
    from sparring.core.spaces import Observation
    from sparring.envs import parallel_env
    from sparring.model.distribution import ActionDistribution

    path = ROOT / "tests/fixtures/released-0.1.0" / weights
    bot, env = sparring.load(path, sample=False), parallel_env("towerfall", observation=kind)
    (seen, _), matches = env.reset(seed=0), env.unwrapped._matches
    spec, logits = matches.game.spec, []
    actor = load_agent(str(path), spec, Path()).policy
    actor.listener, state = lambda found, _: logits.append(found[0]), actor.initial_state(1, 2)
    for decision in range(20):
        parts = zip(("tokens", "edges", "private", "masks"), matches.moment(), strict=False)
        whole = Observation((name, torch.tensor(part)) for name, part in parts)
        actor.choose(whole, torch.tensor([decision == 0]), state, torch.Generator())
        actions = bot.act(seen)
        expected = ActionDistribution(logits[-1], spec.heads).likeliest()
        assert np.array(list(actions.values())).tolist() == expected.tolist()
        seen, *_ = env.step(actions)
    if poorer:
        with pytest.raises(sparring.SparringError, match='observation="full"'):
            bot.act(parallel_env("towerfall", observation=poorer).reset()[0])
