"""Writes generated maps as files: `uv run tools/make_maps.py FOLDER`."""

from sparring.cli.main import main
from sparring.cli.tools.make_maps import make_maps

if __name__ == "__main__":
    main(make_maps)
