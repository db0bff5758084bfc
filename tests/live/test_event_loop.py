"""Keeping time under the clock of Python 3.11 on Windows. Time is simulated, so all is exact."""

import asyncio
import selectors
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sparring.agents.agent import load_agent
from sparring.core.progress import finish
from sparring.live import event_loop
from sparring.live.bots import pacer
from sparring.live.event_loop import in_background
from sparring.live.interface import load_wire
from sparring.live.pilot import Pilot
from sparring.live.towerfall.server.arena import Arena

WIRE = load_wire("towerfall")
STEP = 1 / 64  # of `time.monotonic` there
TRAFFIC_SECONDS = 0.003  # between the messages that wake a loop


@pytest.fixture(params=["main thread", "background"])
def run(request, monkeypatch):
    """Runs a job in one of the two ways that Sparring does."""
    now, select, info = [1000.0], selectors.DefaultSelector.select, time.get_clock_info

    def wait(selector, timeout):
        now[0] += 1e-5 + min(TRAFFIC_SECONDS if timeout is None else timeout, TRAFFIC_SECONDS)
        return select(selector, 0)

    def coarse(name):
        return SimpleNamespace(resolution=STEP) if name == "monotonic" else info(name)

    def run(job):
        with monkeypatch.context() as patch:
            patch.setattr(selectors.DefaultSelector, "select", wait)
            patch.setattr(time, "perf_counter", lambda: now[0])
            patch.setattr(time, "monotonic", lambda: now[0] // STEP * STEP)
            patch.setattr(time, "get_clock_info", coarse)
            if request.param == "background":
                return finish(in_background(job))
            return event_loop.run(job())

    return run


async def for_a_second(job):
    await asyncio.wait([task := asyncio.create_task(job)], timeout=1)
    task.cancel()


def test_the_server_ticks_every_20_ms(run):
    arena, ticks = Arena(), []
    play = arena.play

    def noting(now, rooms):
        ticks.append(now)
        play(now, rooms)

    async def job():
        arena.open("r", "default", {}).join("a", spectator=False)
        await for_a_second(arena.run())

    arena.play = noting
    run(job)
    assert len(ticks) >= 49 and np.diff(ticks) == pytest.approx(0.02, abs=1e-3)


def test_the_pilot_decides_every_80_ms(run):
    expert, steps = load_agent("expert", WIRE.game.spec, Path()), []
    pilot = Pilot(WIRE.game, WIRE.controller(1, 2, 0), (expert, expert), [0], seed=0)

    async def step():
        steps.append(time.perf_counter())

    pilot.flights[0], pilot._step = None, step
    run(lambda: for_a_second(pilot.run()))
    assert len(steps) == 12 and np.diff(steps) == pytest.approx(0.08, abs=1e-3)


def test_the_pacer_looks_at_a_silent_room_four_times_a_period(run):
    pacing, looks = pacer.Pacer(WIRE, seed=0), []

    def take_turns(now):
        looks.append(now)
        return []

    pacing._turns["a room"], pacing.take_turns = pacer.Turn(0), take_turns
    run(lambda: for_a_second(pacing.run()))
    assert len(looks) >= 49 and np.diff(looks) == pytest.approx(0.02, abs=1e-3)
