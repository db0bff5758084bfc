"""Sparring's command line: `uv run main.py key=value ...`."""

from sparring.cli.main import main

if __name__ == "__main__":
    main()
