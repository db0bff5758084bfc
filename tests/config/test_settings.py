"""Values as people type them, in a file and on the command line."""

import functools
import random
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import yaml

from sparring.config.changes import Reader, keys
from sparring.config.compose import load_config, to_yaml
from sparring.config.spelling import read_yaml
from sparring.errors import SparringError
from sparring.runs.settings import write_yaml

TEXTS = [
    *("2026_01_05", "010", "1.10", "no", "12:30", "2026-01-05", "1e6", "0x1F", "True", ".inf"),
    *("lr=3/bot.safetensors", "a,b", "x[1]", "my runs", "é, [x]=1", "C:\\new\\bots\\", "it's"),
]
CHOICES = (
    "train.rl.source",
    *(
        "mode",
        "device",
        "play.physics",
        "cpu.precision",
        "gpu.precision",
        "cluster.engine",
        "logging.wandb_mode",
    ),
    *("world_model.size", "world_model.scheduler.type", "world_model.optimizer"),
    *("train.rl.policy_type", "train.rl.recipe", "train.rl.rewards.preset", "league.selection"),
)


@pytest.fixture(scope="module")
def defaults():
    return asdict(load_config("config", []))


@pytest.fixture
def reader(defaults):
    return Reader(defaults)


@pytest.fixture
def from_file(tmp_path, reader):
    def from_file(text):
        (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
        return reader.file(read_yaml(tmp_path / "a.yaml", "a.yaml"), {})

    return from_file


def at(settings, key):
    return functools.reduce(dict.get, key.split("."), settings)


def test_every_key_of_text_keeps_what_was_typed(defaults, reader, from_file):
    named = [key for key in keys(defaults) if isinstance(at(defaults, key), str)]
    named += ["report", "world_model.data", "train.rl.start", "serve.secret", "models.show"]
    for text in TEXTS:
        in_file = from_file("".join(f"{key}: {text}\n" for key in named))
        for key in named:
            found = [at(reader.override(each)[1], key) for each in (f"{key}={text}", (key, text))]
            assert [*found, at(in_file, key)] == [text.lower() if key in CHOICES else text] * 3


def test_every_whole_number_may_have_an_exponent_or_underscores(defaults, reader, from_file):
    named = [key for key in keys(defaults) if type(at(defaults, key)) is int]
    named = [key for key in named if key != "environment.match_seconds"]
    for text in ("2.5e6", "25E5", "2_500_000", "2500000.0", "+2.5e+06", "'2500000'"):
        in_file = from_file("".join(f"{key}: {text}\n" for key in named))
        for key in named:
            values = at(reader.override(f"{key}={text}")[1], key), at(in_file, key)
            assert values == (2_500_000, 2_500_000) and {type(each) for each in values} == {int}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("seed=010", 10),
        ("seed=9007199254740993e0", 9007199254740993),
        ("matches=null", None),
        ("report='null'", "null"),
        ("human_player=Yes", True),
        ("resume=no", False),
        ("resume=20260105", "20260105"),
        ("resume=1", "1"),
        ("train.rl.gamma=.5", 0.5),
        ("bench.matches=1e3,64", [1000, 64]),
        ("agents=[007, 'a,b', lr=3/x[1], C:\\bots\\]", ["007", "a,b", "lr=3/x[1]", "C:\\bots\\"]),
        ("train.evaluation.opponents=lr=3/bot", ["lr=3/bot"]),
        ("world_model.data=[ab]*.h5", "[ab]*.h5"),
        ("world_model.data=[1,2]", ["1", "2"]),
        ("train.rl.opponents={C:\\a.onnx:1, 'b,c': 2e0}", {"C:\\a.onnx": 1, "b,c": 2}),
        ("train.rl.rewards.presets={010:{kill:1e-2,shot:0}}", {"010": {"kill": 0.01, "shot": 0}}),
        ("environment={maps:[1,2],max_ships:4}", {"maps": ["1", "2"], "max_ships": 4}),
    ],
)
def test_values_on_the_command_line(reader, typed, value):
    assert at(reader.override(typed)[1], typed.partition("=")[0]) == value


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("seed=2.5", "seed=2.5 is not a whole number"),
        ("seed=1e-3", "seed=1e-3 is not a whole number"),
        ("seed=1,000", "seed=1,000 is not a whole number"),
        ("seed=100.000", "seed=100.000 is ambiguous: write 100000"),
        ("seed=1e999999999", "is too large"),
        ("seed=null", "seed needs a value"),
        ("bench.matches=1,024", "bench.matches is ambiguous"),
        ("train.rl.gamma=0,9", "train.rl.gamma=0,9 is not a number"),
        ("human_player=2", "human_player=2 is neither true nor false"),
        ("out=???", "out is ???"),
        ("train.rl.opponents={self:1,self:2}", "train.rl.opponents.self is given twice"),
        ("train.rl.opponents={self}", "self, which is not key:value"),
    ],
)
def test_refusals_on_the_command_line(reader, typed, said):
    with pytest.raises(SparringError) as caught:
        reader.override(typed)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seed: 1\nout: a\nseed: 2", "line 3: seed is given twice"),
        ("train: {run_rl: true}\ntrain: {run_collect: true}", "line 2: train is given twice"),
        ("live: {rooms: 1}\nlive.rooms: 2", "line 2: live.rooms is given twice"),
        ("seed: 010", "line 1: seed=010 is ambiguous"),
        ("environment:\n  match_seconds: 1:30", "line 2: environment.match_seconds=1:30 is not a"),
        ("bench: {matches: [1,000]}", "bench.matches is ambiguous"),
        ("out: ~", "out needs a value: for text, use quotes"),
        ("out: [old]", "out takes one value"),
        ('out: "C:\\temp\\new"', "out has a backslash in double quotes"),
        ('out: "C:\\Users\\me"', "Put a path with backslashes in single quotes"),
        ("train:\n\trun_rl: true", "Indent with spaces, not tabs"),
        ("train: 3", "train must hold settings"),
        ("- seed", "the file must hold settings"),
        ("train: &a {<<: *a}", "an alias holds itself"),
    ],
)
def test_refusals_in_a_file(from_file, text, said):
    with pytest.raises(SparringError) as caught:
        from_file(text)
    assert str(caught.value).startswith("a.yaml, line") and said in str(caught.value)


def test_a_file_keeps_references_aliases_and_empty_sections(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "game: ${team1}\nteam1: dogfight\nout: runs/${seed}\nresume: yes\nleague:\n  # matches: 1\n"
        "collect: {small: &size {rows: 1e3, matches: 8}, massive: {<<: *size, matches: 9}}\n"
        "train.rl.opponents: {010: 1}"
    )
    config = load_config(str(tmp_path / "a.yaml"), ["seed=4", "train.rl.opponents.lr=3/a.b=2"])
    assert (config.game, config.out, config.resume) == ("dogfight", "runs/4", True)
    assert asdict(config.collect.massive) == {"rows": 1000, "matches": 9}
    assert config.train.rl.opponents == {"010": 1, "lr=3/a.b": 2}


@pytest.mark.parametrize("released", [False, True])
def test_a_saved_config_reads_back(tmp_path, released):
    odd = {"out": "${seed}\\${HOME}", "team1": "'null'", "team2": "a\tb", "report": "2026_01_05"}
    config = load_config("config", [f"{key}={text}" for key, text in odd.items()])
    assert (config.out, config.team1) == (odd["out"], "null")
    text = to_yaml(config)
    assert yaml.safe_load(text) == asdict(config)
    if released:  # which tagged nothing
        text = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
        (tmp_path / "run.json").write_text("{}")
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    assert load_config(str(tmp_path / "config.yaml"), []) == config
    if released:
        (tmp_path / "config.yaml").write_text("")
        with pytest.raises(SparringError, match="is empty"):
            load_config(str(tmp_path / "config.yaml"), [])


def test_any_text_survives_a_file_and_any_argument_is_read_or_refused(reader, from_file):
    rng, pieces = random.Random(0), [*"01.e_-:,=[]{}'\"\\ #~\n\x85é", "null", "self"]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randrange(7)))
        settings = {"out": text, "agents": [text]}
        assert from_file(write_yaml(settings)) == settings
        for key in ("seed", "agents", "bench.lanes", "train.rl", "train.rl.rewards.presets"):
            try:
                assert key in reader.override(f"{key}={text}")[0]
            except SparringError as error:
                assert key in str(error)


def test_python_values_flat_or_nested_mean_what_the_command_line_does():
    typed = ["out=a", "seed=3", "train.rl.steps=1e5", "agents=[a,b]", "train.rl.opponents={self:2}"]
    flat = {"out": Path("a"), "seed": np.int64(3), "agents": ("a", "b"), "matches": None}
    nested = {"train": {"rl": {"steps": 1e5}, "rl.opponents": {"self": 2}}}
    assert load_config("config", [*(flat | nested).items()]) == load_config("config", typed)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("seed", True, "seed=True is not a whole number"),
        ("seed", 1.5, "seed=1.5 is not a whole number"),
        ("out", ["a"], "out takes text, a path or a number, not a list"),
        ("train", {"rl": {"step": 1}}, "did you mean train.rl.steps?"),
        ("train", 3, "train must hold settings"),
        ("league.shares.friends", 1, "league.shares=friends is unknown"),
        ("ablation.steps.lstm", 1, "ablation.steps=lstm is unknown"),
        ("name", "a\nb", "name must be 1 to 200 characters"),
        ("group", "x" * 201, "group must be 1 to 200 characters"),
        ("name", "Latest", "name=Latest is a word that resume"),
    ],
)
def test_refusals_of_python_values(key, value, said):
    with pytest.raises(SparringError) as caught:
        load_config("config", [(key, value)])
    assert said in str(caught.value)
