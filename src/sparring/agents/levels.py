"""Where the levels of difficulty are kept, and the earlier weights that they are made from."""

from pathlib import Path

from sparring.core.provenance import is_smoke_test
from sparring.model.weights import read_header

EASY, MEDIUM, HARD = LEVELS = "easy", "medium", "hard"
RECORD_FILE = "levels.json"  # written last, so a folder that has it is whole


def levels_folder(out: Path, game: str) -> Path:
    """It has a folder for each run of mode=levels."""
    return out / "models" / game / "levels"


def level_path(folder: Path, level: str) -> Path:
    return folder / f"{level}.safetensors"


def newest_levels(out: Path, game: str) -> Path | None:
    """Those of a smoke test displace no others."""
    return max(
        (record.parent for record in levels_folder(out, game).glob(f"*/{RECORD_FILE}")),
        key=lambda folder: (not is_smoke_test(read_header(level_path(folder, HARD))), folder.name),
        default=None,
    )


def level_names(out: Path, game: str) -> tuple[str, ...]:
    """For a menu: all three, or none before they are made."""
    return LEVELS if newest_levels(out, game) else ()


def earlier_folder(weights: Path) -> Path:
    """Of the run that writes `models/GAME/STAGE/RUN.safetensors`."""
    return weights.parents[1] / "earlier" / weights.stem


def earlier_weights(folder: Path) -> dict[int, Path]:
    """By their steps, the oldest first."""
    paths = (path for path in folder.glob("*.safetensors") if path.stem.isdecimal())
    return dict(sorted((int(path.stem), path) for path in paths))
