"""Writes a run's metrics as a TensorBoard event file. Needs the `tensorboard` extra."""

import html
import io
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import event_pb2, summary_pb2  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from sparring.core.files import writing
from sparring.runs.run_state import saved_config

PNG_SIZE_AT = 16  # the byte at which a PNG's width and height begin


class TensorBoardTracker:
    """TensorBoard's own writer has a thread, which would hold back events and a full disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "tensorboard" / f"events.out.tfevents.{int(time.time())}.sparring"
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
        # Without this version, TensorBoard takes a step that goes back for a restart.
        self._append(file_version="brain.Event:2")
        # TensorBoard calls a run by its folder, so these can only be text.
        config = saved_config(folder)
        for key in filter(config.get, ("name", "group")):
            self._append(summary=_text(key, str(config[key])))

    def write(
        self, stage: str, step: int, metrics: Mapping[str, float], pictures: Mapping[str, Path]
    ) -> None:
        summary = summary_pb2.Summary()
        for name, value in metrics.items():
            summary.value.add(tag=f"{stage}/{name}", simple_value=value)
        for name, path in pictures.items():
            png = path.read_bytes()
            width, height = struct.unpack_from(">II", png, PNG_SIZE_AT)
            image = summary.Image(width=width, height=height, encoded_image_string=png)
            summary.value.add(tag=f"{stage}/{name}", image=image)
        self._append(step=step, summary=summary)

    def close(self, failed: bool) -> None:
        """The file is whole after every write."""

    def _append(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(
            event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        )
        with writing(self._path), self._path.open("ab") as file:
            file.write(record.getvalue())


def _text(tag: str, text: str) -> Any:
    summary = summary_pb2.Summary()
    value = summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name, value.tensor.dtype = "text", "DT_STRING"
    value.tensor.string_val.append(f"<pre>{html.escape(text)}</pre>".encode())  # not Markdown
    return summary
