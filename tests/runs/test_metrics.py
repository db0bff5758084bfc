"""The metric files and both trackers, read back from what they wrote."""

import csv
import json
import math
import os
import socket
import struct
import sys

import psutil
import pytest

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.progress import Progress
from sparring.pipeline.context import Context
from sparring.runs.metrics import MetricLog

CURVE = "val_rollout_mse_step"
BLOCK_BYTES, HEADER_BYTES = 32768, 7  # of the LevelDB log that a .wandb file is


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    path = max(folder.glob("wandb/*/*.wandb"), key=lambda each: each.stat().st_mtime_ns)
    assert path.parent.name.startswith("offline-")
    raw, at, pending, records = path.read_bytes(), HEADER_BYTES, b"", []
    while at < len(raw):
        if (room := -at % BLOCK_BYTES) < HEADER_BYTES:
            at += room
        _, size, part = struct.unpack_from("<IHB", raw, at)
        at += HEADER_BYTES + size
        pending += raw[at - size : at]
        if part in (1, 4):  # a whole record, or the last part of one
            records.append(Record.FromString(pending))
            pending = b""
    return records


def wandb_history(folder):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
        for record in wandb_records(folder)
        if (items := record.history.item)
    ]


def exit_codes(folder):
    return [record.exit.exit_code for record in wandb_records(folder) if record.HasField("exit")]


def services():
    return [child for child in psutil.Process().children(True) if "wandb" in child.name()]


def isolate(patch, home):
    """No account, and a server of our own that never answers."""
    pytest.importorskip("wandb")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        patch.delenv(name)
    server = socket.create_server(("127.0.0.1", 0))
    patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
    patch.setenv("NETRC", str(home / "netrc"))
    patch.setenv("WANDB_CONFIG_DIR", str(home / "config"))
    patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    return server


@pytest.fixture
def server(monkeypatch, tmp_path):
    with isolate(monkeypatch, tmp_path) as server:
        yield server


def context_for(out, *overrides):
    return Context(load_config("config", [f"out={out}", "device=cpu", *overrides]))


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """The folder of an offline run with every stage, whose live result comes late."""
    pytest.importorskip("tensorboard")
    out, home = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("home")

    def epochs():
        yield Progress(10, 20, {"val_loss": 2.0, "epoch": 1}, {CURVE: [1.0, 2.0, math.inf]})
        yield Progress(20, 20, {"val_loss": 1.0, "bad": math.nan}, {CURVE: [0.5, math.nan, 40.0]})

    with pytest.MonkeyPatch.context() as patch, isolate(patch, home) as server:
        patch.setenv("WANDB_API_KEY", "k" * 40)
        patch.setenv("WANDB_MODE", "online")  # the setting decides, not this
        settings = "logging.wandb=true", "logging.tensorboard=true", "name=<b>*a*", "group=rates"
        with context_for(out, *settings) as context:
            context.journal.log.write("collect", 500, {"rows": 500})
            context.follow("pretrain", "rows", epochs())
            context.journal.log.write("ppo", 900, {"loss": 0.5})
            context.journal.log.write("live", 300, {"win_rate": 0.25})
            assert "--no-observability" in services()[0].cmdline()
        assert not services() and os.environ["WANDB_MODE"] == "online"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not list(home.rglob("*wandb*")) and list(out.iterdir()) == [out / "runs"]
    return context.journal.folder


def test_curves_are_in_both_metric_files(logged):
    records = [json.loads(line) for line in (logged / "metrics.jsonl").read_text().splitlines()]
    assert [each[CURVE] for each in records if CURVE in each] == [[1, 2, None], [0.5, None, 40]]
    with (logged / "metrics.csv").open() as file:
        last = {row["metric"]: row["value"] for row in csv.DictReader(file) if row["step"] == "20"}
    assert last == {"val_loss": "1", f"{CURVE}/1": "0.5", f"{CURVE}/3": "40"}


def test_the_trackers_get_the_name_and_the_group(logged):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    run = next(record.run for record in wandb_records(logged) if record.HasField("run"))
    assert (run.display_name, run.run_group) == ("<b>*a*", "rates")
    events = EventAccumulator(str(logged / "tensorboard")).Reload()
    texts = {
        tag: events.Tensors(tag)[0].tensor_proto.string_val[0]
        for tag in events.PluginTagToContent("text")
    }
    assert texts == {"name": b"<pre>&lt;b&gt;*a*</pre>", "group": b"<pre>rates</pre>"}


def test_wandb_holds_each_stage_on_its_own_axis_and_the_heat_map(logged):
    collect, first, second, ppo, live = wandb_history(logged)
    assert (collect["collect/step"], collect["collect/rows"]) == (500, 500)
    assert (first["pretrain/val_loss"], second["pretrain/val_loss"]) == (2, 1)
    assert (ppo["ppo/step"], live["live/step"], live["live/win_rate"]) == (900, 300, 0.25)
    axes = {record.metric.glob_name: record.metric.step_metric for record in wandb_records(logged)}
    assert (axes["live/*"], axes["ppo/*"]) == ("live/step", "ppo/step")
    [picture] = logged.glob(f"wandb/*/files/{second[f'pretrain/{CURVE}.path']}")
    assert picture.read_bytes() == (logged / f"{CURVE}.png").read_bytes()
    assert exit_codes(logged) == [0]


def test_tensorboard_holds_each_stage_and_the_heat_map(logged):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(logged / "tensorboard")).Reload()
    scalars = {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
    assert scalars == {
        "collect/rows": [(500, 500)],
        "pretrain/val_loss": [(10, 2), (20, 1)],
        "pretrain/epoch": [(10, 1)],
        "ppo/loss": [(900, 0.5)],
        "live/win_rate": [(300, 0.25)],
    }
    first, second = events.Images(f"pretrain/{CURVE}")
    assert second.encoded_image_string == (logged / f"{CURVE}.png").read_bytes()
    assert second.width > second.height > first.height


@pytest.mark.parametrize(("key", "cause"), [("", "no API key"), ("k" * 40, "did not answer")])
def test_online_without_a_key_or_a_server_says_so_and_survives_an_interrupt(
    server, monkeypatch, tmp_path, capfd, key, cause
):
    monkeypatch.setattr("sparring.runs.wandb_tracker.CONNECT_SECONDS", 0.3)
    monkeypatch.setenv("WANDB_API_KEY", key)
    context = context_for(tmp_path, "logging.wandb=true", "logging.wandb_mode=Online")
    with pytest.raises(KeyboardInterrupt), context:
        context.journal.log.write("ppo", 1, {"loss": 0.5})
        raise KeyboardInterrupt
    [line] = "".join(capfd.readouterr()).splitlines()
    assert cause in line and "wandb sync" in line
    assert wandb_history(context.journal.folder)[0]["ppo/loss"] == 0.5
    assert exit_codes(context.journal.folder) == [1] and not services()


@pytest.mark.parametrize("name", ["wandb", "tensorboard"])
def test_a_missing_extra_is_refused_before_any_work(monkeypatch, tmp_path, capsys, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert run([f"out={tmp_path}", f"logging.{name}=true"]) == 1
    assert f"uv sync --extra {name}" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_names_stay_text_in_the_csv(tmp_path):
    plain = ["win_rate_vs_ppo_gen_003", 'a,"b"', "two\nlines"]
    formulas = ["=1+1", "+1", "-1", "@SUM(A1,A2)", " =1"]
    MetricLog(tmp_path).write("=x,y", 3, dict.fromkeys(plain + formulas, -0.5))
    with (tmp_path / "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["metric"] for row in rows] == plain + [f"'{name}" for name in formulas]
    assert {(row["stage"], row["step"], row["value"]) for row in rows} == {("'=x,y", "3", "-0.5")}


@pytest.mark.slow
def test_both_trackers_and_the_heat_map_carry_on_with_no_gap_and_no_repeat(server, tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def epochs(resumed):
        for step in range(2 if resumed else 1, 4):
            state = (lambda: {"step": 1}) if step == 1 else None
            yield Progress(step, 3, {"loss": step}, {CURVE: [step]}, state)
            if step == 2 and not resumed:
                raise KeyboardInterrupt

    def attempt():
        trackers = ("logging.wandb=true", "logging.tensorboard=true")
        with context_for(tmp_path, "resume=true", "checkpoints.every_seconds=0", *trackers) as run:
            stage = epochs(run.journal.resumed("pretrain"))
            run.journal.once("pretrain", lambda: run.follow("pretrain", "rows", stage))
        return run.journal.log

    with pytest.raises(KeyboardInterrupt):
        attempt()
    log = attempt()
    events = EventAccumulator(str(log.folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("pretrain/loss")] == [1, 2, 3]
    assert [each["pretrain/loss"] for each in wandb_history(log.folder)] == [1, 2, 3]
    assert log.state()["heat_maps"] == {CURVE: [[1], [2], [3]]}
