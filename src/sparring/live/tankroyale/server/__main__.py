"""The embedded server as a child process: it replies with its URL, and serves until it is ended."""

import asyncio

from sparring.core.processes import reply
from sparring.games.tankroyale.arena import Arena, Player
from sparring.games.tankroyale.state import Setup
from sparring.live import event_loop
from sparring.live.listening import serving
from sparring.live.tankroyale.server.hall import Hall


async def main() -> None:
    Arena(Setup(), [Player(1), Player(2)]).start(0)  # which compiles the rules
    async with serving(Hall().app()) as url:
        reply(url.replace("http", "ws", 1))
        await asyncio.Event().wait()


if __name__ == "__main__":
    event_loop.run(main())
