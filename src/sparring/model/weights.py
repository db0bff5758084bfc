"""Weight files: safetensors, with the JSON that describes them in the header."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from sparring.core.files import replacing
from sparring.core.provenance import Provenance, check_stamp
from sparring.core.spaces import EnvSpec, Head
from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.model.checksum import CHECKSUM, checksum, with_checksum
from sparring.model.delay import Delayed, delayed, undelayed
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.model.networks.registry import is_installed, new_policy

FORMAT_VERSION = 3
SHARED_VERSION = 2  # which has only networks whose seats share a pass, and still serves for those
DELAYED_VERSION = 4  # only for a bot with a delay, which a reader of the others would drop
WEIGHTS_FILE, ONNX_FILE = "model.safetensors", "model.onnx"  # in an exported folder
SAMPLE, GREEDY = "sample", "greedy"  # the values of `play`, in a header and in ONNX's metadata
PICKLE_STARTS = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))
ZEROED_BLOCK = bytes(4096)  # what a failing disk or a broken copy leaves, and training never does


class OtherFeatures(SparringError):
    """The file is sound, but the game has changed."""


def save_policy(
    actor: Policy | Delayed, path: Path, provenance: Provenance, steps: int, finished: bool = True
) -> None:
    """`finished` is false for the weights of a stage that has not reached its end."""
    policy, delay = undelayed(actor)
    version = SHARED_VERSION if policy.config.shared_pass else FORMAT_VERSION
    tensors = {  # copies, since safetensors refuses tied weights
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in policy.state_dict().items()
    }
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise SparringError(f"the weights became NaN, and were not written to {path}")
    header = {
        "format": "sparring weights",
        "format_version": DELAYED_VERSION if delay else version,
        **asdict(provenance),
        "policy_type": policy.kind,
        "model": json.dumps(policy.config.stored()),
        "inputs_and_outputs": json.dumps(signature(policy.spec)),
        "steps": steps,
        "finished": json.dumps(finished),
        **({} if actor.sample else {"play": GREEDY}),
        **({"delay": delay} if delay else {}),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(with_checksum(header, tensors))


def load_policy(path: Path, spec: EnvSpec, device: torch.device | str = "cpu") -> Policy:
    """For what needs the network itself, as training does."""
    if isinstance(actor := load_actor(path, spec, device), Delayed):
        raise SparringError(
            f"{path} is a level with a reaction delay, which would be lost here: give hard, or "
            "other weights that have none"
        )
    return actor


def load_actor(path: Path, spec: EnvSpec, device: torch.device | str = "cpu") -> Policy | Delayed:
    if is_onnx(path):
        beside = path.with_name(WEIGHTS_FILE)
        raise SparringError(
            f"{path} is ONNX, which can only play: give "
            + (str(beside) if beside.is_file() else "safetensors weights")
        )
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            shared = header.get("format_version") == str(SHARED_VERSION)
            version = SHARED_VERSION if shared else FORMAT_VERSION
            version = DELAYED_VERSION if "delay" in header else version
            check_stamp(path, header, "weights", version, spec.name, spec.rules_version)
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError) as error:
        refuse_pickle(path, "safetensors")
        raise SparringError(f"{path} is not a whole safetensors file: {error}") from error
    try:
        config = ModelConfig(**{"shared_pass": True} | json.loads(header["model"]))
        config.check(f"{path}: model")
        if json.loads(header["inputs_and_outputs"]) != signature(spec):
            raise OtherFeatures(f"{path} was trained on other features or actions of {spec.name}")
        if not is_installed(kind := header["policy_type"]):
            raise SparringError(f"{path} needs the network {kind}: install the package that has it")
        with torch.random.fork_rng(devices=[]):  # loading must not shift a seeded run
            policy = new_policy(kind, spec, config)
        policy.load_state_dict(tensors)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise SparringError(f"{path} is damaged: its tensors do not fit its header") from error
    if damage := _damage(header, tensors):
        raise SparringError(f"{path} is damaged: {damage}; use another copy, or train again")
    policy.sample = header.get("play") != GREEDY
    try:
        return delayed(policy.to(device), int(header.get("delay", 0)))
    except (SparringError, ValueError) as error:
        raise SparringError(f"{path} has a delay that cannot be played: {error}") from error


def _damage(header: dict[str, str], tensors: dict[str, Tensor]) -> str | None:
    """The checksum is optional in this format. Without it, only the commonest damage shows."""
    for name, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            return f"{name} holds NaN or infinity"
        if CHECKSUM not in header and ZEROED_BLOCK in tensor.float().numpy().tobytes():
            return f"part of {name} has been zeroed"
    if CHECKSUM in header and header[CHECKSUM] != checksum(header, tensors):
        return "its checksum is wrong"
    return None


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
    """Unchecked, and empty if there is none to read: `load_policy` says what is wrong."""
    with suppress(SafetensorError, OSError), safe_open(path, framework="pt") as file:
        return dict(file.metadata() or {})
    return {}


def is_finished(header: dict[str, str]) -> bool:
    return header.get("finished") != "false"


def trained_steps(path: Path) -> int:
    return int(read_header(path)["steps"])


def signature(spec: EnvSpec) -> dict[str, Any]:
    heads = {h.name: h.size if isinstance(h, Head) else [h.low, h.high] for h in spec.heads}
    if not isinstance(spec, GameSpec):
        parts = {name: repr(part) for name, part in spec.parts.items()}
        return {
            "parts": parts,
            "legal_masks": spec.legal_masks,
            "heads": heads,
            "spaces": spec.spaces,
        }
    return {
        "token_features": list(spec.token_features),
        "edge_features": list(spec.edge_features),
        "private_features": list(spec.private_features),
        "heads": heads,
    }
