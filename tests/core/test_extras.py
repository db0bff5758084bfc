import re
import sys
from types import SimpleNamespace

import pytest

from sparring.core import extras
from sparring.core.commands import shell_command
from sparring.errors import SparringError


@pytest.mark.parametrize(
    ("extra", "module", "requirement"),
    [
        ("play", "av", "av>=14"),
        ("envs", "pettingzoo", "pettingzoo>=1.25"),
        ("sb3", "stable_baselines3", "stable-baselines3>=2.7"),
        ("sb3", "onnxruntime", "onnxruntime>=1.20"),
    ],
)
def test_outside_a_checkout_the_command_names_the_package(
    monkeypatch, tmp_path, extra, module, requirement
):
    extras.require_extra(extra, "this")
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(extras, "CHECKOUT", tmp_path)
    with pytest.raises(SparringError, match=rf"this needs .*sparring\[{extra}\]") as raised:
        extras.require_extra(extra, "this")
    assert str(raised.value).endswith(f" {shell_command(requirement)}`")
    assert sys.executable in str(raised.value)


def installed_by(monkeypatch, installer):
    real = extras.distribution("sparring")
    monkeypatch.setattr(
        extras,
        "distribution",
        lambda _: SimpleNamespace(requires=real.requires, read_text=lambda _: installer),
    )
    monkeypatch.setitem(sys.modules, "av", None)


def test_in_a_checkout_the_command_keeps_what_else_was_installed(monkeypatch):
    installed_by(monkeypatch, "uv")
    with pytest.raises(SparringError, match="run `uv sync --extra play --inexact` in "):
        extras.require_extra("play", "this")


def test_powershell_is_told_how_to_run_a_quoted_python(monkeypatch):
    installed_by(monkeypatch, "pip")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "executable", r"C:\Program Files\python.exe")
    with pytest.raises(SparringError) as raised:
        extras.require_extra("play", "this")
    assert str(raised.value).endswith(
        r'`"C:\Program Files\python.exe" -m pip install "av>=14"` (in PowerShell, after `&`)'
    )


def test_packages_whose_private_parts_are_used_have_an_upper_bound():
    bounded = {
        re.split(r"[^\w-]", line)[0]
        for line in extras.distribution("sparring").requires
        if "<" in line.partition(";")[0]
    }
    assert {"mamba-ssm", "numba", "numba-cuda", "tensorboard", "torch", "wandb"} <= bounded
