"""Decides for any set of rooms at once, with one pass of each model for each size of room.

A room keeps its own state, and is copied into a row for each decision.

Shapes: M rooms, S seats, H action heads.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from sparring.agents.lineup import Seated
from sparring.core.vec_env import EXTERNAL
from sparring.games.interface import GameObservation, GameSpec
from sparring.live.bots.party import Party, RoomBot
from sparring.live.client import Controller
from sparring.live.interface import Wire
from sparring.model.networks.policy import Actor

PLAYERS_IN_A_BATCH = 96
SPARE_MAPS = 8  # that no room uses any more, and that are kept

Move = tuple[RoomBot, list[float], list[float]]  # with its player's state, and its inputs


class Batches:
    def __init__(self, wire: Wire, seed: int) -> None:
        self._wire, self._seed, self._rng = wire, seed, torch.Generator().manual_seed(seed)
        self._by_seats: dict[int, RoomBatch] = {}

    @torch.inference_mode()
    def decide(self, parties: Sequence[Party], now: float) -> dict[Party, list[Move]]:
        """The parties must have taken their seats."""
        moves: dict[Party, list[Move]] = {}
        by_size = defaultdict(list)
        for party in parties:
            by_size[len(party.ids)].append(party)
        for seats, alike in by_size.items():
            if seats not in self._by_seats:
                controller = self._wire.controller(
                    max(PLAYERS_IN_A_BATCH // seats, 1), seats, self._seed
                )
                self._by_seats[seats] = RoomBatch(controller, self._wire.game.spec)
            rooms = self._by_seats[seats]
            for start in range(0, len(alike), rooms.rows):
                batch = alike[start : start + rooms.rows]
                moves.update(zip(batch, rooms.decide(batch, now, self._rng), strict=True))
        return moves

    def keep(self, layouts: set[Hashable]) -> None:
        """A server may have any number of maps, whose tables must not pile up."""
        for seats, rooms in list(self._by_seats.items()):
            if len(rooms.map_ids.keys() - layouts) > SPARE_MAPS:
                del self._by_seats[seats]


class RoomBatch:
    """Rows for rooms of one size. An empty seat would be seen as a dead player, so has none."""

    def __init__(self, controller: Controller, spec: GameSpec) -> None:
        self._controller, self._spec, self.rows = controller, spec, len(controller.drivers)
        self.map_ids: dict[Hashable, int] = {}
        self._arrays = [tensor.numpy() for tensor in (*controller.snapshot, controller.drivers)]

    def decide(self, parties: list[Party], now: float, rng: torch.Generator) -> list[list[Move]]:
        players_MSF, projectiles_MAF, private_MSF, maps_M, drivers_MS = self._arrays
        drivers_MS[:] = EXTERNAL
        for row, party in enumerate(parties):
            if party.layout not in self.map_ids:
                self._controller.begin(row, party.layout)
                self.map_ids[party.layout] = maps_M[row]
                self._new_private_F = private_MSF[row, 0].copy()
            maps_M[row] = self.map_ids[party.layout]
            party.write(party.ids, now, players_MSF[row], projectiles_MAF[row])
            for seat, bot in party.playing.items():
                private_F = self._new_private_F if bot.private_F is None else bot.private_F
                private_MSF[row, seat], drivers_MS[row, seat] = private_F, bot.agent.driver
            party.write_private(private_MSF[row])

        count, spec = len(parties), self._spec
        actions_MSH = torch.zeros(*drivers_MS.shape, len(spec.heads), dtype=spec.action_dtype)
        if policies := dict.fromkeys(policy for party in parties for policy in party.states):
            seen_M = self._controller.observe().map(lambda part: part[:count])
            for policy in policies:
                _act(policy, parties, seen_M, rng, actions_MSH[:count])
        inputs = self._controller.decide(actions_MSH)[:count].tolist()
        players = players_MSF[:count].tolist()

        moves: list[list[Move]] = [[] for _ in parties]
        for row, party in enumerate(parties):
            for seat, bot in party.playing.items():
                bot.private_F = private_MSF[row, seat].copy()
                moves[row].append((bot, players[row][seat], inputs[row][seat]))
        return moves


def _act(
    policy: Actor,
    parties: list[Party],
    seen_M: GameObservation,
    rng: torch.Generator,
    actions_MSH: Tensor,
) -> None:
    seats_MS = torch.zeros(actions_MSH.shape[:2], dtype=torch.bool)
    marks_MS = seats_MS.numpy()
    for row, party in enumerate(parties):
        for seat, bot in party.playing.items():
            marks_MS[row, seat] = bot.agent.policy is policy
    users = [party for party in parties if policy in party.states]
    seated = Seated(policy, seats_MS)
    by_part = zip(*(party.states[policy] for party in users), strict=True)
    seated.state = tuple(torch.cat(parts, dim=1) for parts in by_part)
    seated.act(seen_M.named(), torch.zeros(len(parties), dtype=torch.bool), rng, actions_MSH)
    by_room = [part.split(1, dim=1) for part in seated.state]
    for number, party in enumerate(users):
        party.states[policy] = tuple(part[number] for part in by_room)
