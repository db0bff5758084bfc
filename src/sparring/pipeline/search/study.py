"""Asks Optuna what to try next, and whether a trial is worth finishing.

Its study is made anew from the trials each time, so a resumed sweep asks as an unbroken one does.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import TrialState

from sparring.config.space import Choices, Space, Span
from sparring.pipeline.search.ledger import FINISHED, RUNNING, Trial

RANDOM_TRIALS = 6  # before the sampler learns from results
UNPRUNED_TRIALS, FIRST_PRUNED_LOOK = 3, 3
TRIES, LEARNT_TRIES = 200, 10  # for settings that no trial has had; the later are by chance


class Study:
    def __init__(self, space: Space, trials: Sequence[Trial], sign: int, seed: int) -> None:
        """`trials` may grow. `sign` is -1 if a lower score is better."""
        self._space, self._trials, self._sign, self._seed = space, trials, sign, seed
        self._distributions = {key: _distribution(each) for key, each in space.items()}

    def propose(self) -> dict[str, str] | None:
        """None if all that it thinks of has been tried."""
        seed = int(np.random.default_rng([self._seed, len(self._trials)]).integers(2**31))
        with self._study() as study:
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
            by_chance = optuna.samplers.RandomSampler(seed)
            for tries in range(TRIES):
                asked = study.ask(self._distributions).params
                settings = {key: each.spell(asked[key]) for key, each in self._space.items()}
                if all(settings != trial.settings for trial in self._trials):
                    return settings
                if tries == LEARNT_TRIES:
                    study.sampler = by_chance
        return None

    def is_behind(self, trial: Trial) -> bool:
        """Whether its best so far is below the median of the finished trials, at this point."""
        with self._study() as study:
            own = study.ask()
            for look, value in trial.curve.items():
                own.report(value, int(look))
            return own.should_prune()

    @contextmanager
    def _study(self) -> Iterator[optuna.Study]:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, FIRST_PRUNED_LOOK)
                study = optuna.create_study(direction="maximize", pruner=pruner)
                study.add_trials(self._told(t) for t in self._trials if t.state != RUNNING)
                yield study
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _told(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """A failure counts as pruned, so that the sampler keeps away from what diverges."""
        read = {key: each.read(trial.settings[key]) for key, each in self._space.items()}
        inside = {key: value for key, value in read.items() if value is not None}
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if trial.state == FINISHED else TrialState.PRUNED,
            value=None if trial.score is None else self._sign * trial.score,
            params=inside,
            distributions={key: self._distributions[key] for key in inside},
            intermediate_values={int(look): value for look, value in trial.curve.items()},
        )


def _distribution(span: Span | Choices) -> distributions.BaseDistribution:
    if isinstance(span, Choices):
        return distributions.CategoricalDistribution(span.options)
    if span.whole:
        return distributions.IntDistribution(int(span.low), int(span.high), span.log)
    return distributions.FloatDistribution(span.low, span.high, span.log)
