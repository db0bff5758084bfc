"""Answers the page's questions, one at a time. Its argument is the server's settings, as JSON."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sparring.analysis.studio.library import Library
from sparring.analysis.studio.shows import Full, Gone, Shows
from sparring.core.processes import child_messages, reply
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError

STATUSES: dict[type, int] = {Full: 503, Gone: 410}


def main(out: str, game: str, environment: dict[str, Any]) -> None:
    if sys.platform != "win32":
        os.nice(5)  # the rooms and their bots come first
    library = Library(Path(out), game, EnvironmentConfig(**environment))
    shows = Shows(library)
    answers: dict[str, Callable[..., dict[str, Any]]] = {
        "agents": library.agents,
        "replays": library.replays,
        "runs": library.runs,
        "run": library.run,
        "open": shows.open,
        "frames": shows.frames,
        "close": shows.close,
    }
    for question, arguments in child_messages():
        try:
            # As text, which the server passes on without the work of parsing it.
            reply([200, json.dumps(answers[question](arguments), separators=(",", ":"))])
        except (SparringError, OSError) as error:
            reply([STATUSES.get(type(error), 400), str(error)])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
