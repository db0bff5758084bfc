"""Writes a figure as a PNG file."""

from pathlib import Path

from matplotlib.figure import Figure

from sparring.core.files import check_writable, replacing
from sparring.errors import SparringError


def check_png_path(path: Path) -> None:
    """The suffix also keeps a slip from overwriting weights or data."""
    if path.suffix.lower() != ".png":
        raise SparringError(f"--output {path} must end in .png")
    check_writable(path)


def save_png(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
