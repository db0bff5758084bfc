"""A bot that Sparring trained. It needs the official Bot API: see requirements.txt."""

import itertools
import math
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from robocode_tank_royale.bot_api import Bot, BotInfo, events

from sparring.games.tankroyale.bot import controls, layout, senses, terms, tracking


class Tank(Bot):  # type: ignore[misc]
    def __init__(self, network: Any) -> None:
        super().__init__(BotInfo.from_file(str(Path(__file__).with_suffix(".json"))))
        self._network, self._round, self._turns, self._skipped = network, 0, 0, 0
        self._memory: list[float] = []
        self._seats: dict[int, int] = {}

    def on_game_started(self, event: events.GameStartedEvent) -> None:
        self._round = self._turns = self._skipped = 0

    def on_skipped_turn(self, event: events.SkippedTurnEvent) -> None:
        self._skipped += 1

    def on_game_ended(self, event: events.GameEndedEvent) -> None:
        print(f"skipped {self._skipped} of {self._turns} turns", flush=True)

    def on_tick(self, tick: events.TickEvent) -> None:
        own, self._turns = tick.bot_state, self._turns + 1
        assert own is not None
        if tick.round_number != self._round:
            self._round = tick.round_number
            self._begin(own.enemy_count)
        angles = own.direction, own.gun_direction, own.radar_direction, own.radar_sweep
        rates = own.turn_rate, own.gun_turn_rate, own.radar_turn_rate
        state = own.energy, own.x, own.y, *angles, own.speed, *rates, own.gun_heat, own.enemy_count
        tracking.note_state(self._memory, tick.turn_number, state)
        for row in sorted(filter(None, map(self._row, tick.events))):
            tracking.note_event(self._memory, row)
        if controls.decides(tick.turn_number):
            self._decide()
        intent = [0.0] * len(terms.INTENT)
        controls.write_intent(self._memory, intent)
        self.target_speed, self.turn_rate, self.gun_turn_rate, self.radar_turn_rate = intent[:4]
        self.set_fire(intent[terms.TO_FIRE])
        self.set_fire_assist(False)
        self.set_rescan()

    def _begin(self, enemies: int) -> None:
        friends = [self.my_id, *self.teammate_ids]
        seats = len(friends) + enemies
        self._seats = defaultdict(lambda: min(len(self._seats), seats - 1))
        self._seats.update(zip(friends, itertools.count()))
        self._memory = [0.0] * layout.memory_size(seats)
        tracking.begin(self._memory, self.arena_width, self.arena_height, self.gun_cooling_rate, 0)
        for seat in range(1, len(friends)):
            tracking.befriend(self._memory, seat)
        self._network.forget()

    def _decide(self) -> None:
        features = [0.0] * len(senses.FEATURES)
        senses.sense(self._memory, features)
        logits, choices = iter(self._network.logits({"token": [1.0], "private": features})), []
        for size in controls.HEAD_SIZES:
            own = list(itertools.islice(logits, size))
            most = max(own)
            choices += random.choices(range(size), [math.exp(each - most) for each in own])
        controls.give_orders(self._memory, choices)

    def _row(self, event: Any) -> list[float]:
        """In the columns of terms.py, or empty for an event that tells the bot nothing."""

        def bullet(it: Any) -> list[float]:
            return [it.x, it.y, it.direction, it.power, it.bullet_id]

        seats = self._seats
        if isinstance(event, events.ScannedBotEvent):
            seen = event.x, event.y, event.direction, event.speed
            return [terms.SCANNED, 0, seats[event.scanned_bot_id], event.energy, 0, *seen]
        if isinstance(event, events.BulletFiredEvent):
            return [terms.FIRED, 0, 0, 0, 0, *bullet(event.bullet)]
        if isinstance(event, events.HitWallEvent):
            return [terms.HIT_WALL, 0, 0]
        if isinstance(event, events.HitBotEvent):
            return [terms.COLLIDED, 0, seats[event.victim_id]]
        if isinstance(event, events.BulletHitBulletEvent):
            both = *bullet(event.bullet), *bullet(event.hit_bullet)
            return [terms.BULLETS_MET, 0, seats[event.hit_bullet.owner_id], 0, 0, *both]
        if isinstance(event, events.BulletHitBotEvent | events.HitByBulletEvent):
            victim = seats[event.victim_id] if isinstance(event, events.BulletHitBotEvent) else 0
            who = seats[event.bullet.owner_id], victim
            return [terms.HIT, *who, event.energy, event.damage, *bullet(event.bullet)]
        return []


if __name__ == "__main__":
    import network  # type: ignore[import-not-found]

    Tank(network).start()
