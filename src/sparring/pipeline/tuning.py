"""The PPO stage of a training run: a league, or one round against a fixed mix."""

import copy
import functools
from dataclasses import replace
from pathlib import Path

from sparring.agents.agent import Agent
from sparring.agents.registry import Registry
from sparring.config.schema import Config
from sparring.core.progress import Stage, State
from sparring.errors import SparringError
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.pipeline.context import Context
from sparring.pipeline.machine import Demand, check_fits, ppo_bytes
from sparring.pipeline.registering import register
from sparring.training.distributed.ppo import LeadingTrainer
from sparring.training.league.league import League
from sparring.training.ppo.config import SELF
from sparring.training.ppo.trainer import Round, Trainer


def check_tuning(context: Context, config: Config, size: ModelConfig | None = None) -> None:
    """Refuse, before the first stage, opponents or sizes of match that PPO could not have.

    `size` is that of the weights that it starts from, if they exist already.
    """
    game, device, seats = context.game, context.device, config.tuning_seats(context.game)
    if config.league.generations:
        game.check(replace(context.environment, max_ships=max(seats)))
    else:
        _named_opponents(context, config)
    size, ppo = size or config.policy_size(device.type == "cuda"), config.train.rl.ppo_as_started()

    def needed(matches: int) -> int:
        share = replace(ppo, matches=-(-matches // context.memories))
        return ppo_bytes(game.spec, max(seats), size, share, device)

    others = "train.rl.segment, environment.max_ships or the model's size"
    least = context.ranks.size * len(seats) * ppo.minibatches
    check_fits(Demand("train.rl.matches", ppo.matches, needed, device, others, least))


def tuning_stage(
    context: Context, policy: Policy, start: Path | None, resumed: State | None
) -> Stage[None]:
    """`start` is the file that the policy came from."""
    config, game, envs = context.config, context.game, context.training_envs
    ppo, batch = config.train.rl.ppo(), context.batch("ppo", config.train.rl.matches)
    kind = LeadingTrainer if context.ranks.others else Trainer
    trainer = kind(policy, batch, ppo, start is not None, context.ranks)
    if not config.league.generations:
        frozen = _named_opponents(context, config)
        return trainer.train(Round.plain(envs, ppo, frozen), resumed)
    registry = Registry(context.out, game.spec)
    known = {registry.path(each.id).resolve(): each for each in registry.generations()}
    untrained = copy.deepcopy(policy), start
    league = League(
        trainer,
        # Choosing among candidates is training too, so the held-out maps stay out of it.
        envs,
        context.batch("league", 1),
        config.league,
        functools.partial(register, context, lambda: untrained),
        known.get(start.resolve(), str(start)) if start else None,
    )
    return league.run(ppo.steps, resumed)


def _named_opponents(context: Context, config: Config) -> dict[str, Agent]:
    """Each under the name that it was given, which its metrics then have."""
    key, agents = "train.rl.opponents", {}
    for name in config.train.rl.opponents:
        if name != SELF:
            agent = context.agent(name, key)
            plain = context.device.type == "cpu" and not context.ranks.others
            if not (plain or isinstance(agent.policy, Policy | None)):
                raise SparringError(
                    f"{key}: {name} is ONNX, which cannot join a GPU's graphs or go to other "
                    "ranks: give its safetensors weights, or use one process with device=cpu"
                )
            if agent.weights:  # `best`, for one, may be another by the time of a resume
                [path] = context.journal.pinned(f"{key}.{name}", [agent.weights].copy)
                agent = agent if path == agent.weights else context.agent(str(path), key)
            agents[name] = replace(agent, name=name)
    return agents
