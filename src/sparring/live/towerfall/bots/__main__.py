"""The bot service, as a child process of mode=serve."""

import asyncio
import gc

from sparring.core.processes import child_messages, reply
from sparring.live import event_loop
from sparring.live.interface import Hosting
from sparring.live.towerfall.bots.start import bot_service


async def main(hosting: Hosting) -> None:
    news: asyncio.Queue[str] = asyncio.Queue()  # which must wait, since the URL goes first
    async with bot_service(hosting, news.put_nowait) as url:
        gc.freeze()  # or a full collection would walk all of torch, and every bot would wait
        reply(url)
        while True:
            reply(await news.get())


if __name__ == "__main__":
    event_loop.run(main(Hosting(**next(child_messages()))))
