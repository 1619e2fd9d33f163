"""Scores samples in the background, while others are still being written."""

from collections.abc import Callable, Mapping, Sequence
from concurrent import futures

import numpy as np

from jaxrl.run import hosts
from jaxrl.tasks import calls
from jaxrl.tasks.scoring import Sample, Scorer
from jaxrl.tasks.workers import Outcome

Known = Mapping[str, Mapping[int, Outcome]]  # by a reward's name, and then by sample


class EarlyScores:
    """Which samples it gets to depends on the clock, but their scores do not."""

    def __init__(self, scorers: Sequence[Scorer], sample: Callable[[int], Sample]) -> None:
        self._scorers, self._sample = scorers, sample
        self._begun: set[int] = set()
        self._jobs: list[futures.Future[Known]] = []

    def begin(self, ready: np.ndarray) -> None:
        """Takes up this host's share of the `[sample]` flags, unless it is busy or has failed."""
        if not self._scorers or any(not j.done() or j.exception() for j in self._jobs[-1:]):
            return
        rows = (row for row in np.flatnonzero(ready).tolist() if row not in self._begun)
        new = {row: self._sample(row) for row in rows if row % hosts.count() == hosts.index()}
        self._begun.update(new)
        slow = {one: {k: v for k, v in new.items() if one.is_slow(v)} for one in self._scorers}
        if any(slow.values()):
            self._jobs.append(calls.begin(_score, slow))

    def outcomes(self, rows: Sequence[int]) -> Known:
        """Waits for what every host has begun. Samples are numbered by their place in `rows`."""
        if not self._scorers:
            return {}
        jobs = [job for own in hosts.each(lambda: [j.result() for j in self._jobs]) for job in own]
        place = {row: index for index, row in enumerate(rows)}
        return {
            one.name: {place[row]: found for job in jobs for row, found in job[one.name].items()}
            for one in self._scorers
        }


def _score(work: Mapping[Scorer, Mapping[int, Sample]]) -> Known:
    return {
        scorer.name: dict(zip(own, scorer.score(list(own.values())), strict=True))
        for scorer, own in work.items()
    }
