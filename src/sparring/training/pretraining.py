"""Pretrains the world model: imitate the expert, predict the next state, and estimate returns.

Shapes: B lanes, T decisions, N rows (B * T), S seats, H action heads, L logits, D width.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.data.reader import DataSet
from sparring.data.stream import Lanes, segment_count, segments, shuffled_lanes, whole_lanes
from sparring.errors import SparringError, check_range
from sparring.games.interface import Game, Maps, Snapshot
from sparring.model.choices import Choices
from sparring.model.dynamics import change_loss, masked_mean
from sparring.model.policy import Memory
from sparring.model.world_model import WorldModel
from sparring.progress import Progress, Stage
from sparring.training.crew import Crew
from sparring.training.optimizer import Means, Optimizer

UPDATES_PER_REPORT = 20
VALIDATION_LANES = 64


@dataclass
class PretrainingConfig:
    epochs: int
    lanes: int
    segment: int  # decisions that gradients pass through; memory is carried on beyond them
    learning_rate: float
    warmup_updates: int
    state_weight: float
    value_weight: float
    validation_share: float  # of the matches

    def check(self) -> None:
        check_range("world_model.epochs", self.epochs, 1, 10_000)
        check_range("world_model.lanes", self.lanes, 1, 4096)
        check_range("world_model.segment", self.segment, 2, 1024)
        check_range("world_model.learning_rate", self.learning_rate, 1e-9, 1e9)
        check_range("world_model.warmup_updates", self.warmup_updates, 0, 1_000_000)
        check_range("world_model.state_weight", self.state_weight, 0, 1000)
        check_range("world_model.value_weight", self.value_weight, 0, 1000)
        check_range("world_model.validation_share", self.validation_share, 0.001, 0.5)


def split_matches(data: DataSet, share: float) -> tuple[range, range]:
    """The matches to train on, and those held out."""
    matches = len(data.lengths)
    if matches < 2:
        raise SparringError(
            f"{data.path} holds one match, and validation needs another: "
            f"collect with collect.rows={2 * data.rows} or more"
        )
    held_out = max(1, round(matches * share))
    return range(matches - held_out), range(matches - held_out, matches)


def pretrain(
    model: WorldModel, game: Game, data: DataSet, config: PretrainingConfig, seed: int
) -> Stage[None]:
    """Progress counts rows. Each epoch's last report adds the `val_` metrics."""
    training, held_out = split_matches(data, config.validation_share)
    rows = int(data.lengths[training].sum())
    optimizer, means, updates = Optimizer(model, max_norm=1.0), Means(), 0

    def losses(lanes: Lanes, count: int) -> Iterator[Tensor]:
        """Memory is carried from each segment to the next."""
        memory = model.initial_memory(len(lanes), data.seats)
        for batch in segments(data, lanes, config.segment, count):
            loss, memory = _loss(model, game, data.maps, batch, memory, config, means)
            yield loss

    @torch.no_grad()
    def score(lanes: Lanes) -> None:
        list(losses(lanes, segment_count(lanes, config.segment)))

    with Crew(model.device, config.lanes) as crew:
        for epoch in range(config.epochs):
            lanes = shuffled_lanes(
                data, training, config.lanes, np.random.default_rng([seed, epoch])
            )
            count = segment_count(lanes, config.segment)
            streams = [losses(share, count) for share in _shares(lanes, crew)]
            for index in range(1, count + 1):
                shares = crew.map(lambda stream: optimizer.gradients(next(stream)), streams)
                updates += 1
                warm = min(1.0, updates / max(config.warmup_updates, 1))
                optimizer.descend(shares, config.learning_rate * warm)
                if index % UPDATES_PER_REPORT == 0 and index < count:
                    done = rows * epoch + rows * index // count
                    yield Progress(done, rows * config.epochs, means.take())

            metrics = means.take() | {"epoch": epoch + 1}
            crew.map(score, _shares(whole_lanes(data, held_out, VALIDATION_LANES), crew))
            metrics |= {f"val_{name}": value for name, value in means.take().items()}
            yield Progress(rows * (epoch + 1), rows * config.epochs, metrics)


def _shares(lanes: Lanes, crew: Crew) -> list[Lanes]:
    return [lanes[worker :: crew.size] for worker in range(min(crew.size, len(lanes)))]


def _loss(
    model: WorldModel,
    game: Game,
    maps: Maps,
    batch: dict[str, Tensor],
    memory: Memory,
    config: PretrainingConfig,
    means: Means,
) -> tuple[Tensor, Memory]:
    """The loss of one batch and the memory after it. Adds the batch's metrics to `means`."""
    batch = {name: values.to(model.device) for name, values in batch.items()}
    now = {name: values[:, :-1].flatten(0, 1) for name, values in batch.items()}
    then = {name: values[:, 1:].flatten(0, 1) for name, values in batch.items()}
    first_BT, real_N1, heads = batch["first"][:, :-1], now["real"][:, None], model.spec.heads
    snapshot = Snapshot(*(now[name] for name in Snapshot._fields))
    observation = game.observe(snapshot, maps)
    observation_BT = observation.map(lambda tensor: tensor.unflatten(0, first_BT.shape))
    latents_BTSD, memory = model(observation_BT, first_BT, memory, remember=True)
    latents_NSD = latents_BTSD.flatten(0, 1)
    logits_NSL, values_NS = model.heads(latents_NSD, observation.private)

    # The expert's action is imitated, but the next state follows from the one that was played.
    choices, expert_NSH = Choices(logits_NSL.flatten(0, 1), heads), now["expert_actions"]
    counted_NSH = now["action_masks"] & real_N1[..., None]
    surprise_NSH = -choices.log_prob(expert_NSH.flatten(0, 1)).view(expert_NSH.shape)
    action_loss = masked_mean(surprise_NSH, counted_NSH) * len(heads)
    value_loss = masked_mean((values_NS - now["returns"]).square(), real_N1.expand_as(values_NS))

    continues_N = ~then["first"]
    joined_NSF, flights = (
        model.dynamics.join(latents_NSD, now["actions"]),
        game.flights(snapshot, maps),
    )
    state_loss = change_loss(
        model.dynamics.predict_players(joined_NSF),
        game.player_changes(now["players"], then["players"], now["map_ids"], maps),
        continues_N[:, None],
    ) + change_loss(
        model.dynamics.predict_flights(joined_NSF, flights),
        game.flight_changes(flights, snapshot, then["projectiles"], maps),
        continues_N[flights.rows],
    )

    loss = action_loss + config.state_weight * state_loss + config.value_weight * value_loss
    losses = {"action_loss": action_loss, "state_loss": state_loss, "value_loss": value_loss}
    means.add({"loss": loss, **losses}, real_N1.sum())
    wrong_NSH = choices.likeliest().view(expert_NSH.shape) != expert_NSH
    # Repeating the last action already scores well, so also score where the expert changes its own.
    changed_NSH = (expert_NSH != expert_NSH.roll(1, dims=0)) & counted_NSH.roll(1, dims=0)
    changed_NSH.unflatten(0, first_BT.shape)[:, 0] = False
    changed_NSH &= counted_NSH & ~now["first"][:, None, None]
    means.add({"error_on_change": masked_mean(wrong_NSH, changed_NSH)}, changed_NSH.sum())
    for index, head in enumerate(heads):
        mask_NS = counted_NSH[..., index]
        means.add(
            {f"error_{head.name}": masked_mean(wrong_NSH[..., index], mask_NS)}, mask_NS.sum()
        )
    return loss, memory
