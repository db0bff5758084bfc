import itertools
import shutil

import numpy as np

from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.data.reader import DataSet
from sparring.training.collect.watching import collect_watched


def test_no_match_is_lost_to_a_stop_and_then_a_kill(
    game, environment, maps, data_file, provenance, tmp_path
):
    with DataSet(data_file, game) as data:
        rows, document = data.read(0, 50, data._arrays), data.documents()[0]
    numbers, envs = itertools.count(1), EnvFactory(game, environment, maps)

    def watching(folder, resumed):
        seen = ((document, rows | {"rewards": np.full((50, 2), n, np.float32)}) for n in numbers)
        return collect_watched(
            envs, seen, 1000, 0.9, tmp_path / folder / "d.h5", provenance, resumed
        )

    def after(stage, matches):
        return list(itertools.islice(stage, matches + 1))[-1].state()

    state = after(stopped := watching("a", None), 3)
    stopped.close()
    state = after(killed := watching("a", state), 7)
    shutil.copytree(tmp_path / "a", tmp_path / "b")  # what a kill would leave
    killed.close()
    assert finish(watching("b", state)).rows == 1000
    with DataSet(tmp_path / "b/d.h5", game) as data:
        assert data.read(0, 1000, ["rewards"])["rewards"][::50, 0].tolist() == list(range(1, 21))
