"""Plants an error of 1% in each constant of examples/magpies' real game, and runs mode=verify.

Install that example first. It needs Node.js.
"""

import contextlib
import io
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from sparring.cli.main import run

REAL = Path(__file__).parents[1] / "examples/magpies/real"
CONSTANT = re.compile(r"^const (\w+) = ([\d.]+);", re.MULTILINE)


def verify(source: str) -> str:
    """What mode=verify makes of this real game."""
    with tempfile.TemporaryDirectory() as name:
        folder, said = shutil.copytree(REAL, Path(name) / "real"), io.StringIO()
        (script := folder / "magpies.js").write_text(source)
        with subprocess.Popen(["node", script, "0"], stdout=subprocess.PIPE, text=True) as node:
            try:
                assert node.stdout is not None
                url, path = node.stdout.readline().strip(), folder / "report.json"
                settings = f"live.url={url}", f"out={folder}", f"report={path}"
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
                    status = run(["mode=verify", "game=magpies", "device=cpu", *settings])
            finally:
                node.kill()
        report = json.loads(path.read_text()) if path.exists() else {}
    if status == 0:
        return f"passes {report['ticks']:,} ticks"
    first = report.get("first")
    return f"{first['field']} at tick {first['tick']}" if first else said.getvalue().strip()


def main() -> None:
    source = (REAL / "magpies.js").read_text()
    print(f"unchanged: {verify(source)}", flush=True)
    for constant in CONSTANT.finditer(source):
        for factor in (1.01, 0.99):
            value = f"{float(constant[2]) * factor:.6g}"
            planted = source[: constant.start(2)] + value + source[constant.end(2) :]
            print(f"{constant[1]} = {value}, not {constant[2]}: {verify(planted)}", flush=True)


if __name__ == "__main__":
    main()
