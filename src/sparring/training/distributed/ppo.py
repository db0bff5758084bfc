"""PPO on several ranks. Each simulates its own matches, and all take the mean gradient's step."""

from collections.abc import Callable
from dataclasses import asdict

from sparring.core.devices import Backend
from sparring.core.progress import Stage, State
from sparring.core.source import Source
from sparring.core.vec_env import SimulatorConfig
from sparring.training.distributed.lockstep import follow, lead
from sparring.training.distributed.serialisation import (
    new_job,
    pack_agent,
    pack_envs,
    pack_policy,
    unpack_agent,
    unpack_envs,
    unpack_policy,
)
from sparring.training.ppo.config import PpoConfig, RewardConfig
from sparring.training.ppo.rollout import Opponent
from sparring.training.ppo.trainer import Round, Trainer
from sparring.training.ranks import Ranks


class LeadingTrainer(Trainer):
    """A round carries all that it needs, so the league above it runs on the leader alone."""

    def train(
        self, round_: Round, resumed: State | None = None, rate: Callable[[], float] | None = None
    ) -> Stage[None]:
        assert rate is None, "the other ranks could not follow it"
        ranks = self._ranks

        def part(rank: int) -> State | None:
            return resumed and resumed | {"learners": resumed["learners"][rank :: ranks.size]}

        job = new_job("ppo", round_.envs[0].source) | {
            "envs": pack_envs(round_.envs[0]),
            "seed": self._simulator.seed,
            "config": asdict(self._config),
            "pretrained": self._pretrained,
            "within": self._within,
            "policy": pack_policy(self.policy),
            "trainer": self.state(),
            "seats": [each.seats for each in round_.envs],
            "opponents": [(pack_agent(agent), share) for agent, share in round_.opponents],
            "round": (round_.number, round_.of),
        }
        jobs = (job | {"resumed": part(rank)} for rank in ranks.others)
        return lead(ranks, jobs, super().train(round_, part(0)))


def work(job: State, ranks: Ranks, game: Source, backend: Backend) -> None:
    spec, device = game.spec, backend.device
    config = PpoConfig(**job["config"] | {"rewards": RewardConfig(**job["config"]["rewards"])})
    policy, first = (
        unpack_policy(job["policy"], spec, device),
        unpack_envs(job["envs"], game),
    )
    simulator = SimulatorConfig(1, job["seed"], backend=backend)
    trainer = Trainer(policy, simulator, config, job["pretrained"], ranks, job["within"])
    trainer.load(job["trainer"])
    envs = [first.changed(max_ships=seats) for seats in job["seats"]]
    opponents = [Opponent(unpack_agent(each, spec, device), n) for each, n in job["opponents"]]
    follow(ranks, trainer.train(Round(envs, opponents, *job["round"]), job["resumed"]))
