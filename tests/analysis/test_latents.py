import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from sparring.agents.agent import PRETRAINED, model_path
from sparring.analysis import latents
from sparring.analysis.projections import pca
from sparring.cli.main import run
from sparring.cli.tools.viz_latent_space import viz_latent_space
from sparring.data.layout import data_path
from sparring.data.reader import DataSet
from sparring.model.weights import save_policy

PACMAP_KEEPS_CLUSTERS_APART = """
import numpy as np
from sparring.analysis.projections import pacmap

points = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
points[:25] += 20
flat = pacmap(points, seed=0, iterations=(3, 3, 3)).points_N2
nearest = np.linalg.norm(flat[:, None] - flat, axis=-1).argsort()[:, 1]
assert flat.shape == (50, 2) and ((nearest < 25) == (np.arange(50) < 25)).all()
"""


def test_latents_carry_memory_and_stay_with_their_features(game, model, data_file, monkeypatch):
    with DataSet(data_file, game) as data:
        whole = latents.sample_latents(model, game, data, latents.feature_names(game.spec), 90, 0)
        monkeypatch.setattr(latents, "SEGMENT", 20)
        pieces = latents.sample_latents(model, game, data, [], 90, 0)
    assert whole.points_ND.shape == (90, 32)
    np.testing.assert_allclose(pieces.points_ND, whole.points_ND, atol=1e-4)
    features = whole.features
    np.testing.assert_array_equal(features["alive"], 1 - features["dead"])
    assert 0 < np.isnan(features["expert_aim"]).mean() < 1


def test_pca_finds_the_plane_that_points_lie_in():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 8)) + 5
    title, flat = pca(points)
    assert "100%" in title
    assert np.linalg.norm(flat[0] - flat[1]) == pytest.approx(np.linalg.norm(points[0] - points[1]))


@pytest.mark.skipif(not find_spec("pacmap"), reason="needs the pacmap extra")
@pytest.mark.slow
def test_pacmap_keeps_clusters_apart_in_silence():
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling takes a minute
    command = [sys.executable, "-c", PACMAP_KEEPS_CLUSTERS_APART]
    done = subprocess.run(command, env=uncompiled, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_tool_takes_the_newest_model_and_data(
    model, provenance, data_file, tmp_path, monkeypatch, add_generation
):
    monkeypatch.chdir(tmp_path)
    for name in ("1", "2"):
        save_policy(model, model_path(tmp_path, "towerfall", PRETRAINED, name), provenance, 0)
    data_path(tmp_path).parent.mkdir(parents=True)
    shutil.copy(data_file, data_path(tmp_path))
    arguments = "--latest --method pca --points 60 --color value,expert_move"
    assert run(arguments.split(), viz_latent_space) == 0
    assert (tmp_path / "runs/2/latent_space.png").read_bytes().startswith(b"\x89PNG")
    generation = add_generation(run="3", number=1)
    assert run([generation.id, *arguments.split()[1:]], viz_latent_space) == 0
    assert (tmp_path / "runs/3/latent_space.png").is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method pca", "make one with mode=train_wm"),
        ("--method pca junk", "not a whole safetensors file"),
        ("--method pca weights", "no data set"),
        ("--method pca weights --data junk", "HDF5"),
        ("--color valeu", "did you mean value?"),
        ("--points 3", "out of range"),
        ("weights --latest", "not both"),
        ("weights", "uv sync --extra pacmap"),
    ],
)
def test_bad_input_is_one_line(model, provenance, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pacmap", None)
    save_policy(model, tmp_path / "weights", provenance, 0)
    (tmp_path / "junk").write_text("junk")
    assert run(["--game", "towerfall", *arguments.split()], viz_latent_space) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
