"""Copies of a PettingZoo parallel environment. Each possible agent has a seat.

Shapes: M copies, S seats.
"""

import importlib
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from sparring.core.names import JOINED, LEGAL, MASKS, ROLE
from sparring.sources.codec import Parts
from sparring.sources.copies import Arrays, Assignment, EnvCopies


def parallel_env(module: str, /, **options: Any) -> Any:
    return importlib.import_module(module).parallel_env(**options)


class _Sight(NamedTuple):
    m: int
    seen: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    present: Container[Any]


class ZooCopies(EnvCopies):
    def __init__(self, make: Callable[[], Any], assignment: Assignment, arrays: Arrays) -> None:
        super().__init__(make, assignment, arrays)
        self._agents = list(self._envs[0].possible_agents)
        self._roles_S = list((self.spaces.agents or {}).values())

    def begin(self) -> None:
        self.stagger()
        self._show(self.arrays.seen, [self._restart(m, seed) for m, seed in enumerate(self.seeds)])

    def advance(self) -> None:
        arrays, sights, late_M = self.arrays, [], self.out_of_time()
        absent_MS = ~arrays.seen[MASKS].any(axis=2)
        actions = {
            agent: self.codecs[role].decode(arrays.actions[:, seat])
            for seat, (agent, role) in enumerate(zip(self._agents, self._roles_S, strict=True))
        }
        for m, env in enumerate(self._envs):
            acting = {agent: actions[agent][m] for agent in env.agents}
            seen, rewards, terminated, truncated, infos = env.step(acting)
            present, over = set(env.agents), True
            for seat, agent in enumerate(self._agents):
                arrays.rewards[m, seat] = rewards.get(agent, 0)
                # A seat that is not among the agents has left, whatever else is said of it.
                left = agent not in present and not (agent in acting and truncated.get(agent))
                ended = arrays.terminated[m, seat] = left or terminated.get(agent, False)
                stopped = not ended and (truncated.get(agent, False) or late_M[m])
                arrays.truncated[m, seat], over = stopped, over and (ended or stopped)
            if arrays.truncated[m].any():
                self._show(arrays.last, [_Sight(m, seen, infos, seen)])
            arrays.restarted[m] = over
            sights.append(self._restart(m, None) if over else _Sight(m, seen, infos, present))
        self._show(arrays.seen, sights)
        arrays.seen[JOINED][..., 0] = absent_MS & arrays.seen[MASKS].any(axis=2)

    def _restart(self, m: int, seed: int | None) -> _Sight:
        seen, infos = self._envs[m].reset(seed=seed)
        return _Sight(m, seen, infos, self._envs[m].agents)

    def _show(self, out: Parts, sights: Sequence[_Sight]) -> None:
        """A seat that is not there sees zeros, and keeps its role."""
        by_role = defaultdict(list)
        for m, seen, infos, present in sights:
            for seat, agent in enumerate(self._agents):
                if agent in present and agent in seen:
                    found = m, seat, seen[agent], infos.get(agent) or {}
                    by_role[self._roles_S[seat]].append(found)
                else:
                    for name in out.keys() - {ROLE}:
                        out[name][m, seat] = name == LEGAL
        for role, observers in by_role.items():
            copies, seats, *given = map(list, zip(*observers, strict=True))
            self.write(out, role, (copies, seats), *given)
