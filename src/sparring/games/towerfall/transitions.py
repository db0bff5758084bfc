"""How players and arrows change over one decision, and how predictions of that become state.

Shapes: N rows, S seats, A arrow slots, Q arrows in flight, F fields.
"""

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.games.interface import Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.geometry import OWN_CELL, PAD
from sparring.games.towerfall.surroundings import DESCRIBE_PLAYERS, DESCRIBE_SHOTS, PLAYER_FEATURES
from sparring.games.transitions import Changes, Flights, Forecast, Transitions

MOTION = ("dx", "dy", "dvx", "dvy")
PLAYER_EVENTS = ("drawing", "fired", "hit", "picked_up", "jumps_restored", "jumps_spent")
ARROW_EVENTS = ("grounded", "spent")  # spent in a player, or picked up as it landed
# Motion's units: about one decision of running, and the change of speed that starts it.
PIXELS, SPEED = 24.0, 300.0
LONGEST_STRIKE = 120.0  # pixels that an arrow and its victim can close in one decision
MEAN_DECISION = s.TICKS_PER_DECISION * float(s.SHORTEST_TICK + s.TICK_SPREAD)  # seconds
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
        """Bookkeeping: counters follow events, and timers run.

        How anything moves, and whether it meets a wall, a player or an arrow, is predicted. A new
        arrow's motion is a change from its aim.
        """
        old_NSF, maps_N = snapshot.players, snapshot.map_ids.long()
        alive_NS, sizes_N2 = old_NSF[..., s.DEAD] == 0, self._tables.sizes[maps_N]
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

        new_NSF = new_NSF.where(alive_NS[..., None], _wait(old_NSF, maps_N, self._tables, rng))
        private_NSF = snapshot.private.clone()
        private_NSF[..., : s.BOW + 1] = actions_NSH[..., : s.BOW + 1] * alive_NS[..., None]
        return Snapshot(new_NSF, arrows_NAF, private_NSF, snapshot.map_ids)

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
