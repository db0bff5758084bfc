import gzip

import pytest

from sparring.core.files import read_json_values, read_text, replacing, write_json
from sparring.errors import SparringError


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "report.json"
    write_json(path, 1)
    with pytest.raises(SparringError, match=r"report\.json: the disk is full"):  # noqa: SIM117
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_reads_the_same_however_it_was_saved(tmp_path, encoding, pack):
    path = tmp_path / "values"
    path.write_bytes(pack('\r\n{"a": "é"}\r\n\r\n[\r\n 2\r\n]\r\n3  '.encode(encoding)))
    assert list(read_json_values(path, 1000)) == [(2, {"a": "é"}), (4, [2]), (7, 3)]


def test_a_key_that_is_given_twice_is_refused(tmp_path):
    (path := tmp_path / "map.json").write_text('1\n{"walls": [1], "name": "a", "walls": []}')
    with pytest.raises(SparringError, match=r"line 2.*'walls' is given twice"):
        list(read_json_values(path, 1000))


def test_the_size_limit_counts_unpacked_bytes(tmp_path):
    path = tmp_path / "large.gz"
    path.write_bytes(gzip.compress(b" " * (3 << 20)))
    with pytest.raises(SparringError, match="over the limit of 1 MiB"):
        read_text(path, 1 << 20)
