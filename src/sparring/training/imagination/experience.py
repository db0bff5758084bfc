"""The real steps so far, as one table in which each copy's follow one another.

Shapes: R rows, M copies, T decisions, S seats, W windows.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.core.spaces import Observation
from sparring.model.predictor.network import Decisions, Prediction
from sparring.training.ppo.rollout import Rollout

SEEN = "seen."  # before the name of a part
MOST_BYTES = 1 << 30  # beyond which the oldest steps are no longer learnt from
OLDEST_WEIGHT = 0.25  # how often the oldest step is drawn, where the newest is drawn 1.25 times

# Each is (M, T, ...): the parts, `actions`, `rewards`, `terminated`, `truncated`, `first`, `ours`
# (the seats that the bot played) and `scored` (whether the rewards and endings are the game's).
Segment = dict[str, Tensor]


def segment_of(rollout: Rollout) -> Segment:
    """A copy, on the CPU."""
    names = "actions", "rewards", "terminated", "truncated", "first"
    found = {SEEN + name: part for name, part in rollout.observation.items()}
    found |= {name: getattr(rollout, name) for name in names}
    found["ours"] = rollout.learns[:, None].expand_as(rollout.present)
    found["scored"] = ~rollout.extras.get("cut", torch.zeros_like(rollout.first))
    return {
        name: each.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, each in found.items()
    }


def steps_in(segment: Segment) -> int:
    return int(segment["ours"].sum())


class Experience:
    """Segments follow one another, copy by copy, until `cut` is called."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.rows = device, 0  # that have ever come
        self._stretches: list[list[Segment]] = [[]]

    def add(self, segment: Segment) -> None:
        copies, decisions = segment["first"].shape
        arrived_MT = self.rows + torch.arange(1, decisions + 1).expand(copies, -1) * copies
        self._stretches[-1].append(segment | {"arrived": arrived_MT})
        self.rows += copies * decisions

    def cut(self) -> None:
        self._stretches.append([])

    def table(self) -> "Table":
        for stretch in filter(None, self._stretches):
            stretch[:] = [{n: torch.cat([each[n] for each in stretch], dim=1) for n in stretch[0]}]
        self._forget()
        blocks = [dict(stretch[0]) for stretch in self._stretches if stretch]
        for block in blocks:  # nothing is remembered from one copy's steps into the next one's
            block["begins"], block["first"] = block["first"], block["first"].clone()
            block["first"][:, 0] = True
        rows = {n: torch.cat([block[n].flatten(0, 1) for block in blocks]) for n in blocks[0]}
        return Table({name: each.to(self._device) for name, each in rows.items()})

    def _forget(self) -> None:
        blocks = [stretch[0] for stretch in self._stretches if stretch]
        excess = sum(each.nbytes for block in blocks for each in block.values()) - MOST_BYTES
        for block in blocks if excess > 0 else ():
            each = sum(part[:, :1].nbytes for part in block.values())
            dropped = min(max(-(-excess // each), 0), block["first"].shape[1] - 1)
            block.update({name: part[:, dropped:] for name, part in block.items()})
            excess -= dropped * each


class Table:
    """Its rows go round: the first follows the last, and is a `first`."""

    def __init__(self, rows: dict[str, Tensor]) -> None:
        self._rows, self.first_R = rows, (first_R := rows["first"])
        self.seen = Observation((n[len(SEEN) :], p) for n, p in rows.items() if n.startswith(SEEN))
        self.seat_numbers = sum(part[0, 0].numel() for part in self.seen.values())  # observed
        ended_RS = rows["terminated"] | rows["truncated"]
        self.present_RS = first_R[:, None] | ~ended_RS.roll(1, 0)
        self.scored_RS = self.present_RS & rows["scored"][:, None]
        self.observed_RS = self.present_RS & ~ended_RS & ~first_R.roll(-1)[:, None]
        self.playing_R = (self.present_RS & rows["ours"]).any(dim=1)
        self.beginnings = (rows["begins"] & self.playing_R).nonzero()[:, 0]
        self.arrived_R, self.ours_RS, self.rewards_RS = (
            rows[name] for name in ("arrived", "ours", "rewards")
        )
        self._weights_R = OLDEST_WEIGHT + self.arrived_R / self.arrived_R.max()

    def __len__(self) -> int:
        return len(self.arrived_R)

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        """Rows, the newer the likelier, and evenly spread."""
        bounds_R = self._weights_R.double().cumsum(dim=0)
        evenly = torch.rand(count, generator=rng, device=rng.device, dtype=torch.float64)
        evenly += torch.arange(count, device=rng.device)
        return torch.searchsorted(bounds_R, evenly * (bounds_R[-1] / count)) % len(self)

    def windows(self, starts_W: Tensor, length: int) -> Tensor:
        """WT: rows."""
        return (starts_W[:, None] + torch.arange(length, device=starts_W.device)) % len(self)

    def decisions(self, rows: Tensor) -> Decisions:
        take, rest = _taking(rows), (self.ours_RS, self.present_RS, self.first_R)
        return Decisions(self.seen.map(take), *map(take, (self._rows["actions"], *rest)))

    def happened(self, rows: Tensor) -> Prediction:
        then, take = self.seen.map(_taking((rows + 1) % len(self))), _taking(rows)
        return Prediction(then, take(self.rewards_RS), take(self._rows["terminated"]))

    def pairs(self, most: int) -> tuple[Observation, Observation]:
        """Observations of one seat that followed one another, from at most so many rows."""
        rows_N, seats_N = self.observed_RS.nonzero().unbind(1)
        some = slice(None, None, max(1, -(-len(rows_N) // most)))
        now, then = (
            Observation((n, part[at[some], seats_N[some]]) for n, part in self.seen.items())
            for at in (rows_N, (rows_N + 1) % len(self))
        )
        return now, then


def _taking(rows: Tensor) -> Callable[[Tensor], Tensor]:
    flat = rows.flatten()
    return lambda each: each.index_select(0, flat).unflatten(0, rows.shape)
