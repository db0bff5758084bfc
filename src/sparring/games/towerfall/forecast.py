"""Turns predicted motion and events into the next state.

This is bookkeeping: counters follow events, and timers run. How anything moves, and whether it
meets a wall, a player or an arrow, is predicted. A new arrow's motion is a change from its aim.

Shapes: N rows, S seats, A arrow slots, Q arrows in flight, F fields.
"""

import torch
from torch import Tensor

from sparring.games.interface import Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.match import SHORTEST_TICK, TICK_SPREAD
from sparring.games.transitions import Flights, Forecast

MOTION = ("dx", "dy", "dvx", "dvy")
PLAYER_EVENTS = ("drawing", "fired", "hit", "picked_up", "jumps_restored", "jumps_spent")
ARROW_EVENTS = ("grounded", "spent")  # spent in a player, or picked up as it landed
# Motion's units: about one decision of running, and the change of speed that starts it.
PIXELS, SPEED = 24.0, 300.0
LONGEST_STRIKE = 120.0  # pixels that an arrow and its victim can close in one decision
MEAN_DECISION = s.TICKS_PER_DECISION * float(SHORTEST_TICK + TICK_SPREAD)  # seconds


def apply(
    snapshot: Snapshot,
    actions_NSH: Tensor,
    players: Forecast,
    flights: Flights,
    projectiles: Forecast,
    tables: Tables,
    rng: torch.Generator,
) -> Snapshot:
    old_NSF, maps_N = snapshot.players, snapshot.map_ids.long()
    alive_NS, sizes_N2 = old_NSF[..., s.DEAD] == 0, tables.sizes[maps_N]
    events_NSF = players.events & alive_NS[..., None]
    # An arrow's head sees a hit coming more finely than its victim's, so it has the say.
    drawing_NS, fired_NS, _, picked_NS, restored_NS, spent_NS = events_NSF.unbind(2)
    hit_NS = _struck(old_NSF, flights, projectiles)
    arrows_NAF, shots_NSF = _fly(snapshot, flights, projectiles, sizes_N2)
    fired_NS = fired_NS & (old_NSF[..., s.DRAWING] != 0)
    _place(arrows_NAF, shots_NSF * fired_NS[..., None])

    new_NSF = _moved(old_NSF, players.motion, sizes_N2[:, None])
    new_NSF[..., s.VX : s.VY + 1] *= ~hit_NS[..., None]
    new_NSF[..., s.DEAD], new_NSF[..., s.RESPAWN_IN] = hit_NS, hit_NS * float(s.RESPAWN_SECONDS)
    # A draw or a hit comes halfway through its decision, on average.
    new_NSF[..., s.RESPAWN_IN] -= hit_NS * (MEAN_DECISION / 2)
    drawn_for_NS = MEAN_DECISION * (1 + old_NSF[..., s.DRAWING]) / 2
    new_NSF[..., s.DRAWING] = drawing_NS
    new_NSF[..., s.CHARGE] = (old_NSF[..., s.CHARGE] + drawn_for_NS) * drawing_NS
    new_NSF[..., s.JUMPS] = ~restored_NS * (1.0 + spent_NS)
    gained_NS = _pick_up(arrows_NAF, new_NSF, picked_NS).float() - fired_NS.float()
    new_NSF[..., s.ARROWS] = (old_NSF[..., s.ARROWS] + gained_NS).clamp(0, float(s.QUIVER))
    _drop(arrows_NAF, new_NSF, hit_NS & (new_NSF[..., s.ARROWS] > 0))

    new_NSF = new_NSF.where(alive_NS[..., None], _wait(old_NSF, maps_N, tables, rng))
    private_NSF = snapshot.private.clone()
    private_NSF[..., : s.BOW + 1] = actions_NSH[..., : s.BOW + 1] * alive_NS[..., None]
    return Snapshot(new_NSF, arrows_NAF, private_NSF, snapshot.map_ids)


def _struck(players_NSF: Tensor, flights: Flights, projectiles: Forecast) -> Tensor:
    """NS: the players in which an arrow is spent."""
    grounded_Q, spent_Q = projectiles.events.unbind(1)
    targets_QF = players_NSF[flights.rows, flights.seats]
    near_Q = (targets_QF[:, :2] - flights.states[:, :2]).norm(dim=1) < LONGEST_STRIKE
    enemy_Q = (targets_QF[:, s.DEAD] == 0) & (flights.seats != flights.states[:, s.OWNER])
    strikes_Q = (spent_Q & ~grounded_Q & near_Q & enemy_Q).float()
    none_NS = torch.zeros_like(players_NSF[..., 0])
    return none_NS.index_put_((flights.rows, flights.seats), strikes_Q, accumulate=True) > 0


def _moved(bodies_F: Tensor, motion_F: Tensor, sizes_2: Tensor) -> Tensor:
    moved_F, margin, fastest = bodies_F.clone(), float(s.WRAP_MARGIN), float(s.MAX_SPEED)
    positions_2 = bodies_F[..., :2] + PIXELS * motion_F[..., :2]
    moved_F[..., :2] = (positions_2 + margin) % (sizes_2 + 2 * margin) - margin
    moved_F[..., 2:4] = (bodies_F[..., 2:4] + SPEED * motion_F[..., 2:]).clamp(-fastest, fastest)
    return moved_F


def _fly(
    snapshot: Snapshot, flights: Flights, projectiles: Forecast, sizes_N2: Tensor
) -> tuple[Tensor, Tensor]:
    """The arrows that were there, and each seat's new one."""
    grounded_Q, spent_Q = projectiles.events.unbind(1)
    flown_QF = _moved(flights.states, projectiles.motion, sizes_N2[flights.rows])
    flown_QF[:, s.VX : s.VY + 1] *= ~grounded_Q[:, None]
    flown_QF[:, s.KIND] = torch.where(grounded_Q, float(s.GROUNDED), float(s.FLYING))
    kept_NAF = snapshot.projectiles * (snapshot.projectiles[..., s.SPENT, None] == 0)
    all_NAF = torch.nn.functional.pad(kept_NAF, (0, 0, 0, snapshot.players.shape[1]))
    all_NAF[flights.rows, flights.slots] = flown_QF * ~spent_Q[:, None]
    return all_NAF[:, : kept_NAF.shape[1]].contiguous(), all_NAF[:, kept_NAF.shape[1] :]


def _place(arrows_NAF: Tensor, new_NSF: Tensor) -> None:
    """Seat s's new arrow, if it has one, takes the free slot number s."""
    slots_NS = (arrows_NAF[..., s.KIND] != 0).byte().argsort(dim=1, stable=True)
    slots_NSF = slots_NS[:, : new_NSF.shape[1], None].expand_as(new_NSF)
    there_NSF = arrows_NAF.gather(1, slots_NSF)
    arrows_NAF.scatter_(1, slots_NSF, new_NSF.where(there_NSF[..., s.KIND, None] == 0, there_NSF))


def _pick_up(arrows_NAF: Tensor, players_NSF: Tensor, wanted_NS: Tensor) -> Tensor:
    """Take the nearest grounded arrow away. Returns who found one."""
    distances_NSA = (arrows_NAF[:, None, :, :2] - players_NSF[:, :, None, :2]).norm(dim=3)
    grounded_N1A = arrows_NAF[:, None, :, s.KIND] == float(s.GROUNDED)
    nearest_NS, slots_NS = distances_NSA.where(grounded_N1A, torch.inf).min(dim=2)
    found_NS: Tensor = wanted_NS & nearest_NS.isfinite()
    taken_NA = torch.zeros_like(arrows_NAF[..., 0]).scatter_add_(1, slots_NS, found_NS.float())
    arrows_NAF *= taken_NA[..., None] == 0
    return found_NS


def _drop(arrows_NAF: Tensor, players_NSF: Tensor, drops_NS: Tensor) -> None:
    dropped_NSF = arrows_NAF.new_zeros(*drops_NS.shape, arrows_NAF.shape[2])
    dropped_NSF[..., :2], dropped_NSF[..., s.KIND] = players_NSF[..., :2], float(s.GROUNDED)
    dropped_NSF[..., s.OWNER] = torch.arange(drops_NS.shape[1], device=drops_NS.device)
    _place(arrows_NAF, dropped_NSF * drops_NS[..., None])


def _wait(players_NSF: Tensor, maps_N: Tensor, tables: Tables, rng: torch.Generator) -> Tensor:
    """What becomes of these players if they are dead."""
    later_NSF = players_NSF.clone()
    later_NSF[..., s.CHARGE] += MEAN_DECISION * later_NSF[..., s.DRAWING]
    waiting_NS = later_NSF[..., s.RESPAWN_IN].sub_(MEAN_DECISION).clamp_(min=0) > 0
    draws_NS = torch.rand(waiting_NS.shape, generator=rng, device=rng.device)
    points_NS = (draws_NS * tables.spawn_counts[maps_N, None]).long()
    spawns_NS2 = tables.spawns[maps_N[:, None], points_NS]
    later_NSF[..., :2] = later_NSF[..., :2].where(waiting_NS[..., None], spawns_NS2)
    later_NSF[..., s.DEAD] = waiting_NS
    return later_NSF
