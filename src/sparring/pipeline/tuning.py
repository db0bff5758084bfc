"""The PPO stage of a training run: a league, or one round against a fixed mix."""

import copy
import functools
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from sparring.agents.agent import FINE_TUNED, Agent, find_weights, model_path
from sparring.agents.levels import earlier_folder
from sparring.agents.registry import Registry
from sparring.config.schema import Config
from sparring.config.stages import RlSettings
from sparring.core.progress import Stage
from sparring.core.source import EnvFactory, Maps
from sparring.core.vec_env import HOSTED, Restorable
from sparring.errors import SparringError
from sparring.live.interface import SERVER_BOT, load_wire
from sparring.live.server_env import ServerSource
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.model.networks.registry import new_policy
from sparring.model.weights import load_policy
from sparring.pipeline.imagining import (
    ImaginationJob,
    check_imagination,
    imagination_stage,
    imagines,
)
from sparring.pipeline.machine import Demand, check_fits, ppo_bytes
from sparring.pipeline.registering import START, register
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.runs.settings import OPPONENTS
from sparring.training.distributed.ppo import LeadingTrainer
from sparring.training.keeper import keep_weights
from sparring.training.league.league import League
from sparring.training.league.pool import LeagueConfig
from sparring.training.ppo.config import SELF
from sparring.training.ppo.trainer import Round, Trainer


@dataclass(frozen=True)
class Tuning:
    rl: RlSettings
    league: LeagueConfig
    size: ModelConfig  # of a policy that starts from scratch
    seats: list[int]  # of each size of match
    publish_every: int  # steps, at most, between writes of the weights
    imagination: ImaginationJob
    server: ServerSource | None  # if that is the real game
    budget: int | None = None  # of real steps, in place of the settings' own

    @classmethod
    def of(cls, config: Config, setup: StageSetup, collected: int = 0) -> "Tuning":
        """`collected` are the real steps that the run has taken before PPO."""
        size, train = config.policy_size(setup.device.type == "cuda"), config.train
        seats = config.tuning_seats(setup.source)
        budget = train.real_steps and train.real_steps - collected
        server, url = None, config.live.url
        if train.rl.on_server and url:
            server = ServerSource(load_wire(config.game, config.live), url, train.rl.matches)
        given = train.validation.every_steps, ImaginationJob.of(config), server, budget
        return cls(train.rl, config.league, size, seats, *given)

    def envs(self, setup: StageSetup) -> EnvFactory:
        """The real game."""
        if self.server:
            return EnvFactory(self.server, setup.environment, Maps())
        return setup.training_envs

    @property
    def real_steps(self) -> int | None:
        """Imagination's budget, if it has one."""
        return self.budget if self.budget is not None or self.rl.patience else self.rl.steps


def check_tuning(run: Run, setup: StageSetup, job: Tuning) -> None:
    """Refuse, before the first stage, opponents or sizes of match that PPO could not have."""
    game, device, ppo = setup.source, setup.device, job.rl.ppo_as_started()
    envs = EnvFactory(job.server or game, setup.environment, Maps())
    check_imagination(setup, job.imagination, envs, job.real_steps)
    if job.server:
        if device.type != "cpu" or setup.ranks.others:
            raise SparringError("a live server is trained on in one process, with device=cpu")
        job.server.wire.reach(job.server.url)
    if job.league.generations:
        game.check(replace(setup.environment, max_ships=max(job.seats)))
    else:
        Round.plain(envs, ppo, _named_opponents(run, setup, job))

    def needed(matches: int) -> int:
        share = replace(ppo, matches=-(-matches // setup.memories))
        return ppo_bytes(game.spec, max(job.seats), job.size, share, device)

    others = "train.rl.segment, environment.max_ships or the model's size"
    least = setup.ranks.size * len(job.seats) * ppo.minibatches
    check_fits(Demand("train.rl.matches", ppo.matches, needed, device, others, least))


def starting_policy(
    run: Run, setup: StageSetup, job: Tuning, pretrained: Path | None
) -> tuple[Policy, Path | None]:
    """The policy, and the weights that it comes from."""
    rl, spec = job.rl, setup.source.spec
    if rl.from_scratch:
        return new_policy(rl.policy_type, spec, job.size).to(setup.device), None
    start = rl.start or str(pretrained or "most_recent_bc")
    [path] = run.journal.pinned(START, lambda: [find_weights(start, spec, setup.out, START)])
    policy = load_policy(path, spec, setup.device)
    if policy.kind != rl.policy_type:
        raise SparringError(
            f"{path} needs train.rl.policy_type={policy.kind}, not {rl.policy_type}"
        )
    policy.sample = True  # what suited the start may not suit the result
    return policy, path


def tuned_weights(run: Run, setup: StageSetup) -> Path:
    return model_path(setup.out, setup.source.spec.name, FINE_TUNED, run.journal.name)


def ppo_stage(
    run: Run, setup: StageSetup, job: Tuning, policy: Policy, start: Path | None
) -> Stage[None]:
    """It trains `policy` in place, and writes `tuned_weights`. `start` is the policy's file."""
    run.pin_maps(setup)
    envs, resumed, ppo = job.envs(setup), run.journal.resumed("ppo"), job.rl.ppo()
    ppo = ppo if job.budget is None else replace(ppo, steps=job.budget)
    weights = tuned_weights(run, setup)
    keep = functools.partial(
        keep_weights,
        path=weights,
        provenance=run.journal.provenance,
        every=job.publish_every,
        resumed=resumed,
    )
    if imagines(run, setup, job.imagination, envs, policy, job.real_steps):
        opponents = Round.plain(envs, ppo, _named_opponents(run, setup, job)).opponents
        given = envs, opponents, policy, start is not None, ppo, job.real_steps
        # It keeps no earlier weights: its best are those of an older step than they would be named.
        return keep(*imagination_stage(run, setup, job.imagination, *given))
    if resumed:
        with closing(envs(setup.batch("ppo", 1))) as env:
            if not isinstance(env, Restorable):
                run.say(
                    f"{envs.source.name} cannot be restored, so its episodes begin anew: "
                    "the result will differ from an unbroken run's"
                )
    kind = LeadingTrainer if setup.ranks.others else Trainer
    batch, within = setup.batch("ppo", ppo.matches), job.budget is not None
    trainer = kind(policy, batch, ppo, start is not None, setup.ranks, within)
    if job.league.generations:
        registry = Registry(setup.out, envs.spec)
        known = {registry.path(each.id).resolve(): each for each in registry.generations()}
        untrained = copy.deepcopy(policy), start
        league = League(
            trainer,
            # Choosing among candidates is training too, so the held-out maps stay out of it.
            envs,
            setup.batch("league", 1),
            job.league,
            functools.partial(register, run, setup, lambda: untrained),
            known.get(start.resolve(), str(start)) if start else None,
            job.seats,
        )
        stage = league.run(ppo.steps, resumed)
    else:
        plain = Round.plain(envs, ppo, _named_opponents(run, setup, job))
        sizes = [envs.changed(max_ships=seats) for seats in job.seats]
        stage = trainer.train(replace(plain, envs=sizes), resumed)
    return keep(stage, policy, earlier=earlier_folder(weights))


def _named_opponents(run: Run, setup: StageSetup, job: Tuning) -> dict[str, Agent]:
    """Each under the name that it was given, which its metrics then have."""
    plain, agents = setup.device.type == "cpu" and not setup.ranks.others, dict[str, Agent]()
    for name in job.rl.opponents:
        if name == SERVER_BOT and job.server:
            agents[name] = Agent(name, HOSTED)
        elif name != SELF:
            agent = run.pinned_agent(setup, name, OPPONENTS, f"{OPPONENTS}.{name}")
            if not (plain or isinstance(agent.policy, Policy | None)):
                raise SparringError(
                    f"{OPPONENTS}: {name} is {'ONNX' if agent.weights else 'no network'}, which "
                    "cannot join a GPU's graphs or go to other ranks: give safetensors weights, "
                    "or use one process with device=cpu"
                )
            agents[name] = replace(agent, name=name)
    return agents
