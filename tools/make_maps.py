"""Writes generated maps as files: `uv run tools/make_maps.py FOLDER`."""

from sparring.modes.cli import main
from sparring.modes.make_maps import make_maps

if __name__ == "__main__":
    main(make_maps)
