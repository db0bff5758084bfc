"""The folder of an export, in which nothing is written over but what an earlier export wrote.

Its config.json notes the SHA-256 of each file as it was written, and the facts of the model card.
"""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sparring.analysis.card_revision import find_facts, revise
from sparring.analysis.model_card import FORMAT, Card, port_tables
from sparring.core.files import check_writable, read_text, sha256_of
from sparring.errors import SparringError
from sparring.model.weights import ONNX_FILE, WEIGHTS_FILE

CONFIG_FILE, CARD_FILE, SAMPLE_FILE = "config.json", "README.md", "sample.npz"
FILES = (CONFIG_FILE, WEIGHTS_FILE, SAMPLE_FILE, CARD_FILE, ONNX_FILE)
DIGESTS, FACTS = "sha256", "card_facts"
MAX_TEXT_BYTES = 1 << 20


class ExportFolder:
    """As it is now. Making one refuses a folder in which an export would lose something."""

    def __init__(self, path: Path, game: str, more: Collection[str] = ()) -> None:
        """`more` are the files that this format adds."""
        self._path = path
        if path.is_file():
            raise self._refusal("is a file: give a folder")
        taken = [name for name in (*FILES, *more) if (path / name).exists()]
        self._earlier = _read_config(path / CONFIG_FILE)
        if taken and not self._earlier:
            raise self._refusal(f"has a {taken[0]} that no export wrote: choose another folder")
        noted = self._earlier.get(DIGESTS, {})
        for name in taken:
            check_writable(path / name)
            if name in more and name not in noted:
                raise self._refusal(f"has a {name} that no export wrote: choose another folder")
            if name != CARD_FILE and name in noted and noted[name] != self._digest(name):
                raise self._refusal(
                    f"has a {name} that was changed after its export: choose another folder"
                    + ", or move that file away" * (name != CONFIG_FILE)
                )
        self._card = None  # unless it may hold edits
        if CARD_FILE in taken and noted.get(CARD_FILE) != self._digest(CARD_FILE):
            self._card = read_text(path / CARD_FILE, MAX_TEXT_BYTES)
            if self._earlier.get("game") != game:
                raise self._refusal(
                    f"has a {CARD_FILE} of another game's bot, which may have been edited: move "
                    "it away, or choose another folder"
                )

    def describe(
        self, config: dict[str, Any], card: Card, contents: dict[str, bytes]
    ) -> dict[str, bytes]:
        """The card and the config.json that go with `contents`, the other files."""
        digests = {name: _sha256(content) for name, content in contents.items()}
        digests[CARD_FILE] = _sha256(card.text.encode())
        text = card.text
        if self._card is not None:
            same = self._digest(ONNX_FILE) == digests[ONNX_FILE]
            text = self._revised(self._card, card, same)
        config = self._earlier | config | {FACTS: card.facts}
        # Files of another format's export stay, and are still that export's to replace.
        digests = self._earlier.get(DIGESTS, {}) | digests
        config[DIGESTS] = digests | {CONFIG_FILE: _config_digest(config)}
        return {
            CARD_FILE: text.encode(),
            CONFIG_FILE: (json.dumps(config, indent=2) + "\n").encode(),
        }

    def _revised(self, written: str, new: Card, same_weights: bool) -> str:
        card, earlier = written.replace("\r\n", "\n"), self._earlier
        try:
            old = earlier.get(FACTS) or find_facts(card) | port_tables(earlier)
            card = revise(card, old, new, same_weights)
        except (LookupError, TypeError, AttributeError) as error:
            raise self._refusal(f"has a damaged {CONFIG_FILE}: choose another folder") from error
        except SparringError as error:
            raise self._refusal(f"cannot take a new {CARD_FILE}, since {error}") from error
        return card.replace("\n", "\r\n") if "\r\n" in written else card

    def _digest(self, name: str) -> str | None:
        if name == CONFIG_FILE:
            return _config_digest(self._earlier)
        path = self._path / name
        return sha256_of(path) if path.is_file() else None

    def _refusal(self, cause: str) -> SparringError:
        return SparringError(f"export.folder={self._path} {cause}")


def _read_config(path: Path) -> dict[str, Any]:
    """Empty, unless an export wrote it."""
    try:
        config = json.loads(read_text(path, MAX_TEXT_BYTES))
    except (SparringError, ValueError, RecursionError):
        return {}
    ours = isinstance(config, dict) and config.get("format") == FORMAT
    return config if ours and isinstance(config.get(DIGESTS, {}), dict) else {}


def _config_digest(config: dict[str, Any]) -> str:
    """Of its values, since git may change its line ends."""
    values = {key: value for key, value in config.items() if key != DIGESTS}
    return _sha256(json.dumps(values, sort_keys=True).encode())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
