"""The library of a kit game, built for this machine and called as a host calls it."""

import ctypes
import math
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.errors import SparringError
from sparring.evaluation.library_parity import compare_library
from sparring.games.embedding import Group, HostMap, limited
from sparring.games.registry import load_game
from sparring.model.delay import Delayed
from sparring.model.export.c import examples
from sparring.model.export.c.binding import Bot, Library, Match, MatchStruct
from sparring.model.export.c.build import TARGETS, host_target
from sparring.model.export.c.interface import RESERVED, identifiers, members
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.exporting_c import Builder
from sparring.plugin import Continuous, Field, Head, KitGame, f32, rule, uniform

pytest.importorskip("ziglang")

SPEEDS = np.array([1, 2, 4], np.float32)
X, Y, GEAR = range(3)
YARD = '########\n#..^...#\n# "\\??.#\n########'
NULL, MEMORY, NOT_STARTED, PLAYERS, SEATS, MAP, COUNT = range(1, 8)


@rule
def start(match, key):
    for seat in range(len(match.players)):
        match.players[seat, X] = f32(30) + f32(90) * uniform(key, seat)
        match.players[seat, Y] = f32(30)


@rule
def play(match, actions, score, key):
    for seat in range(len(match.players)):
        me = match.players[seat]
        me[GEAR] = actions[seat, 1]
        me[X] += actions[seat, 0] * SPEEDS[int(me[GEAR])]
        match.state[int(me[GEAR])] += f32(0.1)
        match.private[seat, 0] = uniform(key, seat)
    return False


@rule
def look(match, seat, view):
    me = match.players[seat]
    view.token[0], view.token[1] = me[X] / match.width, SPEEDS[int(me[GEAR])]
    view.token[2] = match.state[1] * f32(match.tiles[1, 3]) / me[Y]
    view.private[0] = match.private[seat, 0]
    for other in range(len(match.players)):
        apart = abs(match.players[other, X] - me[X]) / f32(50)
        if apart < f32(1):
            view.edges[other, 0], view.edges[other, 1] = f32(1), apart


@rule
def legal(match, seat, head, choice):
    return choice != int(match.players[seat, GEAR])


def racing(**changes):
    """Its names are ones that C cannot take as they are."""
    keywords = {
        "name": "racing",
        "start": start,
        "play": play,
        "heads": (Continuous("push */", -2, 3), Head("switch", 3)),
        "player_fields": {"x": 100, "y": 100, "int": 2},
        "match_fields": {"wear": Field(count=3)},
        "private_fields": ("1 luck",),
        "layouts": (YARD,),
        "tile": 20,
        "tick_seconds": 0.1,
        "match_seconds": 3,
        "seats": 3,
        "max_seats": 5,
    }
    return KitGame(**keywords | changes)


def looking(rule=look, **changes):
    features = {"token_features": ("x", "speed", "wear"), "private_features": ("luck",)}
    return racing(look=rule, edge_features=("present", "distance"), **features, **changes)


def network(game, kind=WorldModel, shared_pass=None):
    """With no weight so small that a mistake in its layer would pass unseen."""
    torch.manual_seed(0)
    policy = kind(game.spec, ModelConfig(32, 2, 8, shared_pass=shared_pass))
    with torch.no_grad():
        for each in policy.parameters():
            each.add_(0.15 * torch.randn_like(each))
    return policy


def built(game, actor, folder):
    builder = Builder(game, actor, "Rival")
    for name, content in builder.build(host_target()).items():
        (folder / name).write_bytes(content)
    return Library(folder / TARGETS[host_target()].file.format("rival_bot"), builder.interface)


def compared(game, actor, library, decisions=90, **changes):
    environment = replace(game.default_environment(), **changes)
    envs = EnvFactory(game, environment, game.maps(environment, 0, True))
    return finish(compare_library(actor, library, envs, 1, decisions))


@pytest.fixture(scope="module")
def kit():
    return looking(legal=legal)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("library")


@pytest.fixture(scope="module")
def library(kit, folder):
    return built(kit, network(kit), folder)


@pytest.fixture(scope="module")
def parity(kit, library):
    return compared(kit, network(kit), library)


def test_it_chooses_as_sparring_does(kit, library, parity):
    assert (parity.decisions, parity.ties) == (90, 0) and parity.difference < 1e-4
    controls = np.array([seat for each in parity.samples[0].decisions for seat in each.controls])
    assert len(set(controls[:, 0])) > 20 and set(controls[:, 1]) == {0, 1, 2}
    assert compared(kit, network(kit), library, 30, max_ships=5).ties == 0


def test_the_comparison_notices_other_weights(kit, library):
    other = network(kit)
    with torch.no_grad():
        other.actor[-1].bias[0] += 0.1
    with pytest.raises(SparringError, match=r"at decision 0, a logit is 0\.1 from Sparring's"):
        compared(kit, other, library)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_programs_run_and_check_finds_a_wrong_control(library, parity, folder):
    interface, samples = library.interface, examples.samples_text(parity.samples)
    (folder / "rival_bot.h").write_text(interface.header())
    (folder / "check.c").write_text(examples.check_program(interface))
    (folder / "example.c").write_text(examples.example_program(interface, parity.samples[0]))

    def run(*command):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    for name in ("check", "example"):
        strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
        made = run("cc", *strict, f"{name}.c", "-L.", "-lrival_bot", "-Wl,-rpath,.", "-o", name)
        assert made.returncode == 0, made.stderr
    assert run("./example").stdout.endswith("can_act 1\n")
    (folder / "samples.txt").write_text(samples)
    assert run("./check").stdout.startswith("90 of 90 decisions as in Sparring")
    (folder / "samples.txt").write_text(samples.removesuffix("1\n") + "0\n")
    assert (found := run("./check")).returncode == 1 and "can_act is 1" in found.stderr
    (folder / "samples.txt").write_text(samples[: len(samples) // 2])
    assert run("./check").returncode == 2


def test_a_copy_plays_on_and_a_restart_forgets(library, parity):
    match, decisions = parity.samples[0]
    bot, copy, fresh = (Bot(library, match) for _ in range(3))
    for each in decisions[:5]:
        bot.decide(each.state)
    copy.memory[:] = bot.memory
    state = decisions[5].state
    assert copy.decide(state).tolist() == bot.decide(state).tolist()
    fresh.decide(state)
    assert not np.array_equal(bot.logits(), fresh.logits())
    bot.restart()
    bot.decide(state)
    assert np.array_equal(bot.logits(), fresh.logits())


def test_likeliest_takes_the_mean_and_the_largest_logit(library, parity):
    match, decisions = parity.samples[0]
    bot = Bot(library, match._replace(likeliest=True))
    controls, logits = bot.decide(decisions[0].state), bot.logits()
    assert controls["switch_"].tolist() == logits[:, 2:].argmax(axis=1).tolist()
    assert controls["push___"] == pytest.approx((0.5 + 2.5 * logits[:, 0]).clip(-2, 3), abs=1e-6)


@pytest.mark.parametrize(
    ("group", "place", "value", "refusal"),
    [
        ("players", (1, X), math.nan, r"players\[1\]\.x: a value"),
        ("privates", (2, 0), math.inf, r"privates\[2\]\.field_1_luck: a value"),
        ("shared", (0, 2), -1e20, r"shared\[0\]\.wear\[2\]: a value"),
        ("players", (0, GEAR), 3, "an index: the game's rules"),
        ("players", (0, GEAR), -1e9, "an index: the game's rules"),
        ("players", (0, Y), 0, "the game's rules cannot work"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(library, parity, group, place, value, refusal):
    match, decisions = parity.samples[0]
    bot, state = Bot(library, match), {k: v.copy() for k, v in decisions[1].state.items()}
    state[group][place] = value
    bot.decide(decisions[0].state)
    with pytest.raises(SparringError, match=refusal):
        bot.decide(state)
    assert np.allclose(bot.decide(decisions[1].state).tolist(), decisions[1].controls, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"players": 6}, PLAYERS),
        ({"players": -1}, PLAYERS),
        ({"seat_count": 0}, SEATS),
        ({"seat_count": 2**31 - 1}, SEATS),
        ({"seats": (ctypes.c_int32 * 3)(0, 1, 3)}, SEATS),
        ({"seats": (ctypes.c_int32 * 3)(0, 1, 1)}, SEATS),
        ({"seats": None}, NULL),
        ({"tiles": None}, NULL),
        ({"tiles": b"##"}, MAP),
        ({"rows": -4}, MAP),
        ({"width": 161}, MAP),
    ],
)
def test_a_bad_match_is_refused(library, parity, changes, code):
    match, size = MatchStruct.of(parity.samples[0].match), ctypes.c_size_t(1)
    for name, value in changes.items():
        setattr(match, name, value)
    assert library.function("size")(ctypes.byref(match), ctypes.byref(size)) == code
    assert size.value == 0


def test_bad_pointers_and_counts_are_refused(library, parity):
    match, decisions = parity.samples[0]
    bot, call = Bot(library, match), library.function
    given, size = ctypes.byref(MatchStruct.of(match)), ctypes.c_size_t(bot.memory.nbytes)
    memory, blank, out = bot.memory.ctypes, np.zeros_like(bot.memory).ctypes, np.zeros(99).ctypes
    state = library.packed(decisions[0].state)
    assert call("size")(None, None) == call("size")(given, None) == call("restart")(None) == NULL
    assert call("start")(None, size, given) == call("start")(memory, size, None) == NULL
    assert call("start")(memory, ctypes.c_size_t(size.value - 1), given) == MEMORY
    assert call("start")(ctypes.c_void_p(memory.data + 1), size, given) == MEMORY
    assert call("decide")(blank, ctypes.byref(state), out, 3) == NOT_STARTED
    assert call("decide")(memory, None, out, 3) == NULL
    assert call("decide")(memory, ctypes.byref(state), None, 3) == NULL
    assert call("decide")(memory, ctypes.byref(state), out, 2) == COUNT
    assert call("logits")(memory, out, 1) == COUNT
    state.player_count = 4
    assert call("decide")(memory, ctypes.byref(state), out, 3) == COUNT
    state.player_count, state.privates = 3, None
    assert call("decide")(memory, ctypes.byref(state), out, 3) == NULL
    assert call("refused")(memory) == b"privates" and call("refused")(None) == b""


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text(max_size=4) | st.sampled_from(sorted(RESERVED)), max_size=8))
def test_any_names_become_distinct_identifiers(names):
    found = identifiers(names * 2)
    assert len(set(found)) == 2 * len(names) and not RESERVED & set(found)
    assert all(each.isascii() and each.isidentifier() for each in found)


def test_numbered_fields_are_an_array():
    fields = limited(["a_0", "a_1", "a", "b_0", "c_1", "c_2"])
    found = [(each.name, each.count) for each in members(Group("players", "players", fields))]
    assert found == [("a", 2), ("a_", None), ("b_0", None), ("c_1", None), ("c_2", None)]


def test_a_network_that_it_cannot_write_is_refused(kit):
    policy = network(kit, Mlp)
    policy.layers[1] = torch.nn.Softplus()
    with pytest.raises(
        SparringError, match="cannot write the network mlp, since it has no softplus"
    ):
        Builder(kit, policy, "Rival")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shared_pass", "activation"), [(False, torch.nn.GELU), (True, torch.nn.Tanh)]
)
def test_an_mlp_with_an_edited_layer(kit, tmp_path, shared_pass, activation):
    policy = network(kit, Mlp, shared_pass)
    policy.layers[1] = activation()
    assert compared(kit, policy, built(kit, policy, tmp_path)).difference < 1e-4


@pytest.mark.slow
def test_a_level_keeps_its_delay_with_derived_and_mirrored_features(tmp_path):
    game = racing(mirrored=("x", "switch"), sight=60, rays=4, team_count=2, seats=4)
    level = Delayed(network(game), 3)
    library = built(game, level, tmp_path)
    assert compared(game, level, library).ties == 0
    with pytest.raises(SparringError, match="at decision 1, a logit"):
        compared(game, level.policy, library)


@rule
def look_aloud(match, seat, view):
    print(seat)


@pytest.mark.slow
def test_a_rule_that_prints_is_refused():
    game = looking(look_aloud)
    with pytest.raises(SparringError, match="take out each print"):
        Builder(game, network(game), "Rival")


@rule
def look_with_maths(match, seat, view):
    x, y = match.players[seat, X], match.players[seat, Y]
    view.token[0], view.token[1] = math.atan2(y, x) + x % f32(7), math.hypot(x, y) ** f32(0.3)
    view.token[2] = math.exp(-x / y) + math.sin(x) * math.cos(x) + math.tanh(x / y) + round(x / y)


@pytest.mark.slow
def test_rules_may_call_the_math_module(tmp_path):
    game = looking(look_with_maths)
    library = built(game, policy := network(game), tmp_path)
    assert compared(game, policy, library).difference < 1e-3


@pytest.mark.slow
def test_dogfight_at_any_size_and_in_any_state(tmp_path):
    game, rng = load_game("dogfight"), np.random.default_rng(0)
    library = built(game, policy := network(game), tmp_path)
    assert compared(game, policy, library, 300).difference < 1e-3
    for players in (2, 11, 64):
        bot = Bot(library, Match(0, players, [1], HostMap(128, 16384)))
        for scale in (1, 1e3, 1e9):
            ships = rng.uniform(-scale, scale, (players, 12)).astype(np.float32)
            ships[:, 4:] = rng.random((players, 8))
            ships[:, [9, 11]] = rng.integers(2, size=(players, 2))
            bullets = rng.uniform(-scale, scale, (9 * players, 5)).astype(np.float32)
            try:
                assert 0 <= bot.decide({"players": ships, "projectiles": bullets})["turn"] < 7
            except SparringError as error:
                assert scale > 1e3 and "cannot work with this state" in str(error)
