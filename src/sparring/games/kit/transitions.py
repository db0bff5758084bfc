"""Transitions for any game, from the usual sizes of its fields alone.

Motion is what a field does beyond coasting. A player's flags are its events, and a projectile's
one event is to vanish. No launch is foreseen.

Shapes: N rows, S seats, A projectile slots, Q projectiles in flight, F fields or features.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from sparring.games.interface import Snapshot
from sparring.games.transitions import Changes, Flights, Forecast, Transitions

NEAREST = ("nearest_dx", "nearest_dy", "nearest_dvx", "nearest_dvy")  # a projectile's player
UNIT = 0.25  # of a field's usual size: a motion of 1
JUMP = 16  # units of motion: a body that moves further was put there
MAX_FEATURE = 10  # so that a model that feeds on its own predictions cannot overflow


class KitTransitions(Transitions):
    def __init__(
        self,
        sizes: Tensor,
        seconds: float,
        player_fields: Mapping[str, float],
        flags: tuple[str, ...],
        projectile_fields: Mapping[str, float],
    ) -> None:
        self.periods, self.seconds, names = sizes, seconds, list(player_fields)
        self.player_scales = sizes.new_tensor(list(player_fields.values()))
        self._projectile_scales = sizes.new_tensor(list(projectile_fields.values()))
        # Tensors, since a list as an index is copied to the device, which no CUDA graph can hold.
        self._moving, self._flags = (
            sizes.new_tensor([names.index(name) for name in chosen], dtype=torch.int64)
            for chosen in ([name for name in names if name not in flags], flags)
        )
        self._player_units = self._units(self.player_scales)[self._moving]
        self._projectile_units = self._units(self._projectile_scales)
        self.motion_units = self._player_units[:4]

    def player_features(self, players_NSF: Tensor, map_ids_N: Tensor) -> Tensor:
        return (players_NSF / self.player_scales).clamp(-MAX_FEATURE, MAX_FEATURE)

    def player_changes(self, old_NSF: Tensor, new_NSF: Tensor, map_ids_N: Tensor) -> Changes:
        beyond_NSF = self.difference(self.coast(old_NSF), new_NSF, map_ids_N)
        motion_NSF = beyond_NSF[..., self._moving] / self._player_units
        events_NSF, smooth_NS = (new_NSF[..., self._flags] != 0).float(), ~_jumped(motion_NSF)
        return Changes(motion_NSF, events_NSF, smooth_NS, torch.ones_like(smooth_NS))

    def flights(self, snapshot: Snapshot, actions_NSH: Tensor) -> Flights:
        rows_Q, slots_Q = snapshot.projectiles.any(dim=2).nonzero(as_tuple=True)
        states_QF = snapshot.projectiles[rows_Q, slots_Q]
        if not len(self._projectile_scales):
            return Flights(rows_Q, slots_Q, rows_Q, states_QF, states_QF)
        players_QSF, maps_Q = snapshot.players[rows_Q, :, :4], snapshot.map_ids[rows_Q]
        relative_QSF = self.difference(states_QF[:, None, :4], players_QSF, maps_Q)
        seats_Q = relative_QSF[..., :2].norm(dim=2).argmin(dim=1)
        nearest_QF = relative_QSF.take_along_dim(seats_Q[:, None, None], 1)[:, 0]
        features = (
            (states_QF / self._projectile_scales).clamp(-MAX_FEATURE, MAX_FEATURE),
            (nearest_QF / (2 / UNIT * self._projectile_units[:4])).tanh(),
        )
        return Flights(rows_Q, slots_Q, seats_Q, states_QF, torch.cat(features, dim=1))

    def flight_changes(self, flights: Flights, before: Snapshot, after: Snapshot) -> Changes:
        new_QF = after.projectiles[flights.rows, flights.slots]
        all_Q = torch.ones_like(flights.rows, dtype=torch.bool)
        if not len(self._projectile_scales):
            return Changes(new_QF, new_QF, all_Q, all_Q)
        maps_Q = before.map_ids[flights.rows]
        beyond_QF = self.difference(self.coast(flights.states), new_QF, maps_Q)
        motion_QF = beyond_QF / self._projectile_units
        gone_Q = ~new_QF.any(dim=1) | _jumped(motion_QF)  # another may have taken its slot
        return Changes(motion_QF, gone_Q[:, None].float(), ~gone_Q, all_Q)

    def apply(
        self,
        snapshot: Snapshot,
        actions_NSH: Tensor,
        players: Forecast,
        flights: Flights,
        projectiles: Forecast,
        rng: torch.Generator,
    ) -> Snapshot:
        new_NSF, periods_N2 = self.coast(snapshot.players), self.periods[snapshot.map_ids.long()]
        new_NSF[..., self._moving] += players.motion * self._player_units
        new_NSF[..., self._flags] = players.events.float()
        new_NSF[..., :2] %= periods_N2[:, None]
        new_NAF = torch.zeros_like(snapshot.projectiles)
        if len(flights.rows):
            flown_QF = self.coast(flights.states) + projectiles.motion * self._projectile_units
            flown_QF[:, :2] %= periods_N2[flights.rows]
            new_NAF[flights.rows, flights.slots] = flown_QF * ~projectiles.events
        return Snapshot(new_NSF, new_NAF, snapshot.private, snapshot.map_ids)

    def respawned(self, old_NSF: Tensor, new_NSF: Tensor) -> Tensor:
        """On whichever of the maps they may be."""
        beyond_NS12 = (new_NSF - self.coast(old_NSF))[..., None, :2]
        beyond_NSW2 = beyond_NS12 - self.periods * (beyond_NS12 / self.periods).round()
        return _jumped(beyond_NSW2 / self.motion_units[:2]).all(dim=-1)

    def _units(self, scales_F: Tensor) -> Tensor:
        return UNIT * torch.cat((scales_F[2:4] * self.seconds, scales_F[2:]))


def _jumped(motion_F: Tensor) -> Tensor:
    return motion_F[..., :2].abs().amax(dim=-1) > JUMP
