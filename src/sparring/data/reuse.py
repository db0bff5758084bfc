"""Finds a data set that was collected in just the same way, so that it is not made and kept twice.

Beside each lies a receipt: a fingerprint of all that decided its rows, and the file's own digest.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.core.files import link, read_text, sha256_of, write_json, write_text
from sparring.data.layout import collected_data_sets
from sparring.errors import SparringError

RECEIPT = "receipt.json"
MAX_RECEIPT_BYTES = 1 << 20


def fingerprint_of(settings: Mapping[str, Any], sources: Iterable[Path]) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def write_receipt(path: Path, fingerprint: str, counts: Mapping[str, int]) -> None:
    receipt = {"fingerprint": fingerprint, "sha256": sha256_of(path), "counts": counts}
    write_json(path.with_name(RECEIPT), receipt)


def reuse(source: Path, path: Path) -> None:
    """Give a data set that `find_identical` has checked a second name, and its receipt with it."""
    link(source, path)
    write_text(path.with_name(RECEIPT), read_text(source.with_name(RECEIPT), MAX_RECEIPT_BYTES))


def find_identical(out: Path, fingerprint: str) -> tuple[Path, dict[str, int]] | None:
    """The file and its counts. One that has been damaged or edited since is passed over."""
    for path in collected_data_sets(out):
        with suppress(SparringError, OSError, LookupError, TypeError, ValueError):
            receipt = json.loads(read_text(path.with_name(RECEIPT), MAX_RECEIPT_BYTES))
            if receipt["fingerprint"] == fingerprint and receipt["sha256"] == sha256_of(path):
                return path, receipt["counts"]
    return None
