"""The bot service, as a child process of mode=serve.

Its first message is a ServeJob, as a dict, whose `url` is the game's server. Its first reply is its
own URL, and any later one is a line for the user.
"""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import torch

from sparring.agents.agent import CHAMPION, Agent
from sparring.core.extras import require_extra
from sparring.core.processes import child_messages, reply
from sparring.core.vec_env import EXTERNAL
from sparring.errors import SparringError
from sparring.live import event_loop
from sparring.live.bots.catalog import Catalog
from sparring.live.bots.pacer import Pacer
from sparring.live.bots.party import BotClient
from sparring.live.bots.routes import ServiceRoutes
from sparring.live.bots.service import Service
from sparring.live.guard import Guard
from sparring.live.interface import SERVER_BOT, load_wire
from sparring.live.listening import serving
from sparring.live.pilot import Pilot
from sparring.live.serve_job import ServeJob
from sparring.model.fused import vectors


@asynccontextmanager
async def bot_service(job: ServeJob, say: Callable[[str], None]) -> AsyncIterator[str]:
    """Gives its URL. The game's server need not be up yet. At the end, the bots leave."""
    wire = load_wire(job.game)
    assert issubclass(wire.client, BotClient)
    assert job.url is not None and job.bot_port is not None
    torch.set_num_threads(1)  # a second would gain nothing, and would wait for a busy core
    models = Catalog(wire, Path(job.out), onnx=not vectors.SUPPORTED and _has_onnx(say))
    # It compiles, so that no bot waits for that. The champion is held, and so stays loaded.
    agent = models.agent(CHAMPION) if models.shipped else Agent(SERVER_BOT, EXTERNAL)
    controller = wire.controller(1, wire.game.default_environment().max_ships, 0)
    Pilot(wire.game, controller, (agent, agent), [0], 0)
    async with wire.client(job.url) as client:
        service = Service(client, Pacer(wire, job.seed), say)
        app = ServiceRoutes(service, models, Guard(job.secret)).app()
        try:
            async with (
                serving(app, job.host, job.bot_port, "serve.bot_port") as url,
                asyncio.TaskGroup() as tasks,
            ):
                jobs = [*map(tasks.create_task, (service.pacer.run(), service.watch_server()))]
                yield url
                for task in jobs:
                    task.cancel()
        finally:
            await service.close()


def _has_onnx(say: Callable[[str], None]) -> bool:
    try:
        require_extra("onnx", "the bots decide in torch; deciding faster")
    except SparringError as error:
        say(str(error))
        return False
    return True


async def main(job: ServeJob) -> None:
    news: asyncio.Queue[str] = asyncio.Queue()  # which must wait, since the URL goes first
    async with bot_service(job, news.put_nowait) as url:
        gc.freeze()  # or a full collection would walk all of torch, and every bot would wait
        reply(url)
        while True:
            reply(await news.get())


if __name__ == "__main__":
    event_loop.run(main(ServeJob(**next(child_messages()))))
