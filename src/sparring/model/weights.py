"""Weight files: safetensors, with the JSON that describes them in the header."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from sparring.errors import SparringError
from sparring.files import replacing
from sparring.games.interface import GameSpec
from sparring.model.migration import from_format_1
from sparring.model.mlp import Mlp
from sparring.model.policy import ModelConfig, Policy
from sparring.model.world_model import WorldModel
from sparring.provenance import Provenance, check_stamp

FORMAT_VERSION = 2
POLICIES: dict[str, type[WorldModel] | type[Mlp]] = {WorldModel.kind: WorldModel, Mlp.kind: Mlp}
WEIGHTS_FILE, ONNX_FILE = "model.safetensors", "model.onnx"  # in an exported folder
PICKLE_STARTS = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))


def save_policy(policy: Policy, path: Path, provenance: Provenance, steps: int) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in policy.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise SparringError(f"the weights became NaN, and were not written to {path}")
    header = {
        "format": "sparring weights",
        "format_version": FORMAT_VERSION,
        **asdict(provenance),
        "policy_type": policy.kind,
        "model": json.dumps(asdict(policy.config)),
        "inputs_and_outputs": json.dumps(signature(policy.spec)),
        "steps": steps,
    }
    with replacing(path) as temporary:
        temporary.write_bytes(save(tensors, {key: str(value) for key, value in header.items()}))


def load_policy(path: Path, spec: GameSpec, device: torch.device | str = "cpu") -> Policy:
    if is_onnx(path):
        beside = path.with_name(WEIGHTS_FILE)
        raise SparringError(
            f"{path} is ONNX, which can only play: give "
            + (str(beside) if beside.is_file() else "safetensors weights")
        )
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            check_stamp(path, header, "weights", FORMAT_VERSION, spec.name, spec.rules_version)
            names = file.keys()
            tensors = {name: file.get_tensor(name).float().clone() for name in names}
    except (SafetensorError, OSError) as error:
        refuse_pickle(path, "safetensors")
        raise SparringError(f"{path} is not a whole safetensors file: {error}") from error
    try:
        config = ModelConfig(**json.loads(header["model"]))
        config.check(f"{path}: model")
        if json.loads(header["inputs_and_outputs"]) != signature(spec):
            raise SparringError(f"{path} was trained on other features or actions of {spec.name}")
        with torch.random.fork_rng(devices=[]):  # loading must not shift a seeded run
            policy = POLICIES[header["policy_type"]](spec, config)
        if header["format_version"] == "1":
            tensors = from_format_1(tensors, policy)
        policy.load_state_dict(tensors)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise SparringError(f"{path} is damaged: its tensors do not fit its header") from error
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise SparringError(f"{path} is damaged: {name} holds NaN or infinity")
    return policy.to(device)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def refuse_pickle(path: Path, expected: str) -> None:
    """Tells by the first bytes. The files of torch and of Stable-Baselines3 are zipped pickles."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(4).startswith(PICKLE_STARTS):
            raise SparringError(
                f"{path} is not a whole {expected} file but a pickle or a zip, which could run "
                "code and is never read: export that network to ONNX"
            )


def read_header(path: Path) -> dict[str, str]:
    """Of a file that `load_policy` has accepted."""
    with safe_open(path, framework="pt") as file:
        return dict(file.metadata())


def trained_steps(path: Path) -> int:
    return int(read_header(path)["steps"])


def signature(spec: GameSpec) -> dict[str, Any]:
    return {
        "token_features": list(spec.token_features),
        "edge_features": list(spec.edge_features),
        "private_features": list(spec.private_features),
        "heads": {head.name: head.size for head in spec.heads},
    }
