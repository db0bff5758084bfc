"""A file that takes each real step as soon as it is played, so that not even a kill loses it.

After its first line come records: a length and a CRC-32, and a segment as safetensors. An empty
record says that the episodes begin anew.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import load, save

from sparring.core.files import writing
from sparring.errors import SparringError
from sparring.training.imagination.experience import Segment

FIRST_LINE = b"sparring real steps, format 1\n"
HEADER = struct.Struct("<QI")


class StepLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lost_bytes = 0  # after the last sound record

    def read(self) -> Iterator[Segment]:
        """The sound records. Whatever follows them is moved aside, so that more can be added."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            begun, size = file.read(len(FIRST_LINE)), self.path.stat().st_size
            if not FIRST_LINE.startswith(begun):
                raise SparringError(f"{self.path} is damaged, or of a later Sparring's format")
            sound = file.tell() if begun == FIRST_LINE else 0
            while len(header := file.read(HEADER.size)) == HEADER.size:
                length, crc = HEADER.unpack(header)
                if length > size or zlib.crc32(record := file.read(length), 1) != crc:
                    break
                sound = file.tell()
                yield load(record) if record else {}
            file.seek(sound)
            rest = file.read()
        if rest:
            self.lost_bytes = len(rest)
            with writing(self.path), self.path.open("rb+") as file:
                self.path.with_suffix(".damaged").write_bytes(rest)
                file.truncate(sound)

    def append(self, segment: Segment) -> None:
        record = save(segment) if segment else b""
        # The CRC begins at 1, so that a block of zeros is no sound record.
        header = HEADER.pack(len(record), zlib.crc32(record, 1))
        with writing(self.path), self.path.open("ab") as file:
            file.write((b"" if file.tell() else FIRST_LINE) + header + record)
