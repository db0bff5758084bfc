"""Measures the bot service under load: `uv run tools/load_bots.py`."""

import sys
from functools import partial
from pathlib import Path

from sparring.cli.main import main
from sparring.live.towerfall.bots.load import load_bots

if __name__ == "__main__":
    main(partial(load_bots, [sys.executable, str(Path(__file__).parents[1] / "main.py")]))
