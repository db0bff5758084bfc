"""The site's files, and the routes that show runs, replays and matches, and seat people."""

import asyncio
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from sparring.core.commands import sparring_command
from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.live.guard import Guard
from sparring.live.requests import Refusal
from sparring.live.serve_job import ServeJob

STUDIO_MODULE, TABLES_MODULE = "sparring.web.studio", "sparring.web.tables"
MAX_WAITING = 32  # questions
FILES = Path(__file__).parent / "static"
# Not left to the system: Windows may call a script plain text, which no browser runs as a module.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_site(app: web.Application, guard: Guard, job: ServeJob, *folders: Path) -> None:
    """A file in one of `folders` is served in place of the site's own of that name."""
    settings = json.dumps([job.out, job.game, job.environment, sparring_command()])
    # People's matches have a process of their own, which no show keeps waiting.
    studio, tables = Studio(STUDIO_MODULE, settings), Studio(TABLES_MODULE, settings)
    files = {p.name: p for each in (FILES, *folders) for p in each.iterdir() if p.suffix in TYPES}

    def asking(question: str, child: Studio = studio) -> Handler:
        async def ask(request: web.Request) -> web.Response:
            body = (await request.read()).decode(errors="replace")
            return await child.ask(question, {**request.query, **request.match_info, "body": body})

        return guard.private(ask)

    app.router.add_get("/", _file(files["index.html"]))
    for name, path in files.items():
        app.router.add_get(f"/page/static/{name}", _file(path))
    app.router.add_get("/page/agents", asking("agents"))
    app.router.add_get("/page/replays", asking("replays"))
    app.router.add_get("/page/runs", asking("runs"))
    app.router.add_get("/page/runs/{name:[^/]+}", asking("run"))
    app.router.add_post("/page/shows", asking("open"))
    app.router.add_get("/page/shows/{id}/{second:[0-9]{1,7}}", asking("frames"))
    app.router.add_delete("/page/shows/{id}", asking("close"))
    app.router.add_post("/page/tables", asking("open", tables))
    app.router.add_post("/page/tables/{id}", asking("frame", tables))
    app.router.add_delete("/page/tables/{id}", asking("close", tables))
    app.on_shutdown.extend((studio.close, tables.close))


def _file(path: Path) -> Handler:
    text = path.read_text(encoding="utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=TYPES[path.suffix], headers=HEADERS)

    return send


class Studio:
    """The way to a child process. It starts at the first question, and again if it has died."""

    def __init__(self, module: str, settings: str) -> None:
        self._command, self._stack = (module, settings), ExitStack()
        self._child: Child | None = None
        self._thread = ThreadPoolExecutor(1)  # one, so that answers keep to their questions
        self._waiting, self._closed = 0, False

    async def ask(self, question: str, arguments: Mapping[str, str]) -> web.Response:
        if self._waiting >= MAX_WAITING:
            raise Refusal(f"{MAX_WAITING} requests are waiting already: try again", 429)
        self._waiting += 1
        try:
            job = self._thread.submit(self._exchange, [question, dict(arguments)])
            status, text = await asyncio.wrap_future(job)
        finally:
            self._waiting -= 1
        if status != 200:
            raise Refusal(text, status)
        return web.json_response(text=text)

    async def close(self, _: web.Application) -> None:
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._stack.close)

    def _exchange(self, message: list[object]) -> tuple[int, str]:
        was_running = self._child is not None
        try:
            if self._child is None:
                self._child = self._stack.enter_context(Child(*self._command))
            self._child.send(message)
            status, text = self._child.receive(None)
        except SparringError as error:
            self._child = None
            self._stack.close()
            if was_running and not self._closed:  # it may have died long before this question
                return self._exchange(message)
            return 500, f"The server cannot show matches, replays or runs: {error}"
        return status, text
