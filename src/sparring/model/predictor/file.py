"""A predictor's file: safetensors, as a policy's is."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from sparring.core.files import replacing
from sparring.core.provenance import Provenance, check_stamp
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.model.checksum import CHECKSUM, checksum, with_checksum
from sparring.model.predictor.network import Predictor, PredictorConfig
from sparring.model.weights import read_header, signature

KIND, FORMAT_VERSION = "predictor", 2


def is_predictor(path: Path) -> bool:
    return read_header(path).get("format") == f"sparring {KIND}"


def save_predictor(predictor: Predictor, path: Path, provenance: Provenance, steps: int) -> None:
    header = {
        "format": f"sparring {KIND}",
        "format_version": FORMAT_VERSION,
        **asdict(provenance),
        "model": json.dumps(asdict(predictor.config)),
        "inputs_and_outputs": json.dumps(signature(predictor.spec)),
        "seats": predictor.seats,
        "remembers": json.dumps(predictor.remembers),
        "steps": steps,
    }
    tensors = {name: each.to("cpu", copy=True) for name, each in predictor.state_dict().items()}
    with replacing(path) as temporary:
        temporary.write_bytes(with_checksum(header, tensors))


def load_predictor(path: Path, spec: EnvSpec, seats: int) -> Predictor:
    try:
        with safe_open(path, framework="pt") as file:
            header, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError) as error:
        raise SparringError(f"{path} is not a whole safetensors file: {error}") from error
    check_stamp(path, header, KIND, FORMAT_VERSION, spec.name, spec.rules_version)
    if header.get(CHECKSUM) != checksum(header, tensors):
        raise SparringError(f"{path} is damaged: its checksum is wrong; train again")
    if (json.loads(header["inputs_and_outputs"]), header["seats"]) != (signature(spec), str(seats)):
        raise SparringError(f"{path} was fitted to other seats, features or actions of {spec.name}")
    with torch.random.fork_rng(devices=[]):
        predictor = Predictor(spec, seats, PredictorConfig(**json.loads(header["model"])))
    predictor.load_state_dict(tensors)
    predictor.remembers = json.loads(header["remembers"])
    return predictor
