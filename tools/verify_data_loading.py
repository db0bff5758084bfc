"""Checks training's feed against the files: `uv run tools/verify_data_loading.py [FILE...]`."""

from sparring.cli.main import main
from sparring.cli.tools.verify_data_loading import verify_data_loading

if __name__ == "__main__":
    main(verify_data_loading)
