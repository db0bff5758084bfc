"""How players and arrows change over one decision: what the world model learns to predict."""

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.games.interface import Snapshot
from sparring.games.towerfall import forecast
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.forecast import MEAN_DECISION, PIXELS, SPEED
from sparring.games.towerfall.geometry import OWN_CELL, PAD
from sparring.games.towerfall.surroundings import DESCRIBE_PLAYERS, DESCRIBE_SHOTS, PLAYER_FEATURES
from sparring.games.transitions import Changes, Flights, Forecast, Transitions

LOOK_AHEAD = (0.0, 0.02, 0.04, 0.06, 0.08, 0.1)  # seconds along an arrow's course
ARROW_FEATURES = (
    *("vx", "vy", "dx", "dy", "dvx", "dvy", "has_target"),
    *(f"wall_in_{round(1000 * seconds)}_ms" for seconds in LOOK_AHEAD),
    *("target_ahead", "target_aside", "target_near", "launching", "archer_vx", "archer_vy"),
)
PLAYER_SCALES = (400, 300, 300, 300, 1, 5, 1, 2, 2, 4)


class TowerfallTransitions(Transitions):
    def __init__(self, tables: Tables) -> None:
        self._tables, self._backend = tables, Backend.on(tables.sizes.device)
        self.periods = tables.sizes + 2 * float(s.WRAP_MARGIN)
        self.player_scales = tables.sizes.new_tensor(PLAYER_SCALES)
        self.motion_units = tables.sizes.new_tensor((PIXELS, PIXELS, SPEED, SPEED))
        self._look_ahead_T1 = tables.sizes.new_tensor(LOOK_AHEAD)[:, None]

    def player_features(self, players_NSF: Tensor, map_ids_N: Tensor) -> Tensor:
        features_NSF = players_NSF.new_empty(*players_NSF.shape[:2], len(PLAYER_FEATURES))
        inputs = players_NSF.contiguous(), map_ids_N.contiguous(), self._tables
        DESCRIBE_PLAYERS.bind(self._backend, len(players_NSF), *inputs, features_NSF)()
        return features_NSF

    def player_changes(self, old_NSF: Tensor, new_NSF: Tensor, map_ids_N: Tensor) -> Changes:
        alive_NS, hit_NS = old_NSF[..., s.DEAD] == 0, new_NSF[..., s.DEAD] != 0
        fired_NS = (old_NSF[..., s.DRAWING] != 0) & (new_NSF[..., s.DRAWING] == 0)
        events = (
            new_NSF[..., s.DRAWING] != 0,
            fired_NS,
            hit_NS,
            new_NSF[..., s.ARROWS] + fired_NS > old_NSF[..., s.ARROWS],
            new_NSF[..., s.JUMPS] == 0,
            new_NSF[..., s.JUMPS] == float(s.MAX_JUMPS),
        )
        motion_NSF = self._motion(old_NSF, new_NSF, map_ids_N)
        return Changes(motion_NSF, torch.stack(events, -1).float(), alive_NS & ~hit_NS, alive_NS)

    def flights(self, snapshot: Snapshot, actions_NSH: Tensor) -> Flights:
        rows, slots, fields = snapshot.projectiles.shape
        shots_NSF = snapshot.players.new_zeros(rows, actions_NSH.shape[1], fields)
        inputs = snapshot.players.contiguous(), actions_NSH.int().contiguous()
        DESCRIBE_SHOTS.bind(self._backend, rows, *inputs, shots_NSF)()
        arrows_NAF = torch.cat((snapshot.projectiles, shots_NSF), dim=1)
        flying_NA = (arrows_NAF[..., s.KIND] == float(s.FLYING)) & (arrows_NAF[..., s.SPENT] == 0)
        rows_Q, slots_Q = flying_NA.nonzero(as_tuple=True)
        arrows_QF, players_QSF = arrows_NAF[rows_Q, slots_Q], snapshot.players[rows_Q]
        maps_Q, launching_Q1 = snapshot.map_ids[rows_Q].long(), (slots_Q >= slots)[:, None]

        relative_QSF = self._motion(arrows_QF[:, None], players_QSF, maps_Q)
        seats_S = torch.arange(players_QSF.shape[1], device=rows_Q.device)
        archer_QS = arrows_QF[:, s.OWNER, None] == seats_S
        immune_QS = (players_QSF[..., s.DEAD] != 0) | archer_QS
        distance_QS = relative_QSF[..., :2].norm(dim=-1).masked_fill(immune_QS, torch.inf)
        nearest_Q, seats_Q = distance_QS.min(dim=1)
        has_target_Q1 = nearest_Q.isfinite()[:, None]
        target_QF = relative_QSF.take_along_dim(seats_Q[:, None, None], 1)[:, 0] * has_target_Q1
        archer_Q2 = (players_QSF[..., s.VX : s.VY + 1] * archer_QS[..., None]).sum(dim=1)

        features = (
            arrows_QF[:, s.VX : s.VY + 1] / SPEED,
            (target_QF[:, :2] / 4).tanh(),
            target_QF[:, 2:],
            has_target_Q1,
            self._walls_ahead(arrows_QF, maps_Q),
            _approach(target_QF) * has_target_Q1,
            launching_Q1,
            archer_Q2 / SPEED * launching_Q1,
        )
        return Flights(rows_Q, slots_Q, seats_Q, arrows_QF, torch.cat(features, dim=1))

    def flight_changes(self, flights: Flights, before: Snapshot, after: Snapshot) -> Changes:
        old_QAF, new_QAF = before.projectiles[flights.rows], after.projectiles[flights.rows]
        owners_Q, slots = flights.states[:, s.OWNER], old_QAF.shape[1]
        launching_Q = flights.slots >= slots
        theirs_QA = (new_QAF[..., s.KIND] != 0) & (new_QAF[..., s.OWNER] == owners_Q[:, None])
        # A launched arrow is in a slot that was free, or about to be.
        fresh_QA = (old_QAF[..., s.KIND] == 0) | (old_QAF[..., s.SPENT] != 0)
        own_QA = flights.slots[:, None] == torch.arange(slots, device=owners_Q.device)
        found_Q, slots_Q = (theirs_QA & (own_QA | fresh_QA & launching_Q[:, None])).max(dim=1)
        new_QF = new_QAF.take_along_dim(slots_Q[:, None, None], 1)[:, 0]
        motion_QF = self._motion(flights.states, new_QF, before.map_ids[flights.rows])
        # Within one decision a spent arrow may go, and another may take its slot.
        same_Q = found_Q & (motion_QF[:, :2].abs().amax(dim=1) < 4)
        grounded_Q = same_Q & (new_QF[:, s.KIND] == float(s.GROUNDED))
        spent_Q = ~grounded_Q & (~same_Q | (new_QF[:, s.SPENT] != 0))
        # An archer that is hit may not get to shoot, and drops an arrow instead.
        valid_Q = ~launching_Q | (after.players[flights.rows, owners_Q.long(), s.DEAD] == 0)
        events_QF = torch.stack((grounded_Q, spent_Q), dim=1).float()
        return Changes(motion_QF, events_QF, valid_Q & ~spent_Q, valid_Q)

    def apply(
        self,
        snapshot: Snapshot,
        actions_NSH: Tensor,
        players: Forecast,
        flights: Flights,
        projectiles: Forecast,
        rng: torch.Generator,
    ) -> Snapshot:
        return forecast.apply(
            snapshot, actions_NSH, players, flights, projectiles, self._tables, rng
        )

    def coast(self, players_NSF: Tensor) -> Tensor:
        moved_NSF, tick = players_NSF.clone(), MEAN_DECISION / s.TICKS_PER_DECISION
        for _ in range(s.TICKS_PER_DECISION):
            moved_NSF[..., :2] += moved_NSF[..., s.VX : s.VY + 1] * tick
            moved_NSF[..., s.VY].add_(float(s.GRAVITY) * tick).clamp_(max=float(s.MAX_SPEED))
        return moved_NSF.where(players_NSF[..., s.DEAD, None] == 0, players_NSF)

    def respawned(self, old_NSF: Tensor, new_NSF: Tensor) -> Tensor:
        # One that is hit again within the same decision is dead in both, with a longer wait.
        waits_longer_NS = new_NSF[..., s.RESPAWN_IN] > old_NSF[..., s.RESPAWN_IN]
        return (old_NSF[..., s.DEAD] != 0) & ((new_NSF[..., s.DEAD] == 0) | waits_longer_NS)

    def _motion(self, old_F: Tensor, new_F: Tensor, map_ids: Tensor) -> Tensor:
        return self.difference(old_F[..., :4], new_F[..., :4], map_ids) / self.motion_units

    def _walls_ahead(self, arrows_QF: Tensor, maps_Q: Tensor) -> Tensor:
        """Whether the arrow's tip would be in a solid cell, at each time of LOOK_AHEAD."""
        velocity_Q12, near = arrows_QF[:, None, s.VX : s.VY + 1], self._tables.near
        shaft_Q12 = float(s.SHAFT) * torch.nn.functional.normalize(velocity_Q12, dim=-1)
        tips_QT2 = arrows_QF[:, None, :2] + shaft_Q12 + velocity_Q12 * self._look_ahead_T1
        cells_QT2 = (tips_QT2 / float(s.CELL)).floor().long() + PAD
        row_QT = cells_QT2[..., 1].clamp(0, near.shape[1] - 1)
        column_QT = cells_QT2[..., 0].clamp(0, near.shape[2] - 1)
        solid_QT: Tensor = near[maps_Q[:, None], row_QT, column_QT] & OWN_CELL != 0
        return solid_QT


def _approach(target_QF: Tensor) -> Tensor:
    """Q3: the target's offset along the arrow's relative course, its offset aside, and nearness."""
    dx_Q, dy_Q = target_QF[:, :2].unbind(1)
    ux_Q, uy_Q = torch.nn.functional.normalize(-target_QF[:, 2:], dim=1).unbind(1)
    ahead_Q, aside_Q = dx_Q * ux_Q + dy_Q * uy_Q, (dx_Q * uy_Q - dy_Q * ux_Q).abs()
    near_Q = 4 - target_QF[:, :2].norm(dim=1)
    return torch.stack((ahead_Q.clamp(-1, 5) / 2, aside_Q.clamp(max=2), near_Q.relu() / 2), dim=1)
