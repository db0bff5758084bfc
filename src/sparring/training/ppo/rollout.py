"""One worker's share of PPO's matches: it plays a segment of each, and makes a batch of them.

Shapes: M matches, T decisions, S seats, H action heads, P parts of the reward.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.core.names import MASKS
from sparring.core.progress import State
from sparring.core.source import EnvFactory
from sparring.core.spaces import Observation
from sparring.core.vec_env import (
    EXTERNAL,
    Branching,
    Capturable,
    Interrupted,
    Restorable,
    Scored,
    Shaped,
    SimulatorConfig,
    drive,
)
from sparring.games.transitions import transitions_of
from sparring.model.distribution import draw, effective
from sparring.model.networks.dynamics import masked_mean
from sparring.model.networks.policy import Actor, Policy, RecurrentState
from sparring.model.networks.sequences import Sequences
from sparring.training.compiled.acting import Acting
from sparring.training.compiled.running_sums import accumulate
from sparring.training.cuda_graph import Graphed
from sparring.training.optimizer import Means
from sparring.training.ppo.advantages import GatheredLimits, MaskedLimits, advantages
from sparring.training.ppo.config import SELF, PpoConfig, Rewards
from sparring.training.ppo.recording import copier, recorder
from sparring.training.ppo.rivals import Rival

ITSELF = Agent(SELF, EXTERNAL)  # the policy that learns plays every seat


class Opponent(NamedTuple):
    agent: Agent
    share: float  # of the matches, relative to the others'


@dataclass
class Rollout:
    """Tensors are (M, T, S, ...) unless they say otherwise. Each segment overwrites them."""

    state: RecurrentState  # before the segment
    learns: Tensor  # (M, S): the seats that the policy plays
    present: Tensor  # those of them that have not left their match
    observation: Observation
    first: Tensor  # (M, T): a match begins
    actions: Tensor
    counted: Tensor  # the heads that had an effect, of seats that learn
    acted: Tensor  # the seats with any of those
    log_probs: Tensor  # of each head's action
    values: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    restarted: Tensor  # (M, T)
    extras: dict[str, Tensor]  # what the environment's capabilities add


class Targets(NamedTuple):
    """What the updates on a rollout aim at, (M, T, S, ...)."""

    advantages: Tensor
    returns: Tensor
    reference_logits: Tensor | None  # of the pretrained policy


class RolloutWorker:
    """Holds its matches, and the policy's recurrent state, from one segment to the next."""

    # May change the actions in place. PPO cannot learn from such a rollout, but a world model can.
    explore: Callable[[Tensor], None] | None = None

    def __init__(
        self,
        policy: Policy,
        envs: EnvFactory,
        share: SimulatorConfig,
        config: PpoConfig,
        opponents: Sequence[Opponent] = (Opponent(ITSELF, 1),),
    ) -> None:
        self.policy, self.env, self._config, device = policy, envs(share), config, policy.device
        self.rng = torch.Generator(device).manual_seed(share.seed ^ share.first_match << 12)
        self._has_winner, env = envs.has_winner, self.env
        terms = envs.spec.reward_terms if isinstance(env, Shaped) else ()
        self._rewards = Rewards(config.rewards, terms, envs.source.teams(envs.seats), device)
        learns_MS, networks = self._seat(envs, share, opponents)
        apart = envs.spec.seats_stand_alone and not (policy.shared_game or policy.dynamics)
        self._learners_N2 = learns_MS.nonzero() if apart and not learns_MS.all() else None
        seen, step = env.reset(), env.latest
        self._state, self._reference_state = (
            policy.initial_state(*learns_MS.shape) for _ in range(2)
        )
        self._first_M = torch.ones_like(step.restarted)
        self._rivals = [Rival(*each, seen, self._first_M, self.rng) for each in networks]
        self._episodes_M2 = step.rewards.new_zeros(share.matches, 2)  # return and length, so far
        self._discounted_MS = torch.zeros_like(step.rewards)  # the rewards so far
        self.judged_M = torch.ones_like(self._first_M)  # those whose episodes tell of the policy
        self.returns: list[float] = []  # of the last segment's episodes, for a plateau
        actors = policy, *(agent.policy for agent, _ in opponents if agent.policy)
        capturable = isinstance(env, Capturable) and all(each.capturable for each in actors)
        self._decide = Graphed(self._decide_once, device, capturable)
        self._limits: GatheredLimits | MaskedLimits = (
            MaskedLimits(step, self._state, self._value, env.decisions)
            if device.type == "cuda" and isinstance(env, Capturable)
            else GatheredLimits(step, self._state, self._value)
        )

        def timed(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
            return like.new_zeros(len(like), config.segment, *like.shape[1:], dtype=dtype)

        self.transitions, before, after = None, dict[str, Tensor](), dict[str, Tensor]()
        if config.state_weight and policy.dynamics and (found := transitions_of(env)):
            self.transitions, before, after = found
        after |= {"results": env.results} if isinstance(env, Scored) else {}
        after |= {"terms": env.terms} if isinstance(env, Shaped) else {}
        after |= {"cut": env.cut} if isinstance(env, Interrupted) else {}
        ends = step.rewards, step.terminated, step.truncated, step.restarted
        self.rollout = out = Rollout(
            tuple(map(torch.zeros_like, self._state)),
            learns_MS,
            timed(learns_MS),
            seen.map(timed),
            timed(self._first_M),
            timed(seen[MASKS], envs.spec.action_dtype),
            timed(seen[MASKS]),
            timed(learns_MS),
            timed(seen[MASKS], torch.float32),
            timed(step.rewards),
            timed(step.rewards),
            timed(step.terminated),
            timed(step.truncated),
            timed(step.restarted),
            extras={name: timed(like) for name, like in (before | after).items()},
        )
        chosen = out.actions, out.log_probs, out.values
        self._decision = tuple(torch.zeros_like(each[:, 0]).contiguous() for each in chosen)
        sequences = Sequences.of(policy, seen, self._first_M)
        self._acting = sequences and Acting(
            sequences, seen, self._first_M, self._state, self._decision
        )
        stored = *out.observation.values(), out.first, *(out.extras[name] for name in before)
        self._store_before = recorder(stored, (*seen.values(), self._first_M, *before.values()))
        stored = *chosen, out.rewards, out.terminated, out.truncated, out.restarted
        stored += tuple(out.extras[name] for name in after)
        self._store_after = recorder(stored, (*self._decision, *ends, *after.values()))
        self._note_restarts = copier(self._first_M, step.restarted)

    @torch.no_grad()
    def collect(self, reference: Policy | None, shaping: float, means: Means) -> Targets:
        self.refill(shaping, means)
        return self.targets(reference)

    @torch.no_grad()
    def refill(self, shaping: float, means: Means) -> None:
        """Play `rollout` anew, with the rewards that are learnt from."""
        out, self._next_values_MTS = self.rollout, self.play()
        terms_MTSR = out.extras.get("terms", out.rewards[..., None][..., :0])
        parts_MTSP = self._rewards.parts(out.rewards, terms_MTSR, shaping)
        if self._has_winner:
            self._score_matches(means)
        if not self._has_winner or self._config.patience:
            self._score_episodes(means)
        self._describe(terms_MTSR, parts_MTSP, means)
        out.rewards.copy_(self._rewards.total(parts_MTSP))

    def discounted(self) -> Tensor:
        """After each refill: the discounted sums of the rewards so far, of seats that learn.

        They run on across a time limit, as the values that they stand for do.
        """
        out = self.rollout
        sums_MTS = out.rewards.clone()
        accumulate(sums_MTS, self._config.gamma * ~out.terminated, self._discounted_MS)
        return sums_MTS[out.present].double()

    @torch.no_grad()
    def targets(self, reference: Policy | None) -> Targets:
        out, config, scale = self.rollout, self._config, self.policy.reward_scale
        rewards_MTS = scale(out.rewards) if scale and scale.totals_2[0] else out.rewards
        steps = rewards_MTS, out.values, self._next_values_MTS, out.terminated | out.truncated
        advantages_MTS = advantages(*steps, config.gamma, config.gae_lambda)
        returns_MTS = advantages_MTS + out.values
        advantages_MTS -= masked_mean(advantages_MTS, out.acted)
        advantages_MTS /= masked_mean(advantages_MTS.square(), out.acted).sqrt() + 1e-6
        if reference is None:
            return Targets(advantages_MTS, returns_MTS, None)
        state = self._reference_state
        found = reference.evaluate_actions(out.observation, out.first, state, remember=True)
        for kept, part in zip(state, found.state, strict=True):
            kept.copy_(part)
        return Targets(advantages_MTS, returns_MTS, found.logits)

    @torch.no_grad()
    def play(self) -> Tensor:
        """Play a segment. Returns MTS: the value of the state that each decision led to."""
        out, latest = self.rollout, self.env.latest
        if isinstance(self.env, Branching):
            for kept, part in zip(self._state, self.env.branch(), strict=True):
                kept.copy_(part)
            self._first_M.copy_(latest.restarted)
        ended_M1S = (latest.terminated | latest.truncated)[:, None]
        for before, part in zip(out.state, self._state, strict=True):
            before.copy_(part)
        if self._acting:  # rivals draw between its decisions, as they do on torch's path
            self._acting.begin(1 if self._rivals else self._config.segment, self.rng)
        for rival in self._rivals:
            rival.begin()
        for t in range(self._config.segment):
            self._store_before(t)
            self._decide()
            self._store_after(t)
            self._limits.note(t)
        ended_MTS = torch.cat((ended_M1S, (out.terminated | out.truncated)[:, :-1]), dim=1)
        out.present.copy_(out.learns[:, None] & (out.first[..., None] | ~ended_MTS))
        masks_MTSH = out.observation[MASKS] & out.present[..., None]
        out.counted.copy_(effective(self.policy.spec.heads, masks_MTSH, out.actions))
        torch.amax(out.counted, dim=-1, out=out.acted)

        # A real ending is worth nothing more. A time limit is not part of the game, so a match
        # that it stops is worth whatever its last observation is.
        beyond_MS = self._value(latest.observation, tuple(map(torch.clone, self._state)))
        next_values_MTS = torch.cat((out.values[:, 1:], beyond_MS[:, None]), dim=1)
        next_values_MTS = self._limits.values(out.values).where(out.truncated, next_values_MTS)
        return next_values_MTS.masked_fill_(out.terminated, 0)

    def under_way(self) -> float:
        """The sum of the returns so far, of the episodes that have not ended."""
        return float(self._episodes_M2[self.judged_M, 0].sum())

    def minibatches(self) -> tuple[Tensor, ...]:
        """Of matches or, if that saves work, of the seats that learn: see `loss_terms`."""
        rows = self._first_M if self._learners_N2 is None else self._learners_N2
        order = torch.randperm(len(rows), generator=self.rng, device=self.rng.device)
        order = order if self._learners_N2 is None else self._learners_N2[order]
        return order.tensor_split(self._config.minibatches)

    def state(self) -> State:
        """Between two segments."""
        return {"tensors": self._tensors(), "generator": self.rng.get_state()}

    def load(self, state: State) -> None:
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.rng.set_state(state["generator"])

    def _tensors(self) -> list[Tensor]:
        """None if the game cannot be restored, since its episodes then begin anew."""
        if not isinstance(self.env, Restorable):
            return []
        theirs = (part for rival in self._rivals for part in rival.state)
        ours = [*self.env.tensors(), self._first_M, *self._state, *theirs, *self._reference_state]
        ours += [self._discounted_MS] if self.policy.reward_scale else []
        return ours if self._has_winner else [*ours, self._episodes_M2]

    def _seat(
        self, envs: EnvFactory, share: SimulatorConfig, opponents: Sequence[Opponent]
    ) -> tuple[Tensor, list[tuple[Actor, Tensor]]]:
        """Deal the matches among the opponents.

        Returns the seats that are left to learn, MS, and each network with its own.
        """
        numbers_M = torch.arange(share.matches, device=self.policy.device) + share.first_match
        dealt_M = deal([opponent.share for opponent in opponents], numbers_M)
        self._ours_MS = envs.source.team1_seats(envs.seats, numbers_M)
        self._against: dict[str, Tensor] = {}  # each opponent's matches
        learns_MS, networks = torch.ones_like(self._ours_MS), []
        for index, (agent, _) in enumerate(opponents):
            if agent is not ITSELF:
                self._against[agent.name] = dealt_M == index
                theirs_MS = ~self._ours_MS & self._against[agent.name][:, None]
                drive(self.env, theirs_MS, agent.driver)
                learns_MS &= ~theirs_MS
                networks += [(agent.policy, theirs_MS)] if agent.policy else []
        return learns_MS, networks

    def _decide_once(self) -> None:
        """The decision is the actions MSH, their log probabilities MSH, and the values MS."""
        policy, seen, actions_MSH = self.policy, self.env.latest.observation, self._decision[0]
        if self._acting:
            self._acting()
        else:
            logits_MSL, values_MS = policy.assess(seen, self._first_M, self._state)
            drawn = draw(logits_MSL, policy.spec.heads, self.rng)
            torch._foreach_copy_(self._decision, (*drawn, values_MS))
        for rival in self._rivals:
            rival.act(actions_MSH)
        if self.explore:
            self.explore(actions_MSH)
        self.env.step(actions_MSH)
        self._note_restarts()

    def _value(self, observation: Observation, state: RecurrentState) -> Tensor:
        first_M = self._first_M.new_zeros(observation.batch_shape[0])
        return self.policy.assess(observation, first_M, state)[1]

    def _score_matches(self, means: Means) -> None:
        """The game's reward a minute against each opponent, and wins in the matches that ended."""
        out, ours_MS = self.rollout, self._ours_MS
        rate_M = (out.rewards.mean(dim=1) * ours_MS).sum(dim=1) / ours_MS.sum(dim=1)
        rate_M *= 60 / self.env.spec.decision_seconds
        won_MT = ((out.extras["results"] > 0) & ours_MS[:, None]).any(dim=2)
        for name, against_M in self._against.items():
            means.add_masked(f"reward_vs_{name}", rate_M, against_M)
            means.add_masked(f"win_rate_vs_{name}", won_MT, self._ended() & against_M[:, None])

    def _score_episodes(self, means: Means) -> None:
        """The return, as the learning seats' mean, and the length of the episodes that ended."""
        out = self.rollout
        rewards_MT = (out.rewards * out.learns[:, None]).sum(dim=2) / out.learns.sum(1)[:, None]
        steps_MT2 = torch.stack((rewards_MT, out.present.any(dim=2)), dim=2)
        accumulate(steps_MT2, ~out.restarted[..., None], self._episodes_M2)
        means.add_masked("episode_return", steps_MT2[..., 0], ended_MT := self._ended())
        means.add_masked("episode_length", steps_MT2[..., 1], ended_MT)
        if self._config.patience:
            self.returns = steps_MT2[..., 0][ended_MT].tolist()

    def _ended(self) -> Tensor:
        """MT: where a whole episode did."""
        out = self.rollout
        ended_MT = out.restarted & self.judged_M[:, None]
        return ended_MT & ~out.extras["cut"] if "cut" in out.extras else ended_MT

    def _describe(self, terms_MTSR: Tensor, parts_MTSP: Tensor, means: Means) -> None:
        """What a seat that learns does in a minute, and what it earns by each."""
        learns_MS, spec, seats = self.rollout.learns, self.env.spec, self.rollout.learns.sum()

        def a_minute(values_MTSF: Tensor) -> Tensor:
            totals_F = (values_MTSF.mean(dim=1) * learns_MS[..., None]).sum(dim=(0, 1))
            return totals_F / seats * (60 / spec.decision_seconds)

        terms = dict(zip(self._rewards.names[1:], a_minute(terms_MTSR), strict=True))
        parts = dict(zip(self._rewards.names, a_minute(parts_MTSP), strict=True))
        means.add({f"term_{name}": rate for name, rate in terms.items()}, seats)
        means.add({f"reward_{name}": parts[name] for name in self._rewards.weighted}, seats)
        hits = terms.get("hit", terms.get("kill"))
        if hits is not None and "shot" in terms:
            means.add({"accuracy": hits / terms["shot"].clamp(min=1e-9)}, terms["shot"] * seats)


def deal(shares: Sequence[float], numbers_M: Tensor) -> Tensor:
    """Each match's opponent, as an index. Steps of the golden ratio mix them evenly."""
    bounds = numbers_M.new_tensor(shares, dtype=torch.float64).cumsum(0)
    points_M = (numbers_M.double() * (5**0.5 - 1) / 2) % 1 * bounds[-1]
    return torch.bucketize(points_M, bounds, right=True)
