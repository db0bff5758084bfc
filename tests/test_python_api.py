import importlib
import re
from pathlib import Path


def test_the_manual_lists_each_public_modules_names():
    page = (Path(__file__).parents[1] / "docs/python_api.md").read_text()
    rows = re.findall(r"^\| `(sparring[\w.]*)` \|([^|]*)\|", page, re.MULTILINE)
    assert {"sparring.envs", "sparring.plugin"} <= dict(rows).keys()
    for path, cell in rows:
        module, names = importlib.import_module(path), re.findall(r"`(\w+)`", cell)
        assert [name for name in names if not hasattr(module, name)] == []
        assert set(getattr(module, "__all__", names)) == set(names)
