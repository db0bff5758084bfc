import random

import pytest

from sparring.live.room_limit import RoomLimit


def series(most, matches, capacity):
    """The rooms of each wave, negative if it was late. `capacity` takes the wave's number."""
    limit, waves = RoomLimit(most), []
    while matches and not limit.hopeless:
        rooms = limit.next_wave(matches)
        assert 1 <= rooms <= min(most, matches) and len(waves) < 10_000
        if rooms <= capacity(len(waves)):
            limit.on_time()
            matches -= rooms
            waves.append(rooms)
        else:
            limit.late(rooms, seconds=2)
            waves.append(-rooms)
    return waves


def test_a_machine_that_keeps_up_needs_one_wave_and_a_stall_costs_it_no_rooms():
    assert series(24, 24, lambda _: 24) == [24]
    assert series(24, 24, lambda wave: 24 * (wave > 0)) == [-24, 24]


def test_a_slow_machine_gets_the_rooms_that_it_keeps_up_with():
    assert series(24, 24, lambda _: 7) == [-24, -24, -12, 6, -9, 6, 6, 6]


@pytest.mark.parametrize("capacity", [1, 2, 7, 11, 23, 47, 63])
def test_a_long_series_settles_near_the_capacity(capacity):
    waves = series(64, 100 * capacity, lambda _: capacity)
    on_time = sum(rooms > 0 for rooms in waves)
    assert on_time <= 150 and len(waves) - on_time <= 20


def test_the_rooms_come_back_when_the_machine_is_free_again():
    assert 24 in series(24, 1000, lambda wave: 24 * (wave > 8))[:18]


def test_one_room_is_tried_for_half_a_minute_and_no_longer():
    assert series(4, 4, lambda _: 0) == [-4, -4, -2] + [-1] * 15


@pytest.mark.parametrize("seed", range(8))
def test_every_match_is_played_on_a_machine_whose_load_comes_and_goes(seed):
    rng = random.Random(seed)
    most, matches = rng.randint(1, 64), rng.randint(1, 300)
    waves = series(most, matches, lambda _: rng.choice((0, 1, 5, 64)))
    assert sum(rooms for rooms in waves if rooms > 0) == matches
