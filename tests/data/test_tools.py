import re
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from sparring.agents.agent import Agent
from sparring.analysis import loading
from sparring.analysis.columns import Columns
from sparring.cli.main import run
from sparring.cli.tools.inspect_data import inspect_data
from sparring.cli.tools.verify_data_loading import verify_data_loading
from sparring.cli.tools.viz_latent_space import viz_latent_space
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.data import feed
from sparring.data.layout import data_path
from sparring.data.opening import game_of
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import save_policy
from sparring.training.collect.collection import SkillConfig, collect

TOOLS = pytest.mark.parametrize("tool", [inspect_data, verify_data_loading])


@pytest.fixture(scope="module")
def played(tmp_path_factory, game, environment, maps, provenance):
    path, skill = tmp_path_factory.mktemp("played") / "data.h5", SkillConfig(0.5, 0.3)
    finish(
        collect(
            EnvFactory(game, environment, maps),
            SimulatorConfig(6, 3),
            300,
            skill,
            0.9,
            path,
            provenance,
        )
    )
    return path


@pytest.fixture
def latest(played, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_path(tmp_path).parent.mkdir(parents=True)
    return shutil.copy(played, data_path(tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_statistics_do_not_depend_on_the_blocks(seed):
    rng, columns = np.random.default_rng(seed), Columns(3)
    values = rng.normal([0, 1e9, -5], [1, 1, 100], (200, 3))
    values[rng.random(values.shape) < 0.2] = np.nan
    for block in np.split(values, np.sort(rng.integers(200, size=9))):
        columns.add(block)
    expected = [f(values, axis=0) for f in (np.nanmin, np.nanmean, np.nanstd, np.nanmax)]
    assert np.allclose(columns.table(), np.transpose(expected))


def test_inspection_describes_the_newest_data_set(latest, capsys):
    assert run([], inspect_data) == 0
    out = capsys.readouterr().out
    assert "in 6 matches" in out and out.endswith("damage\n  none\n")
    with h5py.File(latest) as file:
        x, counted = file["players"][..., 0], file["action_masks"][..., 0]
        shares = [np.mean(file[k][..., 0][counted] == 0) for k in ("actions", "expert_actions")]
    shown = np.array(re.search(r"players\.x (.*)", out)[1].split(), float)
    assert np.allclose(shown, [x.min(), x.mean(), x.std(), x.max()], rtol=1e-3)
    shown = re.search(r"move: .*\n.*\n +played +(\S+).*\n +expert +(\S+)", out).groups()
    assert shown == tuple(f"{100 * share:.1f}" for share in shares)


def test_inspection_finds_every_damaged_field_and_prints_plain_text(latest, capsys):
    with h5py.File(latest, "r+") as file:
        file["players"][299, 0, 0], file["actions"][3, 0, 0], file["maps"][0] = np.nan, 99, "{"
        file["rewards"].resize(10, axis=0)
        del file["private"], file.attrs["max_ships"]
        file.attrs["note"] = "\x1b[2J[red]"
    assert run([str(latest)], inspect_data) == 1
    out, error = capsys.readouterr()
    fields = {"players", "actions", "maps", "rewards", "private", "max_ships"}
    assert set(re.findall(r"`(\w+)`", error)) == set(re.findall(r"`(\w+)`", out)) == fields
    assert error.count("\n") == 1 and "at row 299" in out and r"\x1b[2J[red]" in out


def restamp(**attributes):
    def change(path):
        with h5py.File(path, "r+") as file:
            file.attrs.update(attributes)

    return change


@TOOLS
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "there is no data set"),
        (lambda path: path.write_text("a,b"), "not a whole HDF5 file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole HDF5 file"),
        (restamp(format="other"), "not a Sparring data set"),
        (restamp(game="\x1b[2J"), r"game=\x1b[2J is unknown"),
        (restamp(format_version=2), "format_version 2"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(latest, capsys, tool, damage, cause):
    damage(latest)
    assert run([], tool) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and latest.name in line


@TOOLS
def test_help_says_where_it_looks(capsys, tool):
    with pytest.raises(SystemExit, match="0"):
        run(["--help"], tool)
    assert "newest" in capsys.readouterr().out


def test_the_real_feed_passes(latest, played, capsys):
    latest.rename("copy.h5")
    assert run([str(played), "--lanes", "7", "--segment", "9", "."], verify_data_loading) == 0
    out = capsys.readouterr().out
    assert "600 rows" in out and out.count("\nok ") == 5 and "rows/s" in out and "MiB" in out


@pytest.fixture(scope="module")
def quiz(tmp_path_factory, toy_envs, envs_of, provenance):
    """A data set of a game that no name loads, with every kind of part and a continuous head."""
    path, envs = tmp_path_factory.mktemp("quiz") / "data.h5", envs_of(toy_envs.Quiz)
    agent = Agent("bot", EXTERNAL, Mlp(envs.spec, ModelConfig(16, 1)))
    stamp, skill = replace(provenance, game=envs.spec.name, rules_version=1), SkillConfig(1, 1)
    finish(collect(envs, SimulatorConfig(4, 3), 160, skill, 0.9, path, stamp, agent=agent))
    return path


def test_an_outside_games_data_set_is_described_and_its_damage_found(quiz, tmp_path, capsys):
    assert run([str(quiz)], inspect_data) == 0
    out = capsys.readouterr().out
    assert "episodes of 8 to 8 rows" in out and out.endswith("damage\n  none\n")
    with h5py.File(shutil.copy(quiz, tmp_path), "r+") as file:
        for pattern, x in (
            (r"observation_vector\.1 (.*)", file["observation_vector"][..., 1]),
            (r"\n  observation_picture +(\d.*)", file["observation_picture"][()]),
            (r"a number from 0 to 4\n +played(.*)", file["actions"][..., 5]),
        ):
            shown = np.array(re.search(pattern, out)[1].split(), float)
            assert np.allclose(shown, [x.min(), x.mean(), x.std(), x.max()], rtol=1e-3)
        file["observation_integer"][5], file["actions"][3, 0, :2] = 3, (np.nan, -1)
    assert run([str(tmp_path / quiz.name)], inspect_data) == 1
    assert set(re.findall(r"`(\w+)`", capsys.readouterr().err)) == {
        "observation_integer",
        "actions",
    }


def test_an_outside_games_feed_is_checked(quiz, capsys, monkeypatch):
    assert run([str(quiz), "--lanes", "3", "--segment", "5"], verify_data_loading) == 0
    assert capsys.readouterr().out.count("\nok ") == 4
    sound = feed.lane_segments

    def dimmed(*arguments):
        for rows in sound(*arguments):
            yield rows | {"observation_picture": rows["observation_picture"] // 2}

    monkeypatch.setattr(feed, "lane_segments", dimmed)
    assert run([str(quiz)], verify_data_loading) == 1
    assert f"FAILED  {loading.ONCE}" in capsys.readouterr().out


@pytest.mark.slow
def test_an_outside_games_latents_are_drawn(quiz, provenance, tmp_path):
    data_path(tmp_path).parent.mkdir(parents=True)
    spec, weights = game_of(shutil.copy(quiz, data_path(tmp_path))).spec, tmp_path / "w.safetensors"
    stamp = replace(provenance, game=spec.name, rules_version=1)
    save_policy(Mlp(spec, ModelConfig(16, 1)), weights, stamp, steps=0)
    flags = [str(weights), "--method", "pca", "--game", "quiz", "--out", str(tmp_path)]
    assert run(flags, viz_latent_space) == 0
    assert (tmp_path / "runs/w/latent_space.png").read_bytes().startswith(b"\x89PNG")


def drop_a_row(rows):
    rows["real"][3] = False


def swap_two_rows(rows):
    for values in rows.values():
        values[[2, 3]] = values[[3, 2]]


def spoil_the_overlap(rows):
    rows["returns"][-1] += 1


def add_a_mark(rows):
    rows["first"][3] = True


def forget_marks(rows):
    rows["first"][:] = False


def change_the_map(rows):
    rows["map_ids"][:] = (rows["map_ids"] + 1) % 16


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (drop_a_row, loading.ONCE),
        (change_the_map, loading.ONCE),
        (swap_two_rows, loading.ORDER),
        (spoil_the_overlap, loading.JOIN),
        (add_a_mark, loading.FIRST),
        (forget_marks, loading.FIRST),
    ],
)
def test_a_faulty_feed_fails_its_check(latest, capsys, monkeypatch, fault, check):
    sound = feed.lane_segments

    def faulty(*arguments):
        for rows in sound(*arguments):
            copy = {name: values.copy() for name, values in rows.items()}
            fault(copy)
            yield copy

    monkeypatch.setattr(feed, "lane_segments", faulty)
    monkeypatch.setattr(feed, "MOST_STRETCHED", 2)  # so that these few batches take two reads
    assert run(["--lanes", "4"], verify_data_loading) == 1
    assert f"FAILED  {check}" in capsys.readouterr().out


def test_one_wrong_token_fails_the_check(latest, capsys):
    with h5py.File(latest, "r+") as file:
        file["tokens"][123, 1, 2] += 0.01
    assert run([], verify_data_loading) == 1
    out, error = capsys.readouterr()
    assert out.count("FAILED") == 1 and "vx differs at row 123" in error
