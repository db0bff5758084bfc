import pytest
import torch

from sparring.config.compose import load_config
from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.training.ppo.config import RewardConfig, Rewards


def test_terms_are_weighted_faded_and_shared_within_a_team():
    spec = load_game("dogfight").spec
    config = RewardConfig(
        "mine", {"mine": {"hit": 1, "hurt": -2}}, {"hit": 4, "game": 2}, team_share=0.5
    )
    rewards, terms = Rewards(config, spec.reward_terms, [0, 0, 1], "cpu"), torch.zeros(1, 1, 3, 8)
    terms[0, 0, 0, spec.reward_terms.index("hit")] = terms[
        0, 0, 2, spec.reward_terms.index("hurt")
    ] = 1
    parts = rewards.parts(torch.tensor([[[1.0, 1, -1]]]), terms, shaping=0.5)
    assert rewards.weighted == ["game", "hit", "hurt"]
    assert rewards.total(parts).flatten().tolist() == [2 + 1.5, 2 + 0.5, -2 - 1]


def test_kills_less_the_rivals_are_the_reward_of_a_duel_and_forgive_a_death_in_a_crowd():
    names = load_game("towerfall").spec.reward_terms
    config = RewardConfig(weights={"game": 0, "kill": 1}, rival_share=1)
    for expected in ([1, -1], [1, -0.25, -0.25, -0.25, -0.25]):
        seats = len(expected)
        rewards, terms = Rewards(config, names, range(seats), "cpu"), torch.zeros(1, 1, seats, 6)
        terms[0, 0, 0, names.index("kill")] = terms[0, 0, 1, names.index("death")] = 1
        parts = rewards.parts(torch.ones(1, 1, seats), terms, shaping=1)
        assert rewards.total(parts).flatten().tolist() == expected


def test_shaping_falls_in_a_line_and_stays():
    config = RewardConfig(fade_share=0.5, fade_to=0.2)
    assert [config.shaping(at) for at in (0, 0.25, 0.5, 1)] == pytest.approx([1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize("game", ["towerfall", "dogfight"])
def test_each_game_has_every_preset(game):
    chosen = [
        load_config(
            "config", [f"game={game}", f"train.rl.rewards.preset={name}"]
        ).train.rl.rewards.chosen()
        for name in ("sparse", "Aggressive")
    ]
    rewards = load_config(
        "config", [f"game={game}", "train.rl.rewards.weights.kill=9"]
    ).train.rl.rewards
    assert chosen[0] == {"game": 1} and 0 < chosen[1]["kill"] < rewards.chosen()["kill"] == 9
    assert list(rewards.presets) == ["sparse", "dense", "aggressive", "defensive"]
    assert {term for preset in rewards.presets.values() for term in preset} <= set(
        load_game(game).spec.reward_terms
    )


def test_towerfalls_terms_add_up(game, environment, maps):
    simulator, totals = game.simulator(environment, maps, SimulatorConfig(64, 0)), 0
    simulator.drivers.fill_(game.spec.scripted.index("expert"))
    for _ in range(simulator.decisions):
        simulator.step()
        totals += simulator.outcome.terms
    terms = dict(zip(game.spec.reward_terms, totals.unbind(2), strict=True))
    assert torch.equal(terms["kill"].int(), simulator.outcome.kills) and terms["kill"].sum() > 10
    assert torch.equal(terms["death"], terms["kill"].flip(1))
    arrows = simulator.outcome.players[..., game.spec.player_fields.index("arrows")]
    unhurt = terms["death"] == 0
    assert torch.equal((4 - terms["shot"] + terms["pickup"])[unhurt], arrows[unhurt])
    assert terms["survival"][unhurt].tolist() == pytest.approx([4] * int(unhurt.sum()), abs=1e-4)
    assert (terms["pressure"] <= terms["survival"]).all() and terms["pressure"].sum() > 10
