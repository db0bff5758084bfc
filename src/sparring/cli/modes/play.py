"""mode=play: team1 against team2 in a window, perhaps with a person, or else straight to a file."""

from sparring.pipeline.playing import play as run

__all__ = ["run"]
