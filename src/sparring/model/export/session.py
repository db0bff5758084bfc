"""An ONNX file, opened in onnxruntime on one CPU thread."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.extras import require_extra
from sparring.errors import SparringError
from sparring.model.export.ports import METADATA_PREFIX, Port
from sparring.model.weights import refuse_pickle

SILENT = 4  # onnxruntime would print every error as well as raise it


class Session:
    """Holds no state, so threads and copies of an agent can share one."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """`content` stands for the file, which may have changed, or not be there."""
        if content is None:
            refuse_pickle(path, "ONNX")
        require_extra("onnx", str(path))
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report to its makers
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, SILENT
        try:
            on_disk = path.read_bytes() if path.is_file() else None
            self._content = content or on_disk
            # By its path if it can be, since its weights may lie in a file beside it.
            source = path if self._content == on_disk else content
            session = onnxruntime.InferenceSession(
                source, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            metadata = session.get_modelmeta().custom_metadata_map
        except Exception as error:  # its errors have no other base in common
            raise SparringError(f"{path} is not a whole ONNX file: {_cause(error)}") from error
        self.path, self._session = path, session
        self.inputs = {each.name: _port(each) for each in session.get_inputs()}
        self.outputs = {each.name: _port(each) for each in session.get_outputs()}
        self.metadata: dict[str, str] = {
            key.removeprefix(METADATA_PREFIX): value
            for key, value in metadata.items()
            if key.startswith(METADATA_PREFIX)
        }

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.path, self._content)

    def run(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        try:
            return dict(zip(self.outputs, self._session.run(None, arrays), strict=True))
        except Exception as error:
            raise SparringError(f"{self.path} failed to run: {_cause(error)}") from error

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Takes tensors on any device, and gives the float32 outputs on the CPU."""
        arrays = {name: part.contiguous().numpy(force=True) for name, part in inputs.items()}
        outputs = {
            name: array
            for name, array in self.run(arrays).items()
            if self.outputs[name].dtype == "float32"
        }
        if "logits" in outputs and not np.isfinite(outputs["logits"]).all():
            raise SparringError(f"{self.path} is damaged: its logits hold NaN or infinity")
        return {name: torch.from_numpy(array) for name, array in outputs.items()}


def _port(argument: Any) -> Port:
    dtype = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple("any" if size is None else size for size in argument.shape)
    return Port(shape, {"float": "float32", "double": "float64"}.get(dtype, dtype))


def _cause(error: Exception) -> str:
    return str(error).rpartition(" failed:")[2].strip()[:300]
