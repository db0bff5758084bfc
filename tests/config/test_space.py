"""sweep.space: the ways to write a range, and what may be drawn from one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.config.compose import given_keys, load_config, reader
from sparring.config.space import Choices, Span, read_range, search_space
from sparring.errors import SparringError

RATE, EPOCHS = "train.rl.learning_rate", "train.rl.epochs"


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        (RATE, "log(1e-4, 1e-2)", Span(1e-4, 1e-2, log=True, whole=False)),
        (RATE, "tag(log, interval(1e-4,1e-2))", Span(1e-4, 1e-2, log=True, whole=False)),
        (RATE, "interval(1,2)", Span(1, 2, log=False, whole=False)),
        ("train.rl.steps", "log(1e5,1e6)", Span(10**5, 10**6, log=True, whole=True)),
        (EPOCHS, "range(1,4)", Choices(("1", "2", "3"))),
        (RATE, "1e-3,3e-3", Choices(("0.001", "0.003"))),
        ("train.rl.seats", "choice([2,2],[2,6])", Choices(("[2,2]", "[2,6]"))),
        ("train.rl.opponents.expert", "interval(0,1)", Span(0, 1, log=False, whole=False)),
    ],
)
def test_a_range_takes_the_type_of_its_setting(key, text, expected):
    assert read_range(key, text) == expected


@pytest.mark.parametrize(
    ("key", "text", "said"),
    [
        (RATE, "log(0,1)", "above 0"),
        (RATE, "interval(2,1)", "the lower first"),
        (RATE, "interval(1)", "two ends"),
        (RATE, "interval(0,inf)", "finite numbers"),
        (RATE, "0.1", "2 to 32 different choices"),
        (RATE, "1e-3,0.001", "different choices"),
        (RATE, "uniform(0,1)", "write interval(LOW,HIGH)"),
        (EPOCHS, "interval(1,2.5)", "not a whole number"),
        (EPOCHS, "range(1,1000000000)", "2 to 32"),
        ("train.rl.optimizer", "log(a,b)", "write choice"),
        ("train.rl.learning_rat", "1,2", f"did you mean {RATE}"),
        ("seed", "1,2", "sweep.seeds"),
        ("train.evaluation.matches", "1,2", "only settings of training"),
    ],
)
def test_a_bad_range_is_refused_by_name(key, text, said):
    with pytest.raises(SparringError, match=f"^sweep.space.{key}=") as raised:
        read_range(key, text)
    assert said in str(raised.value)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(1e-9, 1e6), st.floats(1e-4, 1e6), st.floats(0, 1), st.booleans())
def test_a_drawn_value_is_spelt_within_its_span_and_near_itself(low, growth, share, log):
    span = Span(low, low * (1 + growth), log, whole=False)
    value = low + share * (span.high - low)
    assert span.read(span.spell(value)) == pytest.approx(value, abs=(span.high - low) / 100)


def test_a_space_is_the_same_in_an_argument_and_in_a_file(tmp_path):
    expected = {RATE: "log(1e-4,1e-2)", EPOCHS: "choice(1,2)"}
    braces = f"sweep.space={{{RATE}:log(1e-4,1e-2),{EPOCHS}:[1,2]}}"
    assert reader().override(braces)[1] == {"sweep": {"space": expected}}
    path = tmp_path / "search.yaml"
    path.write_text(
        f"sweep:\n  space:\n    {RATE}: log(1e-4,1e-2)\n    train:\n      rl: {{epochs: [1, 2]}}\n"
        "train.rl.gamma: 0.9\n"
    )
    config = load_config(str(path), [])
    assert config.sweep.space == expected
    with pytest.raises(SparringError, match="given too"):
        search_space(config, {EPOCHS})
    config.sweep.space = {}
    usual = search_space(config, given_keys((str(path), [f"{EPOCHS}=2"])))
    assert usual[RATE].low < config.train.rl.learning_rate < usual[RATE].high
    assert not usual.keys() & {EPOCHS, "train.rl.gamma"}
