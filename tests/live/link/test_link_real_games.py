"""Kit games against their real ones, which run in Node.js."""

import asyncio
import json

import aiohttp
import pytest
import torch

from sparring.cli.main import run
from sparring.core.provenance import Provenance
from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.live.bots import service
from sparring.live.bots.__main__ import bot_service
from sparring.live.interface import load_wire
from sparring.live.link.room import LinkSeat
from sparring.live.serve_job import ServeJob
from sparring.model.delay import Delayed
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import save_policy
from sparring.replays.storage import load_replay

pytestmark = pytest.mark.slow


@pytest.fixture
def command(examples, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.live.pilot.MOST_LATE", 1000)  # the machine may be busy

    def command(settings, url, status=0):
        path, own = tmp_path / "report.json", (f"live.url={url}", f"out={tmp_path}", "device=cpu")
        assert run([*settings.split(), *own, f"report={path}"]) == status
        return json.loads(path.read_text())

    return command


@pytest.mark.parametrize("name", ["magpies", "reversi", "jumper"])
def test_a_true_copy_passes(real, command, name):
    report = command(f"mode=verify game={name} matches=6", real(name))
    assert report["ticks"] == report["ticks_matched"] > 120 and report["matches"] == 6
    assert report["first"] is None and report["differences"] == []


@pytest.mark.parametrize(
    ("old", "new", "fields", "tick"),
    [
        ("FALL = 45", "FALL = 45.45", {"projectiles.y"}, 1),
        ("STAMINA = 1", "STAMINA = 1.01", {"private.stamina"}, 0),
        ("BOUNCE = 0.6", "BOUNCE = 0.594", {"players.vx", "players.vy"}, None),
    ],
)
def test_an_error_of_one_percent_is_named(real, command, capsys, old, new, fields, tick):
    first = command("mode=verify game=magpies matches=4", real(changes={old: new}), 1)["first"]
    assert first["field"] in fields and tick in (first["tick"], None)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"tick {first['tick']} of match {first['match']}, in {first['field']}")


def test_a_game_that_cannot_wait_is_verified_in_real_time(real, command):
    url = real(changes={"Boolean(wait || game.inTurns)": "false"})
    report = command("mode=verify game=magpies matches=2 environment.match_seconds=1", url)
    assert report["ticks"] == report["ticks_matched"] > 20


def test_the_expert_plays_the_games_own_bot_in_real_time(real, command, tmp_path):
    settings = "team1=expert team2=server_bot matches=6 environment.match_seconds=4"
    report = command(f"mode=validate game=magpies {settings} replay.save=true", real())
    assert (report["server"], report["matches"], report["voided"]) == ("the real magpies", 6, 0)
    assert report["kills"] > 6 and report["other_kills"] > 0
    replay = load_replay(next(tmp_path.glob("replays/*")))
    assert replay.moments[0].scores.sum() < replay.moments[-2].scores.sum()


def test_turns_go_at_the_games_pace_and_to_its_end(real, command):
    """The real game refuses a move that is not legal."""
    settings = "team1=random team2=server_bot matches=8 environment.match_seconds=3600"
    report = command(f"mode=validate game=reversi {settings}", real("reversi"))
    assert report["late_decisions"] == 0 and 8 * 30 < report["kills"] + report["other_kills"] <= 288


def test_a_game_for_one_gets_a_score(real, command, capsys):
    settings = "team1=random matches=3 environment.match_seconds=1"
    report = command(f"mode=validate game=jumper {settings}", real("jumper"))
    assert report["episodes"] == 3 and report["mean_score"] >= 0 and "wins" not in report
    assert "random, on the real jumper:\nmean score" in capsys.readouterr().out


def test_a_match_that_drops_is_played_again(real, command, monkeypatch):
    monkeypatch.setattr("sparring.live.client.RETRY_PAUSES", (0.01,))
    drop = "if (message.tick > 3 && !rooms.has(0)) rooms.set(0, socket.destroy());\n"
    url = real(changes={'if (message.type === "error")': drop + 'if (message.type === "error")'})
    settings = "team1=expert matches=1 environment.match_seconds=1"
    assert command(f"mode=validate game=magpies {settings}", url)["voided"] == 1


@pytest.fixture
def with_bots(examples, tmp_path, monkeypatch):
    """Runs a story beside the bot service, which has an `easy` bot. Returns what that said."""
    monkeypatch.setattr(service, "JOIN_SECONDS", 30)  # the machine may be busy

    def with_bots(name, url, story):
        torch.manual_seed(0)
        spec, said = load_game(name).spec, []
        policy = Mlp(spec, ModelConfig(16, 1))
        easy = policy if spec.has_legal else Delayed(policy, 2)
        folder = tmp_path / "models" / name / "levels" / "run"
        for level in ("easy", "medium", "hard"):
            save_policy(easy, folder / f"{level}.safetensors", Provenance(name, 1, 0, "{}"), 0)
        (folder / "levels.json").write_text("{}")
        job = ServeJob("127.0.0.1", 0, 0, None, [], url, name, {}, str(tmp_path), seed=0)

        async def main():
            async with (
                bot_service(job, said.append) as address,
                aiohttp.ClientSession(address) as http,
                asyncio.timeout(120),
            ):

                async def spawn(model):
                    body = {"room_code": "r", "bot_config": {"model_id": model}}
                    return await (await http.post("/bots/spawn", json=body)).json()

                async def until(test):
                    while not test(bots := await (await http.get("/bots")).json()):  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
                    return bots

                await story(spawn, until)

        asyncio.run(main())
        return said

    return with_bots


def test_bots_fill_a_room_and_play_on_through_its_matches(real, with_bots, monkeypatch):
    act, ticks = LinkSeat.act, []

    def noting(seat, *move):
        ticks.append(seat.tick)
        return act(seat, *move)

    async def story(spawn, until):
        assert (await spawn("expert"))["success"] and (await spawn("easy"))["success"]
        assert "the room is full" in (await spawn("easy"))["error"]
        ticks.clear()
        bots = await until(lambda bots: bots[1]["decisions"] > 3 and ticks[-1] < max(ticks) - 8)
        assert [(bot["player_id"], bot["model_id"]) for bot in bots] == [("0", None), ("1", "easy")]

    monkeypatch.setattr(LinkSeat, "act", noting)
    assert with_bots("magpies", real(changes={"WINNING = 15": "WINNING = 2"}), story) == []


def test_a_bot_takes_its_turns_as_they_come(real, with_bots):
    async def story(spawn, until):
        assert (await spawn("easy"))["success"]
        await until(lambda bots: bots[0]["decisions"] > 300)  # which by the clock takes 150 s

    assert with_bots("reversi", real("reversi"), story) == []


def test_a_bot_leaves_a_game_that_sends_nan_and_says_why(real, with_bots):
    async def story(spawn, until):
        await spawn("expert")
        await until(lambda bots: not bots)

    url = real(
        changes={
            "++this.tick, ...this.match.state()": "++this.tick, ...this.match.state(), match: [NaN]"
        }
    )
    (line,) = with_bots("magpies", url, story)
    assert line.startswith("a bot has left the room R: at tick 1, match.wind is null")


def test_a_run_is_validated_on_the_real_game_as_it_trains(real, command, tmp_path, capsys):
    settings = "--config-name config_test environment.match_seconds=1"
    report = command(f"game=jumper {settings}", real("jumper"))
    assert report["live"]["server"] == "the real jumper" and report["live"]["episodes"] > 1
    assert "\nlive on the real jumper:\n  mean score" in capsys.readouterr().out
    assert run(["mode=dashboard", "game=jumper", f"out={tmp_path}"]) == 0
    page = next(tmp_path.rglob("dashboard.html")).read_text()
    assert "<th>mean score</th>" in page and "is damaged" not in page


def test_a_state_that_puts_an_index_out_of_range_is_reported_at_the_rule(examples):
    controller = load_wire("reversi").controller(1, 2, 0)
    controller.snapshot.players[0, 0, -1] = 1e6  # whose turn it is
    with pytest.raises(SparringError, match=r"game\.py.*indexes out of range"):
        controller.decide(torch.zeros(1, 2, 1, dtype=torch.int32))
