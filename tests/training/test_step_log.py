import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.errors import SparringError
from sparring.training.imagination import experience
from sparring.training.imagination.experience import Experience
from sparring.training.imagination.step_log import StepLog


def segment(start, copies=2, decisions=3, first=False):
    times = torch.arange(start, start + decisions) + 100 * torch.arange(copies)[:, None]
    no = torch.zeros(copies, decisions, 1, dtype=torch.bool)
    return {
        "seen.time": times[..., None, None].float(),
        "actions": no[..., None].int(),
        "rewards": no.float(),
        "terminated": no.clone(),
        "truncated": no.clone(),
        "first": (times % 100 == start) & first,
        "ours": ~no,
        "scored": ~no[..., 0],
    }


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0, 1), st.sampled_from([b"", b"\0" * 64, b"\xff" * 64]))
def test_a_log_that_is_cut_anywhere_keeps_its_whole_records(tmp_path_factory, share, junk):
    log, ends = StepLog(tmp_path_factory.mktemp("log") / "steps.log"), []
    for start in range(3):
        log.append(segment(start))
        ends.append(log.path.stat().st_size)
    cut = int(share * ends[-1])
    written = log.path.read_bytes()
    damaged = written[:cut] + junk * (cut >= ends[0])
    log.path.write_bytes(damaged)
    whole = sum(damaged.startswith(written[:end]) for end in ends)
    assert len(list(log.read())) == whole
    log.append(segment(9))
    starts = [int(each["seen.time"][0, 0]) for each in StepLog(log.path).read()]
    assert starts == [*range(whole), 9]


def test_another_file_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "steps.log").write_bytes(b"sparring real steps, format 2\nmore")
    with pytest.raises(SparringError, match="later Sparring"):
        list(StepLog(path).read())
    assert path.read_bytes().endswith(b"more")


def test_a_step_is_followed_only_by_the_same_copys_next(monkeypatch):
    steps = Experience(torch.device("cpu"))
    steps.add(segment(0, first=True))
    steps.add(segment(3))
    steps.cut()
    steps.add(segment(50, copies=3, first=True))
    now, then = steps.table().pairs(1000)
    assert len(now["time"]) == 2 * 5 + 3 * 2 and (then["time"] - now["time"] == 1).all()
    monkeypatch.setattr(experience, "MOST_BYTES", 400)
    table = steps.table()
    assert table.seen["time"].flatten().tolist()[0] > 0 and len(table.beginnings) == 3
