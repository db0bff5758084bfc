"""The world model as a VecEnv, whose episodes branch off from real ones.

Shapes: M copies, S seats, H action heads, P starts.
"""

import torch
from torch import Tensor

from sparring.core.names import JOINED, MASKS
from sparring.core.source import EnvFactory, EnvironmentConfig, Maps, Source
from sparring.core.spaces import Observation
from sparring.core.vec_env import SimulatorConfig, Step
from sparring.model.networks.policy import Policy, RecurrentState, state_of
from sparring.model.predictor.network import Decisions, Predictor
from sparring.training.imagination.experience import Table
from sparring.training.imagination.starts import Starts


class ImaginedSource(Source):
    """Of a real game. Its copies begin from whatever `start_from` was last given."""

    threaded, is_outside = False, False
    table: Table
    rows_P: Tensor
    states: tuple[RecurrentState, RecurrentState]  # of the predictor and of the policy

    def __init__(self, predictor: Predictor, real: EnvFactory) -> None:
        self.spec, self.predictor, self._real = predictor.spec, predictor, real
        self.envs = EnvFactory(self, real.environment, Maps())

    def start_from(self, starts: Starts, policy: Policy | None = None) -> None:
        """`policy` is the one that will play the branches."""
        self.table, self.rows_P = starts.table, starts.rows_P
        own = starts.of_predictor(self.predictor) if self.predictor.remembers else ()
        self.states = own, starts.of_policy(policy) if policy else ()

    def default_environment(self) -> EnvironmentConfig:
        return self._real.environment

    def teams(self, seats: int) -> list[int]:
        return self._real.source.teams(seats)

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> "ImaginedEnv":
        return ImaginedEnv(self, config)


class ImaginedEnv:
    """An episode that ends is followed by one from a real first observation.

    One whose prediction strays from all that is known is truncated where it stood, with no reward.

    A seat that the bot did not play moves as it learnt to, and is reported as terminated.
    """

    def __init__(self, source: ImaginedSource, config: SimulatorConfig) -> None:
        self.spec, self._source, predictor = source.spec, source, source.predictor
        copies, seats, device = config.matches, predictor.seats, predictor.device
        self._rng = torch.Generator(device).manual_seed(config.seed + config.first_match + 1)
        self._state = predictor.initial_state(copies)
        seen, rewards_MS = self.spec.zeros(copies, seats, device), torch.zeros(copies, seats)
        terminated_MS, truncated_MS, self._present_MS, self._ours_MS = (
            torch.zeros(copies, seats, dtype=torch.bool, device=device) for _ in range(4)
        )
        restarted_M = torch.ones(copies, dtype=torch.bool, device=device)
        ends = rewards_MS.to(device), terminated_MS, truncated_MS, restarted_M
        self.latest = Step(seen, *ends, seen.map(torch.clone))

    def reset(self) -> Observation:
        self._enter(self._drawn(self._source.table.beginnings))
        self.latest.restarted.fill_(True)
        return self.latest.observation

    def branch(self) -> RecurrentState:
        source = self._source
        picks_M = self._drawn(torch.arange(len(source.rows_P), device=source.rows_P.device))
        self._enter(rows_M := source.rows_P[picks_M])
        self.latest.restarted.copy_(source.table.first_R[rows_M])
        own, policys = source.states
        self._state = state_of(own, picks_M) or self._state
        return state_of(policys, picks_M)

    def step(self, actions_MSH: Tensor | None) -> Step:
        assert actions_MSH is not None
        latest, table, present_MS = self.latest, self._source.table, self._present_MS
        now = Decisions(
            latest.observation, actions_MSH, self._ours_MS, present_MS, latest.restarted
        )
        found, self._state = self._source.predictor.sample(now, self._state, self._rng)
        strays_MS = self._source.predictor.strays(found.observation) & ~found.terminated
        lost_M1 = (strays_MS & present_MS).any(dim=1, keepdim=True)
        torch.mul(found.rewards, present_MS & ~lost_M1, out=latest.rewards)
        present_MS &= ~found.terminated | lost_M1
        torch.logical_not(present_MS & self._ours_MS, out=latest.terminated)
        torch.logical_and(lost_M1, ~latest.terminated, out=latest.truncated)
        torch.all(latest.terminated | lost_M1, dim=1, out=latest.restarted)
        torch._foreach_copy_([*latest.last_observation.values()], [*latest.observation.values()])
        found.observation[MASKS] &= present_MS[..., None]
        if self.spec.joins:
            found.observation[JOINED].zero_()
        rows_M, again_M = self._drawn(table.beginnings), latest.restarted
        pairs = [(latest.observation[n], found.observation[n], p) for n, p in table.seen.items()]
        pairs += [(present_MS, present_MS, table.present_RS)]
        for kept, going_on, real in (*pairs, (self._ours_MS, self._ours_MS, table.ours_RS)):
            marks = again_M.view(-1, *[1] * (kept.ndim - 1))
            torch.where(marks, real.index_select(0, rows_M), going_on, out=kept)
        return latest

    def close(self) -> None:
        """It holds nothing but tensors."""

    def _enter(self, rows_M: Tensor) -> None:
        table = self._source.table
        for name, part in self.latest.observation.items():
            part.copy_(table.seen[name][rows_M])
        self._present_MS.copy_(table.present_RS[rows_M])
        self._ours_MS.copy_(table.ours_RS[rows_M])
        torch.logical_not(self._present_MS & self._ours_MS, out=self.latest.terminated)
        self.latest.truncated.zero_()

    def _drawn(self, among: Tensor) -> Tensor:
        count, rng = len(self._ours_MS), self._rng
        return among[torch.randint(len(among), (count,), generator=rng, device=rng.device)]


@torch.no_grad()
def imagined_return(
    source: ImaginedSource, policy: Policy, config: SimulatorConfig, decisions: int
) -> tuple[float, int]:
    """The mean of whole episodes of at most so many decisions, and the decisions that it took."""
    env = ImaginedEnv(source, config)
    rng = torch.Generator(policy.device).manual_seed(config.seed)
    seen, step = env.reset(), env.latest
    state, ours_MS = policy.initial_state(*step.rewards.shape), ~step.terminated
    returns_MS, playing_M = torch.zeros_like(step.rewards), step.restarted.clone()
    for decision in range(decisions):
        env.step(policy.choose(seen, step.restarted, state, rng))
        returns_MS += step.rewards * playing_M[:, None]
        playing_M &= ~step.restarted
        if decision % 16 == 15 and not playing_M.any():
            break
    return float(returns_MS[ours_MS].mean()), decision + 1
