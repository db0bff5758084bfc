"""Describes a data set and its damage: `uv run tools/inspect_data.py [FILE]`."""

from sparring.cli.main import main
from sparring.cli.tools.inspect_data import inspect_data

if __name__ == "__main__":
    main(inspect_data)
