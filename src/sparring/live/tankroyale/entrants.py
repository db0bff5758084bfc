"""Gets the bots of a game connected: Sparring's agents, bot directories, and bots by name."""

import functools
import itertools
import os
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.live.client import Voided
from sparring.live.tankroyale import booter
from sparring.live.tankroyale.controller import Controller
from sparring.live.tankroyale.directories import Directory
from sparring.live.tankroyale.link import (
    BOT,
    BOT_SECRET,
    CONTROLLER_SECRET,
    address,
    beside,
    connected,
)
from sparring.live.tankroyale.player import Player

BOOT_SECONDS, NAMED_SECONDS = 60, 5
ANYBODY = ""  # as a name
LONGEST_NAME = 30


class Side(NamedTuple):
    bots: Sequence[Player | Directory | str]
    together: bool  # as a team


async def seat(
    sides: Sequence[Side], controller: Controller, stack: AsyncExitStack
) -> list[list[str]]:
    """Each side's sessions. What is started here lasts as long as `stack`."""
    url, strangers = controller.link.url, set(controller.bots)
    taken: list[str] = []
    waiting: list[tuple[Player | Directory | str, str | Child | None]] = []
    for number, side in enumerate(sides, 1):
        team = {
            "teamId": 1 + secrets.randbelow(10**6),
            "teamName": f"team {number}",
            "teamVersion": "1",
        }
        for bot in side.bots:
            started: str | Child | None = None
            if isinstance(bot, Player):
                fields = {"name": bot.agent.label[:LONGEST_NAME], "authors": ["Sparring"]}
                link = await stack.enter_async_context(
                    connected(url, BOT, **fields, **(team if side.together else {}))
                )
                await stack.enter_async_context(beside(bot.play(link)))
                started = link.session
            elif isinstance(bot, Directory):
                started = stack.enter_context(Child(booter.__name__))
                variables = _variables(bot, url, team if side.together else {})
                started.send(
                    {"folder": str(bot.path), "command": bot.command, "variables": variables}
                )
            waiting.append((bot, started))
    ours = {started for _, started in waiting if isinstance(started, str)}

    def candidates(bot: Player | Directory | str, started: str | Child | None) -> list[str]:
        if isinstance(bot, Player):
            return [session for session in controller.bots if session == started]
        free = {key: each for key, each in controller.bots.items() if key not in (*taken, *ours)}
        if isinstance(bot, str):
            known = (
                (key, {str(each["name"]).lower(), str(each.get("teamName", "")).lower(), ANYBODY})
                for key, each in free.items()
            )
            return [key for key, names in known if bot.lower() in names]
        assert isinstance(started, Child)
        try:
            started.receive(0)
        except SparringError as error:
            raise SparringError(f"the bot in {bot.path} never connected: {error}") from error
        new = {key: each for key, each in free.items() if key not in strangers}
        wanted = [key for key, each in new.items() if each["name"] == bot.name]
        return sorted(wanted, key=lambda key: new[key].get("teamName", ""))

    found: dict[int, str] = {}
    # Names go last, so that none takes a bot that was booted for another seat.
    for at, (bot, started) in sorted(enumerate(waiting), key=lambda each: each[1][1] is None):
        seconds = NAMED_SECONDS if isinstance(bot, str) else BOOT_SECONDS
        if not await controller.wait_for(functools.partial(candidates, bot, started), seconds):
            raise _missing(
                bot, [each["name"] for key, each in controller.bots.items() if key not in ours]
            )
        taken.append(candidates(bot, started)[0])
        found[at] = taken[-1]
    sessions = iter(session for _, session in sorted(found.items()))
    return [list(itertools.islice(sessions, len(side.bots))) for side in sides]


def _variables(bot: Directory, url: str, team: dict[str, object]) -> dict[str, str]:
    """Another's program gets no controller's secret."""
    found = {"SERVER_URL": address(url), CONTROLLER_SECRET: "", "BOT_BOOTED": "true"}
    found |= {"BOT_NAME": bot.name, "BOT_VERSION": bot.version, "BOT_AUTHORS": bot.authors}
    found |= {"SERVER_SECRET": os.environ[BOT_SECRET]} if os.environ.get(BOT_SECRET) else {}
    return found | {
        f"TEAM_{key.removeprefix('team').upper()}": str(value) for key, value in team.items()
    }


def _missing(bot: Player | Directory | str, names: list[str]) -> Exception:
    if isinstance(bot, Player):
        return Voided("the server did not list Sparring's bot")
    if isinstance(bot, Directory):
        return SparringError(
            f"the bot in {bot.path} did not connect as {bot.name} within {BOOT_SECONDS} s: run it "
            f"by hand to see why, and set {BOT_SECRET} if the server has one"
        )
    listed = ", ".join(f"{name!s:.{LONGEST_NAME}}" for name in sorted(names)[:20]) or "none"
    wanted = (
        f"{bot} is no agent, no bot directory and no free bot" if bot else "there are too few bots"
    )
    return SparringError(f"{wanted} on the server, which has: {listed}")
