"""Puts the service together, ready for its first request."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import torch

from sparring.agents.agent import CHAMPION, Agent
from sparring.core.extras import require_extra
from sparring.errors import SparringError
from sparring.live.guard import Guard
from sparring.live.interface import Hosting
from sparring.live.listening import serving
from sparring.live.towerfall.api import Api
from sparring.live.towerfall.bots.catalog import Catalog
from sparring.live.towerfall.bots.routes import Routes
from sparring.live.towerfall.bots.service import Service
from sparring.live.towerfall.pilot import Pilot
from sparring.model.fused import vectors


@asynccontextmanager
async def bot_service(hosting: Hosting, say: Callable[[str], None]) -> AsyncIterator[str]:
    """Gives its URL. The game's server need not be up yet. At the end, the bots leave."""
    assert hosting.url is not None and hosting.bot_port is not None
    torch.set_num_threads(1)  # a second would gain nothing, and would wait for a busy core
    models = Catalog(Path(hosting.out), onnx=not vectors.SUPPORTED and _has_onnx(say))
    champion = models.agent(CHAMPION)  # held, so that it stays loaded
    _warm_up(champion)
    async with Api(hosting.url) as api:
        service = Service(api, hosting.seed)
        app = Routes(service, models, Guard(hosting.secret)).app()
        try:
            async with (
                serving(app, hosting.host, hosting.bot_port, "serve.bot_port") as url,
                asyncio.TaskGroup() as tasks,
            ):
                jobs = [*map(tasks.create_task, (service.pacer.run(), service.watch_server(say)))]
                yield url
                for job in jobs:
                    job.cancel()
        finally:
            await service.close()


def _has_onnx(say: Callable[[str], None]) -> bool:
    try:
        require_extra("onnx", "the bots decide in torch; deciding faster")
    except SparringError as error:
        say(str(error))
        return False
    return True


def _warm_up(agent: Agent) -> None:
    """Compile the kernels and make one decision, so that no bot waits for that."""
    Pilot((agent, agent), numbers=[0], seats=2, seed=0)
