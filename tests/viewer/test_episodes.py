"""A match as a window plays it: people, overlays, and the world model as physics."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparring.agents.agent import Agent, load_agent
from sparring.core.vec_env import EXTERNAL
from sparring.games.controls import BUTTON, Hands
from sparring.games.registry import load_game
from sparring.games.simulator import KernelSimulator
from sparring.games.towerfall import state as s
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.viewer.episodes import Fixture, ImaginedEpisode, SimulatedEpisode
from sparring.viewer.playhead import Playhead


def hands(*held, pressed=(), pointer=(0, 0)):
    return Hands(frozenset((*held, *pressed)), frozenset(pressed), pointer)


@pytest.fixture
def fixture(game, environment, maps, tmp_path):
    teams = tuple(load_agent(name, game.spec, tmp_path) for name in ("champion", "random"))
    return Fixture(game, replace(environment, max_delay_ticks=0), maps, teams, False, None, 0)


def test_a_person_shoots_at_the_very_angle_of_the_mouse(fixture):
    episode = SimulatedEpisode(replace(fixture, human=True), 0)
    episode.step(hands(pressed=[BUTTON]))
    for _ in range(4):
        episode.step(hands(BUTTON))
    (x, y), angle = episode.replay.moments[-1].players[0, :2], -1.234
    episode.step(hands(pointer=(x + 100 * math.cos(angle), y + 100 * math.sin(angle))))
    arrows = episode.replay.moments[-1].projectiles
    ((vx, vy),) = arrows[(arrows[:, s.KIND] == s.FLYING) & (arrows[:, s.OWNER] == 0), 2:4]
    # It has fallen for three to four ticks. The heads' aims are up to 0.4 radians apart here.
    assert math.atan2(vy - s.GRAVITY * 0.07, vx) == pytest.approx(angle, abs=0.01)
    assert episode.replay.names == ["you", "random"]


def test_keys_become_choices():
    flying = load_game("dogfight").view().controls()
    assert flying.action(None, 0, hands("up", "left", "space")) == [1, 1, 1]
    assert flying.action(None, 0, hands("down", "right", "left shift")) == [2, 4, 0]


def test_each_seat_tells_what_its_own_player_thinks(fixture):
    torch.manual_seed(0)
    mlp = Mlp(fixture.game.spec, ModelConfig(16, 1))
    episode = SimulatedEpisode(
        replace(fixture, teams=(fixture.teams[1], Agent("m", EXTERNAL, mlp))), 0
    )
    seen, first = episode._seen.map(torch.clone), torch.tensor([True])
    episode.step()
    logits, values = mlp.assess(seen, first, ())
    scripted, neural = episode.thoughts[0]
    assert scripted is None and neural.value == pytest.approx(values[0, 1].item(), abs=1e-5)
    assert np.allclose(neural.logits_L, logits[0, 1].detach(), atol=1e-5)


def test_the_world_model_plays_without_the_simulator_and_as_it_forecast(fixture, monkeypatch):
    champion = fixture.teams[0]
    monkeypatch.setattr(KernelSimulator, "step", None)
    episode = ImaginedEpisode(
        replace(fixture, teams=(champion, champion), model=champion.policy), 0
    )
    while not episode.forecaster.forecasts:
        episode.forecaster.work()
    foreseen = episode.forecaster.forecasts[0].players_TSF
    episode.step()
    assert np.array_equal(foreseen[0], episode.replay.moments[0].players)
    assert np.abs(foreseen[1] - episode.replay.moments[1].players)[:, :2].max() < 50
    assert not np.array_equal(foreseen[0], foreseen[-1])
    assert episode.forecaster.draw(0, episode.replay.backdrop.frame)
    while episode.forecaster.newest == 0:
        episode.forecaster.work()
    start, foreseen = episode.forecaster.forecasts[-1]
    assert start == episode.replay.end and np.array_equal(
        foreseen[0], episode.replay.moments[1].players
    )


def test_a_single_step_plays_exactly_one_decision(fixture):
    episode = SimulatedEpisode(fixture, 0)
    playhead = Playhead(episode.replay, speed=1)
    for count in range(1, 8):
        playhead.step(forward=True)
        while playhead.starved:
            episode.step()
        assert episode.decisions == episode.replay.index_at(playhead.seconds) == count
    playhead.step(forward=False)
    playhead.advance(1)
    assert playhead.seconds == episode.replay.moments[6].seconds
