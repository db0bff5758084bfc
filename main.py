"""Sparring's command line: `uv run main.py key=value ...`."""

from sparring.modes.cli import main

if __name__ == "__main__":
    main()
