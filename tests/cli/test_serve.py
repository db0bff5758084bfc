import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from sparring.cli import main

MAIN = Path(__file__).parents[2] / "main.py"
SECRET = "hush,[${it}]"


def test_the_secret_is_not_printed(capsys):
    assert main.run(["mode=serve", f"serve.secret={SECRET}", "--cfg", "job"]) == 0
    assert main.run(["mode=serve", "serve.secret=hush now"]) == 1
    printed = capsys.readouterr()
    assert "secret: null" in printed.out and "hush" not in printed.out + printed.err


def test_off_loopback_nothing_starts_without_a_secret(capsys, monkeypatch):
    monkeypatch.delenv("SPARRING_SECRET", raising=False)
    assert main.run(["mode=serve", "serve.host=0.0.0.0", "device=cpu"]) == 1
    assert "need a secret" in capsys.readouterr().err


@pytest.mark.slow
def test_it_adds_a_bot_outlives_its_bot_service_and_leaves_nothing(tmp_path):
    settings = "serve.port=0", "serve.bot_port=0", f"serve.secret={SECRET}", f"out={tmp_path}"
    command = [sys.executable, MAIN, "mode=serve", *settings]
    said = []

    def hear(pattern):
        for line in process.stdout:
            said.append(line)
            if found := re.search(pattern, line):
                return found[1]
        raise AssertionError(said)

    def post(path, body, **headers):
        request = urllib.request.Request(url + path, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            url = hear(r"the server is at (\S+)")
            hear(r"the bot service is at (\S+),")
            (service,) = psutil.Process(process.pid).children()
            assert "hush" not in str((service.cmdline(), service.environ()))
            service.kill()
            hear("(started again)")

            room = post(
                "/api/createGame", {"playerName": "a", "roomName": "r", "mapType": "default"}
            )
            path = f"/api/rooms/{room['roomId']}/bots?playerToken={room['playerToken']}"
            bot = {"botType": "rule_based", "level": "beginner"}
            with pytest.raises(urllib.error.HTTPError, match="401"):
                post(path, bot)
            assert post(path, bot, Authorization=f"Bearer {SECRET}")["botId"]
            (service,) = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal.SIGTERM)
        said += process.stdout.readlines()
    assert process.returncode == 130 and not service.is_running()
    assert not re.search(f"hush|{room['playerToken']}|Traceback", "".join(said))
    assert not any(tmp_path.iterdir())
