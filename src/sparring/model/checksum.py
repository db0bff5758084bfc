"""The checksum in the header of a safetensors file, which has none of its own."""

import hashlib
import json
from collections.abc import Mapping

import torch
from safetensors.torch import save
from torch import Tensor

CHECKSUM = "sha256"


def with_checksum(fields: Mapping[str, object], tensors: dict[str, Tensor]) -> bytes:
    """The bytes of a file with this header and these tensors."""
    header = {key: str(value) for key, value in fields.items()}
    return save(tensors, header | {CHECKSUM: checksum(header, tensors)})


def checksum(header: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """Of everything but itself."""
    rest = {key: value for key, value in header.items() if key != CHECKSUM}
    digest = hashlib.sha256(json.dumps(rest, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
