"""A Gymnasium or PettingZoo environment as a Source."""

import copy
import functools
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparring.core.devices import usable_cores
from sparring.core.names import LEGAL
from sparring.core.source import Maps
from sparring.core.spaces import Head
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.sources.codec import action_mask
from sparring.sources.gym_copies import GymCopies, VectorCopies
from sparring.sources.outside import Hosting, OutsideSource
from sparring.sources.rivalry import checked_teams, find_teams
from sparring.sources.spaces import MOST_ROLES, Role, Spaces, describe, leaves
from sparring.sources.worker import Maker
from sparring.sources.zoo_copies import ZooCopies

LONGEST_EPISODE = 10_000  # decisions, by default, in a game that states no limit
COPIES, FEWEST_COPIES, OBSERVERS = 64, 8, 128  # by default; a crowd has fewer copies
MOST_DEFAULT_WORKERS = 8
TRIAL_DECISIONS = 1000  # of random play, to see whether agents compete


class EnvironmentSource(OutsideSource):
    def __init__(
        self, make: Callable[..., Any], name: str | None = None, hosting: Hosting | None = None
    ) -> None:
        """`make` is given the options. A game with no `name` steps here, unless told otherwise,
        since a function may share state with its caller.
        """
        import gymnasium

        hosting = hosting or Hosting()
        self._make = functools.partial(make, **hosting.options)
        with closing(self._new()) as env, closing(self._new()) as other:
            if env.unwrapped is other.unwrapped:
                raise SparringError(
                    "it gives the same environment each time, and many are played at once: "
                    "make a new one in each call"
                )
            alone = isinstance(env, gymnasium.Env)
            title, spaces, limit = _gym_facts(env) if alone else _zoo_facts(env)
            self._vector = _vector_form(env, spaces) if alone and name else None
            metadata = getattr(env, "metadata", {})
        self._render_modes = metadata.get("render_modes") or ()
        self.frames_per_second = metadata.get("render_fps") or 30
        super().__init__(name, title, spaces, limit or LONGEST_EPISODE, hosting)
        self._limit_is_a_guess = not limit
        agents = list(spaces.agents or ["the agent"])
        self._kind, self.seat_teams = GymCopies if alone else ZooCopies, [0] * len(agents)
        self.copies = hosting.copies or min(COPIES, max(FEWEST_COPIES, OBSERVERS // len(agents)))
        if hosting.teams is not None:
            self.seat_teams = checked_teams(hosting.teams, agents)
        elif len(agents) > 1:
            self.seat_teams = find_teams(self._random_rewards())
        self.keeps_score = max(self.seat_teams) > 0
        self.most_copies = self.copies
        # Two at least, so that PPO has the same shares, and so the same result, on any machine.
        self.workers = min(max(usable_cores(), 2), MOST_DEFAULT_WORKERS) if name else 0
        if hosting.workers is not None:
            self.workers, self._vector = hosting.workers, None
        self.threaded = self.workers > 1 and not self._vector
        self._explain(agents)

    def maker(self, config: SimulatorConfig, limit: int) -> tuple[Maker, int]:
        # Training alone staggers, and it alone can do with an idle step after each episode.
        if self._vector and config.stagger and limit == self._limit:
            return functools.partial(VectorCopies, self._vector), 0
        # Only PPO's batches run side by side. Any other, however small, may have every worker.
        share = -(-self.workers * config.matches // self.copies) if config.stagger else self.workers
        return functools.partial(self._kind, self._make), min(share, self.workers)

    def watched(self, video: Path | None = None, frames: int = 0) -> OutsideSource:
        if "rgb_array" not in self._render_modes:
            raise SparringError(
                f"game={self.name} draws no pictures: it needs the render mode rgb_array"
            )
        shown = copy.copy(self)
        shown._make = functools.partial(self._make, render_mode="rgb_array")
        shown._vector, shown.workers, shown.copies = None, 0, 1
        return shown

    def _new(self) -> Any:
        import gymnasium

        env = self._make()
        parallel = hasattr(env, "possible_agents") and not hasattr(env, "agent_iter")
        if not (parallel or isinstance(env, gymnasium.Env)):
            raise SparringError(
                f"{type(env).__name__} is no Gymnasium environment, nor PettingZoo's parallel one"
            )
        return env

    def _random_rewards(self) -> Any:
        rng, rewards = torch.Generator().manual_seed(0), []
        with closing(
            self.vec_env(self.default_environment(), Maps(), SimulatorConfig(1, 0))
        ) as env:
            seen, sizes = env.reset(), [head.size for head in self.spec.heads]
            for _ in range(TRIAL_DECISIONS):
                draws_1SL = torch.rand(1, len(self.seat_teams), sum(sizes), generator=rng)
                draws_1SL = (1 + draws_1SL) * seen.get(LEGAL, True)
                actions = [
                    draws.argmax(-1)
                    if isinstance(head, Head)
                    else head.low + (draws[..., 0] - 1) * (head.high - head.low)
                    for head, draws in zip(self.spec.heads, draws_1SL.split(sizes, 2), strict=True)
                ]
                rewards.append(env.step(torch.stack(actions, dim=2)).rewards[0].numpy().copy())
        return np.array(rewards)

    def _explain(self, agents: list[str]) -> None:
        for role in self.spaces.roles:
            for path, space in leaves(role.observation):
                if space["kind"] == "text":
                    self.notes.append(f"the bot does not read `{path[-1]}`, which is text")
        if len(self.spaces.roles) > 1:
            names = ", ".join(role.name for role in self.spaces.roles)
            self.notes.append(f"each of these has a policy of its own: {names}")
        if len(agents) > 1 and self.hosting.teams is None:
            teams = " against ".join(map(self.team_name, range(max(self.seat_teams) + 1)))
            found = f"it is {teams}" if self.keeps_score else "nobody competes"
            self.notes.append(f"by the rewards of random play, {found}: environment.teams can say")


def _gym_facts(env: Any) -> tuple[str, Spaces, int | None]:
    role = Role("agent", describe(env.observation_space), describe(env.action_space))
    spaces = Spaces([role], action_mask(*env.reset(seed=0)) is not None)
    if env.spec is None:
        return type(env.unwrapped).__name__, spaces, None
    return env.spec.id, spaces, env.spec.max_episode_steps


def _zoo_facts(env: Any) -> tuple[str, Spaces, int | None]:
    """Agents share a role if they have the same spaces, and names that differ only in a number."""
    everyones = {
        str(agent): Role(
            re.sub(r"[\W_]*\d+$", "", str(agent)) or "agent",
            describe(env.observation_space(agent)),
            describe(env.action_space(agent)),
        )
        for agent in env.possible_agents
    }
    if len({role.name for role in everyones.values()}) > MOST_ROLES:
        everyones = {agent: role._replace(name="agent") for agent, role in everyones.items()}
    roles = list({repr(role): role for role in everyones.values()}.values())
    if not 1 <= len(roles) <= MOST_ROLES:
        raise SparringError(f"its agents have {len(roles)} kinds of spaces: use 1 to {MOST_ROLES}")
    agents = {agent: roles.index(role) for agent, role in everyones.items()}
    seen, infos = env.reset(seed=0)
    masked = any(action_mask(seen[agent], infos.get(agent) or {}) is not None for agent in seen)
    limit = next(filter(None, (getattr(e, "max_cycles", None) for e in (env, env.unwrapped))), None)
    title = getattr(env, "metadata", {}).get("name") or type(env.unwrapped).__name__
    return title, Spaces(roles, masked, agents, joins=True), limit


def _vector_form(env: Any, spaces: Spaces) -> Callable[[int], Any] | None:
    """The game's own, if it has one with the same plain spaces, which restarts in the usual way."""
    import gymnasium

    spec, [role] = env.spec, spaces.roles
    plain = not (spaces.legal_masks or "parts" in role.observation or "parts" in role.action)
    if not (plain and spec and spec.vector_entry_point) or spec.additional_wrappers:
        return None
    make = functools.partial(gymnasium.make_vec, spec, vectorization_mode="vector_entry_point")
    try:
        vector = make(1)
    except TypeError:  # it does not take the same options
        return None
    with closing(vector):
        theirs = vector.single_observation_space, vector.single_action_space
        usual = vector.metadata.get("autoreset_mode") == gymnasium.vector.AutoresetMode.NEXT_STEP
    return make if usual and theirs == (env.observation_space, env.action_space) else None
