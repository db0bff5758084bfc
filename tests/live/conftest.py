import asyncio
import gc
import gzip
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from sparring.live import event_loop
from sparring.live.listening import serving
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app


@pytest.fixture(scope="session")
def recording():
    """Thirteen seconds of the real server: requests, replies and messages."""
    with gzip.open(Path(__file__).parents[1] / "fixtures" / "wire-sample.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def shape():
    def shape(value):
        """Field names and kinds of value. Objects under their ids count once for each type."""
        if isinstance(value, list):
            return [shape(item) for item in value[:1]]
        if not isinstance(value, dict):
            return "number" if type(value) in (int, float) else type(value).__name__
        if value and all(
            isinstance(v, dict) and {"id", "playerId"} & set(v) for v in value.values()
        ):
            return {item.get("objectType"): shape(item) for item in value.values()}
        return {key: shape(item) for key, item in value.items() if key not in ("shts", "server")}

    return shape


@pytest.fixture
def server():
    """The embedded server on a thread, where a test can see its rooms and meddle with requests."""
    gc.freeze()  # as the modes do: after a compile, one collection can outlast a short match
    ready, stop = threading.Event(), asyncio.Event()
    held = SimpleNamespace(arena=Arena(), meddle=None)

    @web.middleware
    async def meddle(request, handler):
        return await (held.meddle(request, handler) if held.meddle else handler(request))

    async def serve():
        app = make_app(held.arena)
        app.middlewares.append(meddle)
        held.loop, ticking = asyncio.get_running_loop(), asyncio.create_task(held.arena.run())
        async with serving(app) as held.url:
            ready.set()
            await stop.wait()
        held.ticked_on = not ticking.done()

    thread = threading.Thread(target=lambda: event_loop.run(serve()), daemon=True)
    thread.start()
    assert ready.wait(20)
    yield held
    held.loop.call_soon_threadsafe(stop.set)
    thread.join()
    assert held.ticked_on
