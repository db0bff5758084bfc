"""Suggests a learning rate from a range test: `uv run tools/analyze_lr_test.py --latest`."""

from sparring.cli.main import main
from sparring.cli.tools.analyze_lr_test import analyze_lr_test

if __name__ == "__main__":
    main(analyze_lr_test)
