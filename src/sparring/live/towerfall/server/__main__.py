"""Serves on a free loopback port, as a child process, and tells its parent the address."""

import gc

from sparring.core.processes import reply
from sparring.live import event_loop
from sparring.live.listening import serving
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app


async def main(arena: Arena) -> None:
    async with serving(make_app(arena)) as url:
        gc.freeze()  # or a full collection would walk all of numba, and every room would wait
        reply(url)
        await arena.run()


if __name__ == "__main__":
    event_loop.run(main(Arena()))
