"""A child process that starts a game, asks for its spaces, and ends it."""

from sparring.core.processes import child_messages, reply
from sparring.errors import SparringError
from sparring.sources.copies import Lost
from sparring.sources.godot.process import started

if __name__ == "__main__":
    command, seconds = next(child_messages())
    try:
        with started(command, 0, seconds) as connection:
            reply(connection.info)
    except Lost as lost:
        raise SparringError(
            f"{lost}. Its main scene needs the plug-in's Sync node, in training mode, and an "
            "AIController; a slow start needs a higher environment.timeout_seconds"
        ) from lost
