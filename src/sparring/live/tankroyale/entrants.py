"""Gets the bots of a game connected: Sparring's agents, bot directories, and bots by name."""

import functools
import itertools
import os
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack

from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.games.tankroyale.arena import Message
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


Bot = Player | Directory | str
Side = Sequence[Bot]  # a lone bot, or a team


async def seat(
    sides: Sequence[Side], controller: Controller, stack: AsyncExitStack
) -> list[list[str]]:
    """Each side's sessions. What is started here lasts as long as `stack`."""
    url, strangers = controller.link.url, set(controller.bots)
    bots: list[Bot] = [bot for side in sides for bot in side]
    teams = [team for side in sides for team in [_new_team() if side[1:] else {}] * len(side)]
    sessions: dict[int, str] = {}  # by place in `bots`
    booting: dict[int, Child] = {}

    def free(at: int) -> list[str]:
        bot, others = bots[at], controller.bots.items()
        if isinstance(bot, Player):
            return [key for key, _ in others if key == sessions[at]]
        found = {key: each for key, each in others if key not in sessions.values()}
        if isinstance(bot, str):
            return [key for key, each in found.items() if bot.lower() in _names(each)]
        try:
            booting[at].receive(0)
        except SparringError as error:
            raise SparringError(f"the bot in {bot.path} never connected: {error}") from error
        return [k for k, each in found.items() if k not in strangers and each["name"] == bot.name]

    async def claim(at: int) -> None:
        seconds = NAMED_SECONDS if isinstance(bots[at], str) else BOOT_SECONDS
        if not await controller.wait_for(functools.partial(free, at), seconds):
            listed = controller.bots.items()
            raise _missing(
                bots[at], [bot["name"] for key, bot in listed if key not in sessions.values()]
            )
        sessions[at] = free(at)[0]

    names: dict[str, int] = {}  # the last directory that was booted under each
    for at, (bot, team) in enumerate(zip(bots, teams, strict=True)):
        if isinstance(bot, Player):
            fields = {"name": bot.agent.label[:LONGEST_NAME], "authors": ["Sparring"]}
            link = await stack.enter_async_context(connected(url, BOT, **fields, **team))
            await stack.enter_async_context(beside(bot.play(link)))
            sessions[at] = link.session
            await claim(at)
        elif isinstance(bot, Directory):
            if bot.name in names:  # only the order of their coming tells the two apart
                await claim(names[bot.name])
            names[bot.name], booting[at] = at, stack.enter_context(Child(booter.__name__))
            variables = _variables(bot, url, team)
            booting[at].send(
                {"folder": str(bot.path), "command": bot.command, "variables": variables}
            )
    # Bots by name go last, so that none takes a bot that was booted for another seat.
    for at in (*names.values(), *(at for at, bot in enumerate(bots) if isinstance(bot, str))):
        await claim(at)
    ordered = (sessions[at] for at in range(len(bots)))
    found = [list(itertools.islice(ordered, len(side))) for side in sides]
    for side in found:
        entries = [controller.bots.get(session, {}) for session in side]
        ids = {each.get("teamId") for each in entries}
        if side[1:] and all(entries) and (len(ids) > 1 or None in ids):
            listed = " and ".join(f"{each['name']!s:.{LONGEST_NAME}}" for each in entries)
            raise SparringError(f"{listed} did not join as one team: give a team, or directories")
    return found


def _new_team() -> dict[str, object]:
    number = 1 + secrets.randbelow(10**6)
    return {"teamId": number, "teamName": f"team {number}", "teamVersion": "1"}


def _names(listed: Message) -> set[str]:
    return {str(listed["name"]).lower(), str(listed.get("teamName", "")).lower(), ANYBODY}


def _variables(bot: Directory, url: str, team: dict[str, object]) -> dict[str, str]:
    """Another's program gets no controller's secret."""
    found = {"SERVER_URL": address(url), CONTROLLER_SECRET: "", "BOT_BOOTED": "true"}
    found |= {"BOT_NAME": bot.name, "BOT_VERSION": bot.version, "BOT_AUTHORS": bot.authors}
    found |= {"SERVER_SECRET": os.environ[BOT_SECRET]} if os.environ.get(BOT_SECRET) else {}
    return found | {
        f"TEAM_{key.removeprefix('team').upper()}": str(value) for key, value in team.items()
    }


def _missing(bot: Bot, names: list[str]) -> Exception:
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
