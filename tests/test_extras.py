import sys

import pytest

from sparring import extras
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
    assert str(raised.value).endswith(f' "{requirement}"`')
    assert sys.executable in str(raised.value)
