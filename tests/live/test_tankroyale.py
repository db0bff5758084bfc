"""Tank Royale's wire, against the embedded server, the official Bot API and a recording."""

import asyncio
import gzip
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import h5py
import numpy as np
import pytest

from sparring.agents.agent import load_agent
from sparring.cli.main import run
from sparring.errors import SparringError
from sparring.games.tankroyale.arena import Arena
from sparring.games.tankroyale.spec import SPEC
from sparring.games.tankroyale.state import Setup
from sparring.live.listening import serving
from sparring.live.tankroyale import entrants, link
from sparring.live.tankroyale.controller import controlling, game_setup
from sparring.live.tankroyale.directories import read_directory
from sparring.live.tankroyale.export.files import bot_files
from sparring.live.tankroyale.player import Player
from sparring.live.tankroyale.server import hall
from sparring.live.tankroyale.standings import Standings, result_of
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy
from sparring.replays.storage import load_replay

WIRE = Path(__file__).parents[1] / "fixtures/tankroyale-wire.jsonl.gz"
slow = pytest.mark.slow


def recorded(who):
    lines = map(json.loads, gzip.decompress(WIRE.read_bytes()).splitlines())
    told = (each for each in lines if (each["who"], each["dir"]) == (who, "recv"))
    return [json.loads(each["text"]) for each in told if "text" in each]


def arguments(out, *given):
    return ["game=tankroyale", "device=cpu", f"out={out}", f"report={out}/report.json", *given]


def report_of(out, *given):
    assert run(arguments(out, *given)) == 0
    return json.loads((out / "report.json").read_text())


def refusal(capsys, out, *given, status=1):
    assert run(arguments(out, *given)) == status
    [line] = capsys.readouterr().err.splitlines()
    return line


@contextmanager
def on_a_thread(job):
    loop = asyncio.new_event_loop()
    task = loop.create_task(job)
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
    thread.start()
    try:
        yield task
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@contextmanager
def server(**secrets):
    urls = []

    async def serve():
        async with serving(hall.Hall(**secrets).app()) as url:
            urls.append(url)
            await asyncio.Event().wait()

    with on_a_thread(serve()):
        while not urls:
            time.sleep(0.01)
        yield urls[0]


async def sit(url, name, leaves_after=None):
    """A bot that does nothing. It may leave once, after so many ticks, and come back."""
    while True:
        async with link.connected(url, link.BOT, name=name, authors=["test"]) as own:
            while leaves_after != 0:
                kind = (await own.receive())["type"]
                if kind == "GameStartedEventForBot":
                    await own.send("BotReady")
                elif kind == "TickEventForBot":
                    await own.send("BotIntent")
                    leaves_after = leaves_after and leaves_after - 1
        leaves_after = None


def directory(root, name, script, about=None):
    (path := root / name).mkdir()
    about = about or {"name": name, "version": "1", "authors": ["test"]}
    (path / f"{name}.json").write_text(json.dumps(about))
    (path / f"{name}.sh").write_text(script)
    return path


def test_the_real_servers_running_totals_become_each_rounds_scores():
    told = recorded("controller")
    standings = Standings(next(m for m in told if m["type"] == "GameStartedEventForObserver"))
    rounds = [standings.scores(m) for m in told if m["type"] == "RoundEndedEventForObserver"]
    assert rounds == [[0, 178], [4, 228]]
    assert [result_of(each, 0) for each in ([1, 0], [1, 1], [1, 1, 2])] == [1, 0, -1]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("localhost", "ws://localhost:7654"),
        ("127.0.0.1:80", "ws://127.0.0.1"),
        ("https://example.org/tanks", "wss://example.org/tanks"),
        ("[::1]:9", "ws://[::1]:9"),
    ],
)
def test_an_address_is_read_as_people_write_it(given, meant):
    assert link.address(given) == meant


@pytest.mark.parametrize("given", ["ftp://x", "ws://", "x:port", "ws://me:secret@x"])
def test_what_is_no_address_is_refused(given):
    with pytest.raises(SparringError, match=r"^live\.url must be like ws://localhost:7654, with"):
        link.address(given)


def test_a_directory_may_be_a_team_and_must_describe_a_bot(tmp_path):
    bot = directory(tmp_path, "One", "")
    (bot / "One.json").write_text((bot / "One.json").read_text(), encoding="utf-8-sig")
    team = directory(tmp_path, "Pair", "", {"name": "Pair", "teamMembers": ["One", "One"]})
    assert [each.name for each in read_directory(team)] == ["One", "One"]
    with pytest.raises(SparringError, match="does not describe a bot: it has no 'authors'"):
        read_directory(directory(tmp_path, "Bare", "", {"name": "Bare"}))


def test_a_wrong_secret_or_behaviour_version_is_named(tmp_path, capsys, monkeypatch):
    given = "mode=validate", "team1=expert"
    with server(controller_secrets=["right"]) as url:
        said = refusal(capsys, tmp_path, *given, f"live.url={url}")
        assert "wants a secret in TANKROYALE_CONTROLLER_SECRET" in said
        monkeypatch.setenv(link.CONTROLLER_SECRET, "wrong-one")
        said = refusal(capsys, tmp_path, *given, f"live.url={url}")
        assert "refused the secret" in said and "wrong-one" not in said
        monkeypatch.setattr(hall, "RULES_VERSION", 2)
        assert "behaviour version 2" in refusal(capsys, tmp_path, *given, f"live.url={url}")
    said = refusal(capsys, tmp_path, *given, f"live.url={url}", status=75)
    assert "no Tank Royale server answers" in said


def test_a_web_page_cannot_join_the_embedded_server():
    async def join(url):
        async with aiohttp.ClientSession() as session:
            await session.ws_connect(url, origin="http://localhost:3000")

    with server() as url, pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        asyncio.run(join(url))


@slow
def test_the_embedded_server_tells_what_the_real_one_does_and_steps_on_request():
    async def play(url):
        told, rounds = [], game_setup(Setup(400, 400, 0.1, 0), 2, 1, 1)
        async with controlling(url, -1) as own, link.beside(sit(url, "a"), sit(url, "b")):
            assert await own.wait_for(lambda: len(own.bots) == 2, 60)
            await own.play(rounds, list(own.bots), told.append)
            places = [{key: bot[key] for key in ("host", "port")} for bot in own.bots.values()]
            async with link.connected(url, link.CONTROLLER) as other:
                await other.send("StartGame", gameSetup=rounds, botAddresses=places, debugMode=True)
                turns = []
                while len(turns) < 3:
                    message = await other.receive(60)
                    turns += [message["turnNumber"]] if "botStates" in message else []
                    if message["type"] == "GamePausedEventForObserver":
                        await other.send("NextTurn")
        return told, turns

    with server() as url:
        told, turns = asyncio.run(play(url))
    real = {each["type"]: each for each in reversed(recorded("controller"))}
    for message in {each["type"]: each for each in told}.values():
        assert message.keys() == real[message["type"]].keys()
        for key in message.keys() & {"results", "participants"}:
            assert message[key][0].keys() == real[message["type"]][key][0].keys()
    assert turns == [1, 2, 3] and told[-1]["type"] == "GameEndedEventForObserver"


@slow
def test_an_agent_answers_the_real_servers_ticks(tmp_path):
    player, intents = Player(load_agent("expert", SPEC, tmp_path), 0), []
    for message in recorded("bot"):
        if message["type"] == "GameStartedEventForBot":
            player.join(message)
        elif message["type"] == "TickEventForBot":
            intents.append(player.answer(message))
    assert json.dumps(intents, allow_nan=False) and max(i["firepower"] for i in intents) >= 2


@slow
@pytest.mark.parametrize("seats", [2, 4, 5])
def test_rounds_are_played_and_replayed_on_the_embedded_server(tmp_path, seats, new_children):
    given = "team1=expert", "team2=random", "matches=2", f"environment.max_ships={seats}"
    report = report_of(tmp_path, "mode=validate", *given, "replay.save=true")
    assert report["wins"] and report["kill_share"] > 1 / seats and not new_children()
    wins = 0
    for replay in (load_replay(Path(path)) for path in report["replays"]):
        own = [seat for seat, name in enumerate(replay.names) if name == "expert"]
        assert len(own) == 1 + (seats == 4) and len({replay.teams[seat] for seat in own}) == 1
        wins += replay.results[own[0]] > 0
    assert wins == report["wins"]


@slow
def test_a_game_that_loses_a_bot_is_void_and_played_again(tmp_path):
    with server() as url, on_a_thread(sit(url, "Sitter", leaves_after=20)):
        given = "team1=expert", "team2=sitter", "matches=1", f"live.url={url}"
        report = report_of(tmp_path, "mode=validate", *given)
    assert (report["voided"], report["matches"], report["wins"]) == (1, 1, 1)


@slow
def test_a_bot_that_never_connects_is_named(tmp_path, capsys, monkeypatch, new_children):
    monkeypatch.setattr(entrants, "NAMED_SECONDS", 0.1)
    given = "mode=validate", "team1=expert"
    with server(bot_secrets=["right"]) as url:
        said = refusal(capsys, tmp_path, *given, f"live.url={url}")
        assert "wants a secret in TANKROYALE_BOT_SECRET" in said
        monkeypatch.setenv(link.BOT_SECRET, "right")
        said = refusal(capsys, tmp_path, *given, f"live.url={url}", "team2=Walls")
        assert "Walls is no agent, no bot directory and no free bot on the server" in said
        broken = directory(tmp_path, "Broken", "echo no module $SERVER_SECRET >&2; exit 3")
        said = refusal(capsys, tmp_path, *given, f"live.url={url}", f"team2={broken}")
        assert "Broken never connected: it ended with status 3, and said: no module right" in said
        monkeypatch.setattr(entrants, "BOOT_SECONDS", 3)
        mute = directory(tmp_path, "Mute", f"sleep 600 & echo $! >{tmp_path}/pid")
        said = refusal(capsys, tmp_path, *given, f"live.url={url}", f"team2={mute}")
        assert "did not connect as Mute" in said and not new_children()
    with suppress(FileNotFoundError):
        assert " Z " in Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat").read_text()


@slow
def test_the_drift_check_passes_on_the_same_rules_and_names_others(tmp_path, capsys, monkeypatch):
    paces, pace = set(), hall.Battle.pace
    monkeypatch.setattr(hall.Battle, "pace", lambda battle, n: (paces.add(n), pace(battle, n)))
    with server() as url:
        report = report_of(tmp_path, "mode=verify", f"live.url={url}", "live.turns_a_second=5000")
        assert paces == {5000}
        assert report["ticks"] == report["ticks_matched"] > 300 and report["rounds_matched"]

        class Weaker(Arena):
            def intend(self, seat, intent):
                super().intend(seat, intent | {"firepower": 0.9 * intent["firepower"]})

        monkeypatch.setattr("sparring.live.tankroyale.server.battle.Arena", Weaker)
        assert run(arguments(tmp_path, "mode=verify", f"live.url={url}")) == 1
    assert "energy: recorded" in capsys.readouterr().out


@slow
def test_battles_are_recorded_through_a_lost_server_and_a_bot_is_cloned(tmp_path, capsys):
    def watch(out, url, *given):
        return run(arguments(out, "mode=collect", f"live.url={url}", "collect.rows=2500", *given))

    def battle(url, seats, rounds):
        time.sleep(5)  # an observer needs to see a game begin
        given = "team1=chaser", "team2=turret", f"environment.max_ships={seats}"
        command = [sys.executable, "-c", "from sparring.cli.main import main; main()"]
        played = arguments(tmp_path / "other", "mode=validate", f"live.url={url}", *given)
        assert os.spawnv(os.P_WAIT, sys.executable, [*command, *played, f"matches={rounds}"]) == 0

    def lose_server():
        with server() as url:
            urls.append(url)
            battle(url, 3, 2)
            time.sleep(1)

    report_of(tmp_path / "warm", "mode=collect", "collect.rows=1")  # which compiles
    urls = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lose_server)
        while not urls:
            time.sleep(0.01)
        assert watch(tmp_path, urls[0]) == 75
    assert "the connection was lost; the" in capsys.readouterr().err
    [path] = tmp_path.glob("data/*/2*/aggregated_data.h5")
    with h5py.File(path) as file:
        kept = file["actions"][:]
        assert len(file["episode_lengths"]) == 4  # each round of three is two matches
    said = refusal(capsys, tmp_path, "mode=collect", "collect.rows=2500", "resume=true")
    assert "collect.watch was true" in said
    with server() as url, ThreadPoolExecutor(1) as pool:
        pool.submit(battle, url, 2, 60)
        assert watch(tmp_path, url, "resume=true") == 0
    with h5py.File(path) as file:
        assert np.array_equal(file["actions"][: len(kept)], kept) and len(file["actions"]) >= 2500

    said = refusal(capsys, tmp_path, "mode=train_wm", "world_model.clone=Walls")
    assert (
        "world_model.clone=Walls needs two matches of that bot, and the data has chaser, turret"
        in said
    )
    clone = report_of(tmp_path, "mode=train_wm", "world_model.clone=chaser")
    assert clone["actions_matched"] > 0.2  # its gun and power are drawn anew for each round
    report_of(tmp_path, "mode=collect", "collect.rows=1")
    report_of(tmp_path, "mode=clean", "clean.delete=[old_data,latest_data]")
    assert list(tmp_path.glob("data/*/2*/aggregated_data.h5")) == [path]
    rival = f"train.rl.opponents={{{clone['weights']}:1}}"
    brief = "train.rl.steps=4096", "train.rl.matches=64", "train.evaluation.matches=4"
    given = "train.rl.policy_type=mlp", "train.run_rl=true", "train.validation.every_steps=0"
    assert report_of(tmp_path, *given, rival, *brief)["real_steps"] >= 4096


@slow
def test_the_exported_champion_plays_on_the_official_api(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    pytest.importorskip("robocode_tank_royale")
    monkeypatch.setenv("PYTHON", sys.executable)
    given = "mode=export", "export.format=tankroyale", "export.name=Mine", "matches=8"
    bot = Path(report_of(tmp_path, *given, f"export.folder={tmp_path}/bots")["bot"])
    assert {each.suffix for each in bot.iterdir()} == {".py", ".json", ".sh", ".cmd", ".txt"}
    assert os.access(bot / "Mine.sh", os.X_OK)
    assert not any(
        "import sparring" in (t := p.read_text()) or "from sparring" in t for p in bot.iterdir()
    )
    given = "mode=validate", "team2=circler", "matches=3", "live.turn_seconds=1"
    alone = report_of(tmp_path, *given, f"team1={bot}")
    twins = report_of(tmp_path, *given, f"team1={bot}Twins", "environment.max_ships=4")
    assert alone["wins"] >= 2 and alone["kill_share"] > 0.7 and twins["wins"] >= 2


@slow
def test_two_directories_of_one_name_keep_their_seats(tmp_path):
    pytest.importorskip("robocode_tank_royale")
    policies = {
        "new": load_agent("champion", SPEC, tmp_path).policy,
        "old": new_policy("mlp", SPEC, ModelConfig(16, 1)),
    }
    for root, policy in policies.items():
        for path, content in bot_files(policy, "Same").items():
            (tmp_path / root / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / root / path).write_bytes(content)
        pause = 3 * (root == "new")
        (tmp_path / root / "Same/Same.sh").write_text(f'sleep {pause}; "{sys.executable}" Same.py')
    given = (
        f"team1={tmp_path}/new/Same",
        f"team2={tmp_path}/old/Same",
        "matches=2",
        "live.turn_seconds=1",
    )
    assert report_of(tmp_path, "mode=validate", *given)["wins"] == 2


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("live.bots=[A,B]", "2 bots do not fit the 1 seats"),
        ("train.rl.seats=[2,11]", "environment.max_ships"),
        ("train.rl.seats=[2,3] train.rl.matches=4", "for train.rl.seats"),
        ("collect.watch=true", "collect.watch needs live.url"),
    ],
)
def test_what_would_fail_after_training_is_refused_before(tmp_path, capsys, given, said):
    assert said in refusal(capsys, tmp_path, *given.split())


@slow
def test_the_whole_chain_runs_with_live_play(tmp_path):
    report = report_of(tmp_path, "--config-name", "config_test", "train.rl.seats=[2,3]")
    assert report["live"]["matches"] == 3 and "expert" in report["simulated"]
