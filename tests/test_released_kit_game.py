"""A kit game's seats shared one pass in the release, so a run that it stopped goes on so."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from sparring.cli.main import run
from sparring.games.registry import load_game
from sparring.model.weights import load_policy

STORED = Path(__file__).parent / "fixtures" / "released-0.1.0-kit"


@pytest.mark.slow
@pytest.mark.usefixtures("plugins")
def test_a_stopped_run_resumes_to_the_unbroken_weights_and_a_new_one_shares_nothing(tmp_path):
    def weights(*settings):
        report = tmp_path / "report.json"
        assert run(["-cn", str(config), f"out={out}", f"report={report}", *settings]) == 0
        return Path(json.loads(report.read_text())["weights"])

    out = shutil.copytree(STORED / "stopped", tmp_path / "out")
    [config] = out.glob("runs/*/config.yaml")
    resumed, unbroken = weights("resume=true"), STORED / "unbroken.safetensors"
    torch.testing.assert_close(load_file(resumed), load_file(unbroken), atol=2e-3, rtol=0)
    policies = (load_policy(each, load_game("dodgeball").spec) for each in (resumed, weights()))
    assert [policy.config.shared_pass for policy in policies] == [True, False]
