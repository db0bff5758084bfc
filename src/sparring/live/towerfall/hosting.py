"""What mode=serve runs: the embedded server in this process, and the bot service in another."""

import asyncio
import gc
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.live.guard import Guard
from sparring.live.interface import Hosting
from sparring.live.listening import serving
from sparring.live.towerfall.api import base_url
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.bots import BotService
from sparring.live.towerfall.server.maps import served_maps
from sparring.live.towerfall.server.routes import make_app
from sparring.live.towerfall.site.routes import add_site

# A child process. Its first message is a Hosting, as a dict, whose `url` is the game's server.
# Its first reply is its own URL, and any later one is a line for the user.
BOTS_MODULE = "sparring.live.towerfall.bots"
OTHER_SERVICE_VARIABLE = "BOT_SERVICE_URL"  # as for the real server
POLL_SECONDS = 0.1

Say = Callable[[str], None]


async def host(hosting: Hosting, say: Say) -> None:
    """Ends only by failing, or by being cancelled."""
    if hosting.url:
        await _keep_bot_service(replace(hosting, url=base_url(hosting.url)), BotService(), say)
        return
    arena, guard = Arena(served_maps(hosting.maps)), Guard(hosting.secret, hosting.origins)
    if hosting.bot_port is None:
        bots = BotService(os.environ.get(OTHER_SERVICE_VARIABLE))
    else:
        bots = BotService(secret=hosting.secret, starting=True)
    app = make_app(arena, guard, bots)
    add_site(app, arena, guard, Path(hosting.out), hosting.studio)
    async with serving(app, hosting.host, hosting.port) as url:
        say(f"the server is at {url} (open it in a browser to play; Ctrl-C stops it)")
        gc.freeze()  # or a full collection would walk all of numba, and every room would wait
        jobs = [asyncio.create_task(arena.run())]
        if hosting.bot_port is not None:
            jobs.append(
                asyncio.create_task(_keep_bot_service(replace(hosting, url=url), bots, say))
            )
        try:
            done, _ = await asyncio.wait(jobs, return_when="FIRST_COMPLETED")
            done.pop().result()
        finally:  # the bots leave their rooms while the server still listens
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)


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
