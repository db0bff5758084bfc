import runpy
import sys
from types import SimpleNamespace

import pytest
import torch
from numba.core import caching

from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import inline_rule
from sparring.kernels.sources import source_digest

PULL = """
from sparring.kernels.rule import rule

@rule
def pull(out):
    out[0] = {}
"""


def kernel_over(pull):
    @inline_rule
    def step(m, out):
        pull(out)

    return Kernel(step)


def written(folder, value, **constants):
    folder.mkdir(exist_ok=True)
    (folder / "rules.py").write_text(PULL.format(value))
    return kernel_over(runpy.run_path(str(folder / "rules.py"), constants, "rules")["pull"])


def test_the_cache_key_follows_every_source_in_a_games_folder(tmp_path):
    (tmp_path / "rules.py").write_text("from constants import GRAVITY")
    (tmp_path / "constants.py").write_text("GRAVITY = 400")
    before = source_digest.__wrapped__(tmp_path)
    assert source_digest.__wrapped__(tmp_path) == before
    (tmp_path / "constants.py").write_text("GRAVITY = 420")
    assert source_digest.__wrapped__(tmp_path) != before


def test_the_cache_key_follows_rules_and_constants_from_anywhere_but_not_their_place(tmp_path):
    assert written(tmp_path / "a", 1).name == written(tmp_path / "b", 1).name
    assert written(tmp_path, 1).name != written(tmp_path, 2).name
    assert written(tmp_path, "G", G=1).name != written(tmp_path, "G", G=2).name
    names = set()
    for gravity in (1, 2):
        settings = type(sys)("settings")
        settings.G = (0, gravity)
        names.add(written(tmp_path, "settings.G[1]", settings=settings).name)
    assert len(names) == 2


def test_equally_named_rules_keep_their_own_code(tmp_path, monkeypatch):
    # A later process could not load these from the cache, since their module has no name to import.
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    for value in (1, 2):
        out = torch.zeros(1)
        written(tmp_path, value).bind(CPU, 1, out)()
        assert out.item() == value


def test_a_read_only_install_caches_in_the_users_folder_or_says_that_it_cannot(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()  # nothing can be made under a file, even by root
    blocked = str(tmp_path / "file" / "cache")
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    monkeypatch.setattr(caching.InTreeCacheLocator, "get_cache_path", lambda _: blocked)
    monkeypatch.setattr(caching, "AppDirs", lambda **_: SimpleNamespace(user_cache_dir=tmp_path))
    written(tmp_path, 3).bind(CPU, 1, torch.zeros(1))()
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
    monkeypatch.setattr(caching, "AppDirs", lambda **_: SimpleNamespace(user_cache_dir=blocked))
    with pytest.raises(SparringError, match="set NUMBA_CACHE_DIR"):
        written(tmp_path, 3).bind(CPU, 1, torch.zeros(1))()
