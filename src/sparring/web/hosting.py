"""What mode=serve runs: the site and any lobby in this process, and the bot service in another."""

import asyncio
import gc
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace

import torch
from aiohttp import web

from sparring.core.processes import Child
from sparring.core.progress import finish
from sparring.errors import SparringError
from sparring.live.bot_proxy import BotService
from sparring.live.bots.party import BotClient
from sparring.live.event_loop import in_background
from sparring.live.guard import Guard
from sparring.live.interface import Hosting, Lobby, has_wire, load_wire
from sparring.live.listening import serving
from sparring.live.requests import new_app
from sparring.live.series import ClockedWire
from sparring.web.site import FILES, add_site

BOTS_MODULE = "sparring.live.bots"
OTHER_SERVICE_VARIABLE = "BOT_SERVICE_URL"  # as for the real server
POLL_SECONDS = 0.1

Say = Callable[[str], None]


def serve(hosting: Hosting, say: Say) -> None:
    """Until KeyboardInterrupt."""
    torch.set_num_threads(1)  # the other core is the bot service's
    finish(in_background(lambda: _host(hosting, say)))


async def _host(hosting: Hosting, say: Say) -> None:
    """Ends only by failing, or by being cancelled."""
    game, guard = hosting.game, Guard(hosting.secret, hosting.origins)
    wire = load_wire(game) if hosting.url or has_wire(game) else None
    client = wire.client if isinstance(wire, ClockedWire) else None
    has_bots = client is not None and issubclass(client, BotClient) and hosting.bot_port is not None
    if hosting.url:
        if not (client and has_bots):
            raise SparringError(f"game={game} has no bot service: leave live.url out, for the site")
        await _keep_bot_service(replace(hosting, url=client(hosting.url).url), BotService(), say)
    bots = BotService(os.environ.get(OTHER_SERVICE_VARIABLE))
    if has_bots:
        bots = BotService(secret=hosting.secret, starting=True)
    own = wire and wire.lobby(hosting, guard, bots)
    lobby, use = (own, "play") if own else (_no_lobby(), "watch replays, runs and comparisons")
    add_site(lobby.app, guard, hosting, lobby.files)
    async with serving(lobby.app, hosting.host, hosting.port) as url:
        say(f"the server is at {url} (open it in a browser to {use}; Ctrl-C stops it)")
        gc.freeze()  # or a full collection would walk all of numba, and every room would wait
        jobs = [asyncio.create_task(lobby.run())]
        if not own:
            say(f"{game} has no lobby, so there are no rooms to play in and no bot service")
        elif has_bots:
            keeping = _keep_bot_service(replace(hosting, url=url), bots, say)
            jobs.append(asyncio.create_task(keeping))
        try:
            done, _ = await asyncio.wait(jobs, return_when="FIRST_COMPLETED")
            done.pop().result()
        finally:  # the bots leave their rooms while the server still listens
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)


def _no_lobby() -> Lobby:
    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "server": "sparring"})

    (app := new_app()).router.add_get("/health", health)
    return Lobby(app, asyncio.Event().wait, FILES)


async def _keep_bot_service(hosting: Hosting, bots: BotService, say: Say) -> None:
    """One that cannot start is an error. One that dies later is started again."""
    while True:
        stack = ExitStack()
        try:
            child = stack.enter_context(Child(BOTS_MODULE))
            child.send(asdict(hosting))
            bots.found_at(url := await _next_reply(child))
            say(f"the bot service is at {url}, for the server at {hosting.url}")
            try:
                while True:
                    say(await _next_reply(child))
            except SparringError as error:
                bots.lost()
                say(f"the bot service stopped, and is being started again: {error}")
        finally:
            await asyncio.to_thread(stack.close)


async def _next_reply(child: Child) -> str:
    while True:
        if (text := child.receive(0)) is not None:
            return str(text)
        await asyncio.sleep(POLL_SECONDS)
