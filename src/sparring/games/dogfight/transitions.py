"""How ships and bullets change over one decision, and how predictions of that become state.

Motion is what a body does beyond coasting, along its course and to the right of it. So it is the
same in every direction. Vectors are complex numbers here.

Shapes: N rows, S seats, A bullet slots, Q bullets in flight, F fields or features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.games.dogfight import state as s
from sparring.games.interface import Snapshot
from sparring.games.transitions import Changes, Flights, Forecast, Transitions

MOTION = ("ahead", "right", "ahead_speed", "right_speed")
SHIP_MOTION = (*MOTION, "power", "slip")
SHIP_EVENTS, BULLET_EVENTS = ("fired", "hurt"), ("hit",)
SHIP_FEATURES = (
    *("speed", "speed_squared", "slow", "power", "low_power", "full_power", "alive"),
    *(f"reload_{ticks}" for ticks in range(s.TICKS_PER_DECISION)),
)
BULLET_FEATURES = ("target_ahead", "target_aside", "target_near", "reach", "launching")

# Motion's units: what a sharp turn does in a decision, about.
PIXELS, SPEED, POWER, SLIP = 1.0, 20.0, 2.0, 0.25
FAST, TOP_SPEED = 150.0, 1000.0  # pixels a second; a ship's drag keeps it far below the second
TICKS, DT = s.TICKS_PER_DECISION, float(s.DT)
SHIP_SCALES = (300, 300, 150, 150, 1, 1, 10, 50, 50, 1, 6, 1)


class DogfightTransitions(Transitions):
    def __init__(self, sizes: Tensor) -> None:
        self.periods, self.seconds = sizes, s.DECISION_SECONDS
        self.player_scales = sizes.new_tensor(SHIP_SCALES)
        self.motion_units = sizes.new_tensor((PIXELS, PIXELS, SPEED, SPEED))
        self._aims = torch.complex(sizes.new_tensor(s.OFFSET_COS), sizes.new_tensor(s.OFFSET_SIN))

    def player_features(self, players_NSF: Tensor, map_ids_N: Tensor) -> Tensor:
        speed_NS, power_NS = _vector(players_NSF, s.VX).abs() / FAST, players_NSF[..., s.POWER]
        features = (
            *(speed_NS, speed_NS.square(), (1 - 20 * speed_NS).relu()),
            *(power_NS / 100, (2 - power_NS / 3).relu(), (power_NS - 99).relu()),
            players_NSF[..., s.HEALTH] > 0,
            *(players_NSF[..., s.RELOAD] == ticks for ticks in range(TICKS)),
        )
        return torch.stack(features, dim=-1)

    def player_changes(self, old_NSF: Tensor, new_NSF: Tensor, map_ids_N: Tensor) -> Changes:
        fired_NS = new_NSF[..., s.RELOAD] > float(s.RELOAD_TICKS) - TICKS
        fired_NS &= old_NSF[..., s.RELOAD] < TICKS
        gain_NS = new_NSF[..., s.POWER] - old_NSF[..., s.POWER] + fired_NS * float(s.SHOT_COST)
        own_NSF = torch.stack((gain_NS / POWER, new_NSF[..., s.TURN_RATE] * DT / SLIP), dim=-1)
        hurt_NS, all_NS = new_NSF[..., s.HEALTH] < old_NSF[..., s.HEALTH], torch.ones_like(fired_NS)
        motion_NSF = torch.cat((self._motion(old_NSF, new_NSF, map_ids_N), own_NSF), dim=-1)
        return Changes(motion_NSF, torch.stack((fired_NS, hurt_NS), -1).float(), all_NS, all_NS)

    def flights(self, snapshot: Snapshot, actions_NSH: Tensor) -> Flights:
        slots = snapshot.projectiles.shape[1]
        shots_NSF = self._shots(snapshot.players, actions_NSH)
        bullets_NAF = torch.cat((snapshot.projectiles, shots_NSF), dim=1)
        rows_Q, slots_Q = bullets_NAF[..., s.TICKS_LEFT].nonzero(as_tuple=True)
        bullets_QF, ships_QSF = bullets_NAF[rows_Q, slots_Q], snapshot.players[rows_Q, :, : s.POWER]
        launching_Q, owners_Q = slots_Q >= slots, _owners(slots_Q, slots)

        # Each ship as the bullet sees it, along their relative course.
        maps_Q = snapshot.map_ids[rows_Q]
        relative_QSF = self.difference(bullets_QF[:, None, :4], ships_QSF[..., :4], maps_Q)
        closing_QS = -_vector(relative_QSF, s.VX)
        offset_QS = _vector(relative_QSF, s.X) * closing_QS.sgn().conj()
        reach_QS = closing_QS.abs() * s.DECISION_SECONDS
        miss_QS = (offset_QS - offset_QS.real.clamp(min=0).minimum(reach_QS)).abs()
        owner_QS = owners_Q[:, None] == torch.arange(ships_QSF.shape[1], device=rows_Q.device)
        miss_QS = miss_QS.masked_fill(owner_QS | (ships_QSF[..., s.HEALTH] <= 0), torch.inf)
        miss_Q1, seats_Q1 = miss_QS.min(dim=1, keepdim=True)
        offset_Q1 = offset_QS.gather(1, seats_Q1) / float(s.HIT_RADIUS)
        features = (
            offset_Q1.real.clamp(-1, 6) / 2,
            offset_Q1.imag.abs().clamp(max=2),
            (2 - miss_Q1 / float(s.HIT_RADIUS)).relu(),
            reach_QS.gather(1, seats_Q1) / (2 * float(s.HIT_RADIUS)),
            launching_Q[:, None],
        )
        return Flights(rows_Q, slots_Q, seats_Q1[:, 0], bullets_QF, torch.cat(features, dim=1))

    def flight_changes(self, flights: Flights, before: Snapshot, after: Snapshot) -> Changes:
        # A bullet is known by its owner and its age: its slot may change hands in one decision.
        slots, due_Q = before.projectiles.shape[1], flights.states[:, s.TICKS_LEFT] - TICKS
        launching_Q, owners_Q = flights.slots >= slots, _owners(flights.slots, slots)
        owned_NSAF = after.projectiles.unflatten(1, (-1, s.BULLETS_PER_SHIP))
        theirs_QAF = owned_NSAF[flights.rows, owners_Q]
        found_Q, places_Q = (theirs_QAF[..., s.TICKS_LEFT] == due_Q[:, None]).max(dim=1)
        new_QF = theirs_QAF.take_along_dim(places_Q[:, None, None], 1)[:, 0]
        motion_QF = self._motion(flights.states, new_QF, before.map_ids[flights.rows])
        # A launch that is not found may never have been made, for want of power.
        known_Q = (due_Q > 0) & (found_Q | ~launching_Q)
        return Changes(motion_QF, (~found_Q)[:, None].float(), known_Q & found_Q, known_Q)

    def apply(
        self,
        snapshot: Snapshot,
        actions_NSH: Tensor,
        players: Forecast,
        flights: Flights,
        projectiles: Forecast,
        rng: torch.Generator,
    ) -> Snapshot:
        """Bookkeeping: timers run, a shot costs power, and a bullet that hits takes health."""
        old_NSF, periods_N2 = snapshot.players, self.periods[snapshot.map_ids.long()]
        slots = snapshot.projectiles.shape[1]
        fired_NS = players.events[..., 0] & self._may_fire(old_NSF, actions_NSH)
        new_NSF = self._advanced(old_NSF, players.motion, periods_N2[:, None])
        new_NSF[..., s.VX : s.VY + 1].clamp_(-TOP_SPEED, TOP_SPEED)
        slip_NS = (SLIP * players.motion[..., 5]).clamp(-1, 1)
        heading_NS = _course(new_NSF) * torch.polar(torch.ones_like(slip_NS), slip_NS)
        new_NSF[..., s.HX : s.HY + 1] = torch.view_as_real(heading_NS)
        new_NSF[..., s.TURN_RATE] = slip_NS / DT
        gain_NS = POWER * players.motion[..., 4] - fired_NS * float(s.SHOT_COST)
        new_NSF[..., s.POWER] = (old_NSF[..., s.POWER] + gain_NS).clamp(0, float(s.FULL))
        reload_NS = old_NSF[..., s.RELOAD] + fired_NS * (float(s.RELOAD_TICKS) + 1) - TICKS
        new_NSF[..., s.RELOAD] = reload_NS.clamp(min=0)
        new_NSF[..., s.FIRED] = reload_NS == float(s.RELOAD_TICKS)

        flown_QF = self._advanced(flights.states, projectiles.motion, periods_N2[flights.rows])
        flown_QF[:, s.TICKS_LEFT] -= TICKS
        made_NA = torch.cat((snapshot.projectiles[..., s.TICKS_LEFT] > 0, fired_NS), dim=1)
        flies_Q = made_NA[flights.rows, flights.slots] & (flown_QF[:, s.TICKS_LEFT] > 0)
        near_Q = flights.features[:, BULLET_FEATURES.index("target_near")] > 0
        hit_Q = flies_Q & projectiles.events[:, 0] & near_Q
        hits_NS = torch.zeros_like(slip_NS).index_put_(
            (flights.rows, flights.seats), hit_Q.float(), accumulate=True
        )
        new_NSF[..., s.HEALTH] = (old_NSF[..., s.HEALTH] - float(s.DAMAGE) * hits_NS).relu()
        all_NAF = flown_QF.new_zeros(*made_NA.shape, flown_QF.shape[1])
        all_NAF[flights.rows, flights.slots] = flown_QF * (flies_Q & ~hit_Q)[:, None]
        bullets_NAF = _loaded(all_NAF[:, :slots], all_NAF[:, slots:])
        return Snapshot(new_NSF, bullets_NAF, snapshot.private, snapshot.map_ids)

    def respawned(self, old_NSF: Tensor, new_NSF: Tensor) -> Tensor:
        return torch.zeros_like(old_NSF[..., 0], dtype=torch.bool)

    def moved(self, bodies_F: Tensor, motion_F: Tensor) -> Tensor:
        return super().moved(bodies_F, _turned(motion_F, _course(bodies_F)))

    def _advanced(self, bodies_F: Tensor, motion_F: Tensor, periods_2: Tensor) -> Tensor:
        advanced_F = self.moved(self.coast(bodies_F), motion_F)
        advanced_F[..., :2] %= periods_2
        return advanced_F

    def _motion(self, old_F: Tensor, new_F: Tensor, map_ids: Tensor) -> Tensor:
        beyond_F = self.difference(self.coast(old_F[..., :4]), new_F[..., :4], map_ids)
        return _turned(beyond_F / self.motion_units, _course(old_F).conj())

    def _may_fire(self, ships_NSF: Tensor, actions_NSH: Tensor) -> Tensor:
        ready_NS = (ships_NSF[..., s.HEALTH] > 0) & (ships_NSF[..., s.RELOAD] < TICKS)
        return ready_NS & (actions_NSH[..., s.FIRE] == 1)

    def _shots(self, ships_NSF: Tensor, actions_NSH: Tensor) -> Tensor:
        """The bullet that each action aims, put back to where it would have begun the decision."""
        velocity_NS, wait_NS = _vector(ships_NSF, s.VX), ships_NSF[..., s.RELOAD]
        heading_NS = _course(ships_NSF) * self._aims[actions_NSH[..., s.STEER].long()]
        shot_NS = velocity_NS + float(s.BULLET_SPEED) * heading_NS
        place_NS = _vector(ships_NSF, s.X) + (velocity_NS * (wait_NS + 1) - shot_NS * wait_NS) * DT
        left_NS1 = (float(s.BULLET_TICKS) + 1 + wait_NS)[..., None]
        parts = torch.view_as_real(place_NS), torch.view_as_real(shot_NS), left_NS1
        return torch.cat(parts, dim=-1) * self._may_fire(ships_NSF, actions_NSH)[..., None]


def _owners(slots_Q: Tensor, slots: int) -> Tensor:
    return torch.where(slots_Q >= slots, slots_Q - slots, slots_Q // s.BULLETS_PER_SHIP)


def _vector(bodies_F: Tensor, column: int) -> Tensor:
    return torch.complex(bodies_F[..., column], bodies_F[..., column + 1])


def _course(bodies_F: Tensor) -> Tensor:
    velocity = _vector(bodies_F, s.VX)
    return velocity.sgn() + (velocity == 0)


def _turned(motion_F: Tensor, by: Tensor) -> Tensor:
    """The first four columns, as two vectors, each times `by`."""
    vectors = torch.stack((_vector(motion_F, 0), _vector(motion_F, 2)), dim=-1) * by[..., None]
    return torch.view_as_real(vectors).flatten(-2)


def _loaded(bullets_NAF: Tensor, shots_NSF: Tensor) -> Tensor:
    """Each seat's new bullet, if it has one, takes the first of that seat's free slots."""
    owned_NSAF = bullets_NAF.unflatten(1, (-1, s.BULLETS_PER_SHIP))
    free_NSA = F.one_hot(owned_NSAF[..., s.TICKS_LEFT].argmin(dim=2), s.BULLETS_PER_SHIP).bool()
    taken_NSA1 = (free_NSA & (shots_NSF[..., s.TICKS_LEFT, None] > 0))[..., None]
    return shots_NSF[:, :, None].where(taken_NSA1, owned_NSAF).flatten(1, 2)
