"""Fills mode=serve with neural bots, and reports whether they stay, keep time and hold memory."""

import argparse
import asyncio
import re
import time
from asyncio.subprocess import PIPE, STDOUT
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from sparring.errors import SparringError, check_range
from sparring.live import event_loop
from sparring.live.bots.latencies import MINUTES
from sparring.live.bots.service import MAX_BOTS
from sparring.live.client import Voided
from sparring.live.towerfall.api import Api
from sparring.live.towerfall.match import Seat

MOST_MS = 20.0  # from state to action, at the 99th percentile
MOST_GROWTH = 0.01  # of a process's memory, after the first tenth of the time
SAMPLES = 10


def load_bots(sparring: Sequence[str], arguments: Sequence[str]) -> None:
    """`sparring` is the command that runs a mode."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bots", type=int, default=64, help="default 64")
    parser.add_argument("--rooms", type=int, default=32, help="each with one person (default 32)")
    parser.add_argument("--seconds", type=float, default=600, help="default 600")
    parser.add_argument("--model", default="champion", help="a model_id (default champion)")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for mode=serve")
    flags = parser.parse_intermixed_args(arguments)
    check_range("--bots", flags.bots, 1, MAX_BOTS)
    check_range("--rooms", flags.rooms, 1, flags.bots)
    check_range("--seconds", flags.seconds, 1, 60 * (MINUTES - 2))  # what the percentiles cover
    command = [*sparring, "mode=serve", "serve.port=0", "serve.bot_port=0", *flags.overrides]
    try:
        samples = event_loop.run(_run(command, flags))
    except Voided as error:
        raise SparringError(f"a request to mode=serve failed: {error}") from None
    if missed := _judge(samples, flags.bots):
        raise SparringError(f"not met: {', '.join(missed)}")


async def _run(command: list[str], flags: argparse.Namespace) -> list[dict[str, Any]]:
    serve = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=STDOUT)
    assert serve.stdout is not None
    try:
        said = ""
        while not (found := re.search(r"service is at (\S+), for the server at (\S+)", said)):
            if not (line := await serve.stdout.readline()):
                raise SparringError(f"mode=serve ended: {said.removeprefix('error: ')}")
            said = line.decode(errors="replace")
        async with Api(found[1]) as service, Api(found[2]) as server:
            people = await _fill(server, flags)
            try:
                return await _watch(service, psutil.Process(serve.pid), flags.seconds)
            finally:
                await asyncio.gather(*(person.leave() for person in people))
    finally:
        with suppress(ProcessLookupError):
            serve.terminate()
        await serve.wait()


async def _fill(server: Api, flags: argparse.Namespace) -> list[Seat]:
    """Each person is connected and is sent every state, but stands still."""
    await server.reach()
    maps, people = server.maps, []
    for number in range(flags.rooms):
        room = {"playerName": "person", "roomName": "load", "mapType": maps[number % len(maps)]}
        people.append(Seat(server, await server.call("POST", "/api/createGame", room)))
        await people[-1].connect(None)
    for number in range(flags.bots):
        person, bot = people[number % flags.rooms], {"botType": "neural_network"}
        route = f"/api/rooms/{person.room_id}/bots"
        await server.call("POST", route, bot | {"modelId": flags.model}, person.token)
    return people


async def _watch(service: Api, server: psutil.Process, seconds: float) -> list[dict[str, Any]]:
    began, samples = time.perf_counter(), list[dict[str, Any]]()
    print("seconds  bots  decisions  missed  p50 ms  p99 ms  bots' MB  CPU s  server's MB  CPU s")
    for number in range(SAMPLES + 1):
        await asyncio.sleep(began + number * seconds / SAMPLES - time.perf_counter())
        now = await service.call("GET", "/health")
        samples.append(now | {"server_mb": server.memory_info().rss / 2**20})
        ms = now["state_to_action_ms"]
        print(
            f"{time.perf_counter() - began:7.0f} {now['connected']:5} {now['decisions']:10} "
            f"{now['missed_decisions']:7} {ms['p50']!s:>7} {ms['p99']!s:>7} "
            f"{now['memory_mb']:9.1f} {now['cpu_seconds']:6.1f} "
            f"{samples[-1]['server_mb']:12.1f} {sum(server.cpu_times()[:2]):6.1f}",
            flush=True,
        )
    return samples


def _judge(samples: list[dict[str, Any]], bots: int) -> list[str]:
    """Prints the three figures, and returns the names of those that were not met."""
    settled, last = samples[1], samples[-1]
    ms, dropped = last["state_to_action_ms"], bots - last["connected"]
    late = last["missed_decisions"] / max(last["missed_decisions"] + last["decisions"], 1)
    print(f"dropped: {dropped} of {bots} bots, with {last['reconnects']} reconnections")
    print(
        f"state to action: {ms['p99']} ms at the 99th percentile (median {ms['p50']}, longest "
        f"{ms['max']}) of {ms['count']:,} decisions; {late:.2%} were missed; in {last['runtime']}"
    )
    growth = 0.0
    for name, key in (("bot service", "memory_mb"), ("server", "server_mb")):
        print(f"memory of the {name}: {settled[key]:.1f} MB, then {last[key]:.1f} MB")
        growth = max(growth, last[key] / settled[key] - 1)
    met = {
        "none dropped": not dropped and not last["reconnects"],
        f"under {MOST_MS:g} ms": ms["count"] and ms["p99"] < MOST_MS and late < 0.01,
        "memory flat": growth <= MOST_GROWTH,
    }
    return [name for name, passed in met.items() if not passed]
