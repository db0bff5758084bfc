"""How players and arrows change over one decision: what the world model learns to predict."""

import torch
from torch import Tensor

from sparring.games.interface import Changes, Flights, Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.geometry import OWN_CELL, PAD

MOTION = ("dx", "dy", "dvx", "dvy")
PLAYER_EVENTS = ("drawing", "fired", "hit", "picked_up", "jumps_restored")
ARROW_EVENTS = ("grounded", "spent")  # spent in a player, or picked up as it landed
LOOK_AHEAD = (0.0, 0.02, 0.04, 0.06, 0.08, 0.1)  # seconds along an arrow's course
ARROW_FEATURES = (
    *("vx", "vy", "dx", "dy", "dvx", "dvy", "has_target"),
    *(f"wall_in_{round(1000 * seconds)}_ms" for seconds in LOOK_AHEAD),
)
# About one decision of running, and the change of speed that starts it.
PIXELS, SPEED = 24.0, 300.0


def player_changes(old_NSF: Tensor, new_NSF: Tensor, maps_N: Tensor, tables: Tables) -> Changes:
    alive_NS, hit_NS = old_NSF[..., s.DEAD] == 0, new_NSF[..., s.DEAD] != 0
    fired_NS = (old_NSF[..., s.DRAWING] != 0) & (new_NSF[..., s.DRAWING] == 0)
    events = (
        new_NSF[..., s.DRAWING] != 0,
        fired_NS,
        hit_NS,
        new_NSF[..., s.ARROWS] + fired_NS > old_NSF[..., s.ARROWS],
        new_NSF[..., s.JUMPS] == 0,
    )
    motion_NSF = _motion(old_NSF, new_NSF, _periods(tables, maps_N)[:, None])
    return Changes(motion_NSF, torch.stack(events, -1).float(), alive_NS & ~hit_NS, alive_NS)


def flights(snapshot: Snapshot, tables: Tables) -> Flights:
    arrows_NAF = snapshot.projectiles
    flying_NA = (arrows_NAF[..., s.KIND] == float(s.FLYING)) & (arrows_NAF[..., s.SPENT] == 0)
    rows_Q, slots_Q = flying_NA.nonzero(as_tuple=True)
    arrows_QF, players_QSF = arrows_NAF[rows_Q, slots_Q], snapshot.players[rows_Q]
    maps_Q = snapshot.map_ids[rows_Q].long()

    periods_Q12 = _periods(tables, maps_Q)[:, None]
    relative_QSF = _motion(arrows_QF[:, None], players_QSF, periods_Q12)
    seats_S = torch.arange(players_QSF.shape[1], device=rows_Q.device)
    immune_QS = (players_QSF[..., s.DEAD] != 0) | (arrows_QF[:, s.OWNER, None] == seats_S)
    distance_QS = relative_QSF[..., :2].norm(dim=-1).masked_fill(immune_QS, torch.inf)
    nearest_Q, seats_Q = distance_QS.min(dim=1)
    has_target_Q1 = nearest_Q.isfinite()[:, None]
    target_QF = relative_QSF.take_along_dim(seats_Q[:, None, None], 1)[:, 0] * has_target_Q1

    features = (
        arrows_QF[:, s.VX : s.VY + 1] / SPEED,
        (target_QF[:, :2] / 4).tanh(),
        target_QF[:, 2:],
        has_target_Q1,
        _walls_ahead(arrows_QF, maps_Q, tables),
    )
    return Flights(rows_Q, slots_Q, seats_Q, torch.cat(features, dim=1))


def flight_changes(found: Flights, before: Snapshot, after_NAF: Tensor, tables: Tables) -> Changes:
    old_QF = before.projectiles[found.rows, found.slots]
    new_QF = after_NAF[found.rows, found.slots]
    motion_QF = _motion(old_QF, new_QF, _periods(tables, before.map_ids[found.rows]))
    # Within one decision a spent arrow may go, and another may take its slot.
    same_Q = (new_QF[:, s.KIND] != 0) & (new_QF[:, s.OWNER] == old_QF[:, s.OWNER])
    same_Q &= motion_QF[:, :2].abs().amax(dim=1) < 3
    grounded_Q = same_Q & (new_QF[:, s.KIND] == float(s.GROUNDED))
    spent_Q = ~grounded_Q & (~same_Q | (new_QF[:, s.SPENT] != 0))
    events_QF = torch.stack((grounded_Q, spent_Q), dim=1).float()
    return Changes(motion_QF, events_QF, ~spent_Q, torch.ones_like(spent_Q))


def _periods(tables: Tables, maps_N: Tensor) -> Tensor:
    periods_N2: Tensor = tables.sizes[maps_N.long()] + 2 * float(s.WRAP_MARGIN)
    return periods_N2


def _motion(old: Tensor, new: Tensor, periods: Tensor) -> Tensor:
    moved = new[..., :2] - old[..., :2]
    moved = moved - periods * (moved / periods).round()
    return torch.cat((moved / PIXELS, (new[..., 2:4] - old[..., 2:4]) / SPEED), dim=-1)


def _walls_ahead(arrows_QF: Tensor, maps_Q: Tensor, tables: Tables) -> Tensor:
    """Whether the arrow's tip would be in a solid cell, at each time of LOOK_AHEAD."""
    velocity_Q12 = arrows_QF[:, None, s.VX : s.VY + 1]
    shaft_Q12 = float(s.SHAFT) * torch.nn.functional.normalize(velocity_Q12, dim=-1)
    seconds_T1 = arrows_QF.new_tensor(LOOK_AHEAD)[:, None]
    tips_QT2 = arrows_QF[:, None, :2] + shaft_Q12 + velocity_Q12 * seconds_T1
    cells_QT2 = (tips_QT2 / float(s.CELL)).floor().long() + PAD
    _, rows, columns = tables.near.shape
    row_QT = cells_QT2[..., 1].clamp(0, rows - 1)
    column_QT = cells_QT2[..., 0].clamp(0, columns - 1)
    solid_QT: Tensor = tables.near[maps_Q[:, None], row_QT, column_QT] & OWN_CELL != 0
    return solid_QT
