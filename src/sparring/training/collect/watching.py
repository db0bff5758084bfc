"""Fills a data set with the matches that are seen on a server."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import numpy as np

from sparring.core.progress import Progress, Stage, State
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.data.layout import Rows
from sparring.data.reader import DataSet
from sparring.data.writer import DataWriter, new_data_set, still_kept
from sparring.errors import SparringError
from sparring.training.collect.collection import Collected, check_space, plan_waves


def collect_watched(
    envs: EnvFactory,
    matches: Generator[tuple[str, Rows] | None, None, None],
    rows: int,
    gamma: float,
    path: Path,
    provenance: Provenance,
    resumed: State | None,
) -> Stage[Collected]:
    """Others' play cannot be played again, so whatever ends this early leaves a whole data set.

    A resumed run adds to it. `matches` are as `Wire.watch` gives them.
    """
    fields, kept, documents = plan_waves(envs, SimulatorConfig(1, 0)).fields, [], list[str]()
    check_space(path, rows, fields)
    # Shards go when the file is written, so any that are left hold all of its rows, and more.
    if resumed and resumed["kept"] and still_kept(path, resumed["kept"]):
        kept, documents = resumed["kept"], list(resumed["documents"])
    stop: BaseException | None = None
    with (
        closing(matches),
        new_data_set(path, envs.spec, fields, documents, gamma, provenance, kept) as writer,
    ):
        if path.exists() and not kept:
            documents += _copy(path, envs, writer)

        def state() -> State:
            return {"kept": writer.keep(), "documents": list(documents)}

        while writer.rows < rows:
            try:
                yield Progress(writer.rows, rows, state=state)
                match = next(matches)
            except (SparringError, KeyboardInterrupt, GeneratorExit) as error:
                if not writer.rows:
                    raise
                stop = error
                break
            if match:
                document, found = match
                documents += [document] * (document not in documents)
                found["map_ids"] = np.full_like(found["map_ids"], documents.index(document))
                writer.append(found, [len(found["map_ids"])])
    if isinstance(stop, SparringError):
        raise type(stop)(f"{stop}; the {writer.rows:,} rows so far are in {path}") from stop
    if stop:
        raise stop
    return Collected(writer.rows, len(writer.lengths), 0)


def _copy(path: Path, envs: EnvFactory, writer: DataWriter) -> list[str]:
    """Returns its maps."""
    with DataSet(path, envs.source) as earlier:
        for start, length in zip(earlier.starts.tolist(), earlier.lengths.tolist(), strict=True):
            writer.append(earlier.read(start, start + length, writer.fields), [length])
        return earlier.documents()
