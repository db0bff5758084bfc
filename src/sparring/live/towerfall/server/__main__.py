"""Serves on a free loopback port, as a child process, and tells its parent the address."""

import asyncio

from sparring.live.child import reply
from sparring.live.listening import serving
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app


async def main(arena: Arena) -> None:
    async with serving(make_app(arena)) as url:
        reply(url)
        await arena.run()


if __name__ == "__main__":
    asyncio.run(main(Arena()))
