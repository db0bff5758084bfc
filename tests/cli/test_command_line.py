import gzip
import json
import os
import socket
import subprocess
import sys

import pytest
import torch
import yaml

from sparring.cli.main import run
from sparring.cli.tools.make_maps import make_maps
from sparring.config.compose import load_config

TINY = ["--config-name", "config_test", "device=cpu"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(capsys, *arguments, status=1):
    assert run([*TINY, *arguments]) == status
    [line] = capsys.readouterr().err.splitlines()
    return line


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("mode=fly", "mode=fly is unknown: use one of train, collect"),
        ("game=chess", "game=chess is unknown: use one of dogfight, tankroyale, towerfall"),
        ("game=gym:Nothing-v0", "install that and give gym:MODULE:Nothing-v0"),
        ("game=pettingzoo:json", "json has no parallel_env"),
        ("game=pettingzoo:nowhere.tag", "there is no module nowhere: install its package"),
        ("game=godot:nowhere", "nowhere is no exported game, and no folder with a project.godot"),
        ("environment.workers=2", "game=towerfall has no environment.workers to set"),
        ("game=gym:CartPole-v1 environment.workers=-1", "environment.workers"),
        ("game=gym:CartPole-v1 environment.options.wind=1", "unexpected keyword argument 'wind'"),
        ("game=gym:CartPole-v1 environment.teams=[0,1]", "environment.teams lists 2"),
        ("game=gym:CartPole-v1 train.rl.patience=9 train.rl.steps=9", "a run with no budget"),
        (
            "game=gym:CartPole-v1 mode=play human_player=true",
            "needs a game that Sparring simulates",
        ),
        ("game=gym:CartPole-v1 mode=validate", "has no live server"),
        ("game=gym:CartPole-v1 mode=collect", "give a bot as collect.agent"),
        ("game=gym:CartPole-v1 mode=evaluate team2=random", "nobody competes"),
        ("game=gym:CartPole-v1 league.generations=2", "league.generations needs rivals"),
        ("game=gym:CartPole-v1 train.rl.opponents.random=1", "nobody competes"),
        ("-m seed=0,1 train.rl.opponents={self:1},{wizard:1}", "{wizard:1}: train.rl.opponents"),
        ("-m seed=0,1 train.rl.start=most_recent_rl", "other weights after each job"),
        ("-m seed=0,1 resume=a", "a sweep takes resume=true"),
        ("train.rl.step=5", "did you mean train.rl.steps?"),
        ("+colour=red", "colour is not a setting"),
        ("evaluate", "not key=value"),
        ("--fast", "--fast is not a flag"),
        ("--config-name nothing", "nothing is no file"),
        ("seed=many", "seed=many is not a whole number"),
        ("seed=[1", "seed"),
        ("seed=1,2", "seed"),
        ("seed=${nowhere}", "seed"),
        ("train=3", "train"),
        ("device=tpu", "device=tpu is unknown"),
        ("device=cuda:63", "device=cuda:63 cannot be used"),
        ("mode=evaluate team1=expert team2=wizard", "team2=wizard is no agent"),
        ("mode=evaluate", "team1=most_recent_rl: there is no model"),
        ("mode=evaluate matches=-1", "matches=-1 is out of range"),
        ("collect.rows=0", "collect.rows=0 is out of range"),
        ("collect.rows=9000000000", "collect.rows=9000000000 needs over"),
        ("environment.max_ships=17", "environment.max_ships=17 is out of range"),
        ("environment.world_size=[800]", "environment.world_size must be"),
        ("environment.world_size=[[1],2]", "environment.world_size"),
        ("environment.match_seconds=nan", "environment.match_seconds=nan"),
        ("environment.maps=[absent.json]", "cannot read absent.json"),
        ("world_model.width=50", "world_model.width=50 must be a multiple"),
        ("train.rl.matches=262144 train.rl.segment=1024", "train.rl.matches"),
        ("train.rl.opponents.wizard=1", "train.rl.opponents=wizard is no agent"),
        ("train.rl.rewards.preset=kind", "use one of sparse, dense, aggressive, defensive"),
        ("train.rl.rewards.weights.hugs=1", "hugs is unknown: use one of game, kill"),
        ("league.generations=2 league.enemies=[3,1]", "league.enemies must be [fewest,most]"),
        ("league.generations=2 league.enemies=[1,20]", "max_ships=21 is out of range"),
        ("train.rl.rewards.presets.sparse.kill=much", "sparse.kill=much is not a number"),
        ("league.curriculum=[wizard]", "league.curriculum=wizard is unknown"),
        ("game=dogfight environment.max_ships=65", "environment.max_ships=65 is out of range"),
        ("game=dogfight environment.maps=[a.json]", "game=dogfight has no maps"),
        ("game=dogfight mode=validate team1=expert", "game=dogfight has no live server"),
        ("game=dogfight live.url=localhost:1", "game=dogfight has no live server"),
        ("train.rl.policy_type=lstm", "train.rl.policy_type=lstm is unknown"),
        ("train.validation.opponent=wizard", "train.validation.opponent=wizard"),
        ("train.run_rl=true", "make one with mode=train_wm"),
        ("mode=train_wm", "make one with mode=collect_massive"),
        ("mode=verify", "needs traces=FILE"),
        ("mode=verify traces=absent.gz", "cannot read absent.gz"),
        ("mode=verify traces=~no_such_user.gz", "cannot read ~no_such_user.gz"),
        (f"mode=evaluate team1={'x' * 300}", "name too long"),
        ("world_model.data=absent.h5", "there is no data set at absent.h5"),
        ("world_model.data=[]x", "no .h5 or .hdf5 file matches []x"),
        ("world_model.optimizer=sgd", "world_model.optimizer=sgd is unknown"),
        ("world_model.scheduler.type=linear_range_test", "run it with mode=train_wm"),
        ("mode=eval_wm", "eval_wm.model=most_recent_world_model: there is no model"),
        ("mode=eval_wm eval_wm.steps=0", "eval_wm.steps=0 is out of range"),
        ("mode=ablation ablation.arms=[lstm]", "ablation.arms=lstm is unknown"),
        ("mode=ablation ablation.seeds=[1,1]", "ablation.seeds must list"),
        ("mode=ablation ablation.seeds=[[1]]", "ablation.seeds"),
        ("mode=ablation ablation.opponent=wizard", "ablation.opponent=wizard is no agent"),
        ("mode=ablation train.rl.start=scratch", "makes its own data and weights"),
        ("mode=bench train.rl.matches=262144 train.rl.segment=1024", "train.rl.matches"),
        ("mode=bench bench.games=[towerfall,chess]", "bench.games=chess is unknown"),
        ("mode=bench bench.parts=[]", "bench.parts lists 0"),
        ("mode=bench bench.parts=pong", "bench.parts=pong is unknown: use one of limit, simulator"),
        ("mode=bench bench.matches=[64,0]", "bench.matches=0 is out of range"),
        ("mode=bench bench.matches=1", "bench.matches=1 is fewer than PPO's 2 minibatches"),
        ("mode=bench bench.matches=4000000 train.rl.segment=1024", "bench.matches"),
        ("mode=bench bench.threads=255", "bench.threads=255 is out of range"),
        ("environment.world_size=[4000,4000] environment.generated_maps=96", "generated_maps=95"),
        ("report=.", "it is a folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(capsys, tmp_path, arguments, named):
    if arguments.startswith(("game=gym:", "game=pettingzoo:")):
        pytest.importorskip("pettingzoo")
    assert named in refusal(capsys, *arguments.split())
    assert files(tmp_path) == []


@pytest.mark.parametrize("mode", ["mode=train", "mode=validate"])
def test_an_unreachable_server_stops_the_run_before_it_starts(capsys, tmp_path, mode):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"live.url=127.0.0.1:{held.getsockname()[1]}"
        assert "live.url" in refusal(capsys, mode, "team1=expert", url, status=75)
    assert files(tmp_path) == []


def test_a_nan_stops_training_and_saves_no_bad_weights(capsys, tmp_path, data_file):
    line = refusal(
        capsys, "mode=train_wm", f"world_model.data={data_file}", "world_model.learning_rate=1e9"
    )
    assert "became NaN" in line
    assert not (tmp_path / "models").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("limit", [100_000, 3_000_000], ids=["in a shard", "in the data set"])
@pytest.mark.slow
def test_a_disk_that_refuses_a_write_leaves_no_half_file(tmp_path, maps, data_file, limit):
    program = (
        "import resource; from sparring.cli.main import main;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit})); main()"
    )
    # With -B, since the limit would also cut Python's own cached bytecode short.
    arguments = [*TINY, "mode=collect", "collect.rows=20000", "collect.small.matches=8"]
    done = subprocess.run(
        [sys.executable, "-B", "-c", program, *arguments], capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "cannot write" in line and "aggregated_data.h5" in line
    assert list((tmp_path / "data" / "bc_pretraining").iterdir()) == []


def test_verify_fails_below_its_share_and_still_reports(capsys, tmp_path, traces):
    match = json.loads(gzip.decompress(traces.read_bytes()).splitlines()[0])
    for tick in match["ticks"]:
        tick["dt"] *= 1.05
    (tmp_path / "slow.jsonl").write_text(json.dumps(match))
    assert "under 99.9%" in refusal(capsys, "mode=verify", "traces=slow.jsonl", "report=r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["ticks_matched"] < report["ticks"] / 10 and len(report["differences"]) == 5


def test_flags_stand_anywhere_and_the_printed_config_loads_back(capsys, tmp_path):
    assert run(["seed=3", "--cfg", "job", "train.rl.opponents.random=1", *TINY]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["environment"]["max_ships"] == 2
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine.yaml").write_bytes(printed.replace("\n", "\r\n").encode("utf-8-sig"))
    config = load_config("mine.yaml", ["mode=Collect"])
    assert (config.seed, config.mode, config.environment.match_seconds) == (3, "collect", 4)
    assert config.train.rl.opponents["random"] == 1


def test_a_whole_mapping_of_opponents_replaces_the_default_one(tmp_path):
    (tmp_path / "config").write_text("a stray file")
    (tmp_path / "mine.yaml").write_text("train: {rl: {opponents: {advanced: 2}}}")
    for name, overrides, expected in (
        ("config", ["train.rl.opponents={expert:1,random:3}"], {"expert": 1, "random": 3}),
        ("mine.yaml", ["train.rl.opponents.self=1"], {"advanced": 2, "self": 1}),
    ):
        assert load_config(name, overrides).train.rl.opponents == expected


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ("", (True, True, True)),
        ("collect=false", (False, True, True)),
        ("rl=true", (False, False, True)),
        ("collect=true rl=false", (True, False, False)),
    ],
)
def test_stages_set_true_run_or_else_all_but_those_set_false(flags, stages):
    overrides = [f"train.run_{flag}" for flag in flags.split()]
    assert load_config("config", overrides).stages() == stages


@pytest.mark.skipif(torch.cuda.is_available(), reason="describes a machine with no GPU")
def test_auto_says_which_device_it_took(capsys, traces):
    assert run(["mode=verify", f"traces={traces}"]) == 0
    assert "on cpu" in capsys.readouterr().out


def test_written_maps_can_be_played_and_are_never_overwritten(capsys, tmp_path):
    assert run(["maps", "--count", "2", "seed=4"], make_maps) == 0
    edited = json.loads((tmp_path / "maps/map_001.json").read_text()) | {"spawns": [[400, 0]]}
    (tmp_path / "maps/map_001.json").write_text(json.dumps(edited))
    teams = ["team1=expert", "team2=random", "matches=4", "report=r.json"]
    chosen = "environment.maps=[maps/map_000.json, maps/map_001.json]"
    assert run([*TINY, "mode=evaluate", *teams, chosen]) == 0
    assert json.loads((tmp_path / "r.json").read_text())["matches"] == 4
    assert run([*TINY, "mode=collect", "collect.rows=100", "environment.maps=maps"]) == 0
    assert run(["maps"], make_maps) == 1
    assert json.loads((tmp_path / "maps/map_001.json").read_text()) == edited
