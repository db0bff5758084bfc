import subprocess
import sys
from dataclasses import asdict

import pytest
import yaml

from sparring.cli.main import run
from sparring.config.compose import config_folder, load_config

HEAVY = {
    *("aiohttp", "gymnasium", "h5py", "matplotlib", "onnxruntime", "plotly", "pygame", "ray"),
    *("rich", "scipy.linalg", "sympy", "torch._dynamo", "triton", "numba.np.arraymath"),
}


@pytest.mark.slow
def test_a_warm_start_imports_no_heavy_package_and_no_compiler(tmp_path):
    command = ["--config-name", "config_test", "device=cpu", f"out={tmp_path}"]
    command += ["mode=evaluate", "team1=expert", "team2=champion", "matches=2"]
    assert run(command) == 0  # compiles
    program = (
        "import sys; from sparring.cli.main import run;"
        "status = run(sys.argv[1:]); print(*sys.modules); sys.exit(status)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, *command], text=True)
    imported = set(printed.splitlines()[-1].split())
    assert "sparring.cli.modes.evaluate" in imported and not imported & HEAVY
    assert "first use" not in printed


def test_config_yaml_has_every_setting():
    """The keys that a command may give are read from it, and not from the schema."""

    def missing(checked, written):
        for key, value in checked.items():
            if key not in written:
                yield key
            elif isinstance(value, dict) and key not in ("opponents", "presets"):
                yield from missing(value, written[key])

    written = yaml.safe_load((config_folder() / "config.yaml").read_bytes())
    assert list(missing(asdict(load_config("config", [])), written)) == []
