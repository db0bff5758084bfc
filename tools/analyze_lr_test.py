"""Suggests a learning rate from a range test: `uv run tools/analyze_lr_test.py --latest`."""

from sparring.modes.analyze_lr_test import analyze_lr_test
from sparring.modes.cli import main

if __name__ == "__main__":
    main(analyze_lr_test)
