"""Runs one stage on every rank, with the leader's consumer deciding when it goes on."""

import functools
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace

from sparring.core.progress import Stage, State
from sparring.training.ranks import Ranks

GO_ON, GIVE_STATE = {"order": "go on"}, {"order": "give state"}


def lead(ranks: Ranks, jobs: Iterable[State], stage: Stage[None]) -> Stage[None]:
    """Each of `ranks.others` makes its own part of the stage from its job, and `follow`s."""

    def state(gather: Callable[[], State]) -> State:
        ranks.share(GIVE_STATE)
        return gather()

    for rank, job in zip(ranks.others, jobs, strict=True):
        ranks.send(job, rank)
    with closing(stage):
        for progress in stage:
            gathering = functools.partial(state, progress.state) if progress.state else None
            yield replace(progress, state=gathering)
            ranks.share(GO_ON)


def follow(ranks: Ranks, stage: Stage[None]) -> None:
    with closing(stage):
        for progress in stage:
            while ranks.share({}) == GIVE_STATE:
                assert progress.state is not None
                progress.state()
