import json

import numpy as np
import pytest

from sparring.data.layout import row_fields
from sparring.data.writer import new_data_set


@pytest.fixture(scope="session")
def write_numbered(game, provenance):
    """Writes a data set whose rows say where they are from.

    A row's first player holds its file's number, its own number, its match's first row, and the
    name of its map.
    """

    def document(name):
        rows = ["." * 10] * 9 + ["B" * 10]
        return json.dumps(
            {"name": str(name), "size": [200, 200], "rows": rows, "spawns": [[50, 50]]}
        )

    def write(path, number, lengths, map_names=(0,), seats=2, slots=2):
        fields, total = row_fields(game.spec, seats, slots), sum(lengths)
        rows = {name: np.zeros((total, *shape), kind) for name, (shape, kind) in fields.items()}
        rows["map_ids"][:] = np.repeat(np.arange(len(lengths)) % len(map_names), lengths)
        rows["players"][:, 0, 0], rows["players"][:, 0, 1] = number, np.arange(total)
        rows["players"][:, 0, 2] = np.repeat(np.cumsum(lengths) - lengths, lengths)
        rows["players"][:, 0, 3] = np.array(map_names)[rows["map_ids"]]
        documents = [document(name) for name in map_names]
        with new_data_set(path, game.spec, fields, documents, 0.9, provenance) as writer:
            writer.append(rows, list(lengths))
        return path

    return write
