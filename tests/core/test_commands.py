import random
import shlex
import sys

import pytest

from sparring.core.commands import package_command, shell_command, sparring_command


@pytest.mark.parametrize(
    ("word", "printed"),
    [
        (r"out=C:\Users\ann\work-1", r"out=C:\Users\ann\work-1"),
        ("--config-name", "--config-name"),
        (r"out=C:\My Games", r'"out=C:\My Games"'),
        ("out=C:\\My Games\\", r'"out=C:\My Games\\"'),
        ("agents=[a,b]", '"agents=[a,b]"'),
        ("av>=14", '"av>=14"'),
        ("-a.b", '"-a.b"'),
        ("out=Ann's&Bo's", "\"out=Ann's&Bo's\""),
        ('a="b c"', '"a=""b c"""'),
        (r"\\host\c$\work", r'"\\host\c$\work"'),
        ("out=Ann's $work", "'out=Ann''s $work'"),
        ("", '""'),
    ],
)
def test_windows_gets_quotes_that_its_shells_read(monkeypatch, word, printed):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_command("uv", word) == f"uv {printed}"


def test_a_posix_shell_reads_back_any_words(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    rng = random.Random(0)
    words = ["".join(rng.choices("a =[,]'\"\\$`é", k=rng.randrange(6))) for _ in range(200)]
    assert shlex.split(shell_command(*words)) == words


@pytest.mark.parametrize(
    ("started_as", "program"),
    [("main.py", "uv run main.py"), ("bin/sparring", "sparring"), ("sparring.exe", "sparring")],
)
def test_sparring_is_named_as_it_was_started(monkeypatch, started_as, program):
    monkeypatch.setattr(sys, "argv", [started_as])
    assert sparring_command("mode=play") == f"{program} mode=play"
    assert package_command("wandb") == ("uv run wandb" if "uv" in program else "wandb")
