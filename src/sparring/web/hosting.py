"""What mode=serve runs: the site and any lobby in this process, and the bot service in another."""

import asyncio
import gc
import os
from collections.abc import Callable
from dataclasses import replace

import torch
from aiohttp import web

from sparring.core.progress import finish
from sparring.errors import SparringError
from sparring.live.bot_proxy import BotService
from sparring.live.bots.party import BotClient
from sparring.live.event_loop import in_background
from sparring.live.guard import Guard
from sparring.live.interface import Lobby, has_wire, load_wire
from sparring.live.listening import serving
from sparring.live.requests import new_app
from sparring.live.serve_job import ServeJob
from sparring.web.site import FILES, add_site

OTHER_SERVICE_VARIABLE = "BOT_SERVICE_URL"  # as for the real server

Say = Callable[[str], None]


def serve(job: ServeJob, say: Say) -> None:
    """Until KeyboardInterrupt."""
    torch.set_num_threads(1)  # the other core is the bot service's
    finish(in_background(lambda: _host(job, say)))


async def _host(job: ServeJob, say: Say) -> None:
    """Ends only by failing, or by being cancelled."""
    game, guard = job.game, Guard(job.secret, job.origins)
    wire = load_wire(game) if job.url or has_wire(game) else None
    has_bots = (
        wire and issubclass(getattr(wire, "client", object), BotClient) and job.bot_port is not None
    )
    if job.url:
        if not (wire and has_bots):
            raise SparringError(f"game={game} has no bot service: leave live.url out, for the site")
        await BotService().keep(replace(job, url=wire.client(job.url).url), say)
    bots = BotService(os.environ.get(OTHER_SERVICE_VARIABLE))
    if has_bots:
        bots = BotService(secret=job.secret, starting=True)
    own = wire and wire.lobby(job, guard, bots)
    lobby = own or _no_lobby()
    add_site(lobby.app, guard, job, lobby.files)
    async with serving(lobby.app, job.host, job.port) as url:
        say(f"the server is at {url} (open it in a browser to play; Ctrl-C stops it)")
        gc.freeze()  # or a full collection would walk all of numba, and every room would wait
        jobs = [asyncio.create_task(lobby.run())]
        if not own:
            say(f"{game} has no lobby, so there are no rooms for several people and no bot service")
        elif has_bots:
            jobs.append(asyncio.create_task(bots.keep(replace(job, url=url), say)))
        try:
            done, _ = await asyncio.wait(jobs, return_when="FIRST_COMPLETED")
            done.pop().result()
        finally:  # the bots leave their rooms while the server still listens
            for task in jobs:
                task.cancel()
            await asyncio.wait(jobs)


def _no_lobby() -> Lobby:
    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "server": "sparring"})

    (app := new_app()).router.add_get("/health", health)
    return Lobby(app, asyncio.Event().wait, FILES)
