"""Compares methods, and says in words what the scores do and do not show."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl.analysis import scores as loading
from jaxrl.analysis.arms import Source
from jaxrl.analysis.formatting import number, plain, span
from jaxrl.errors import UserError, suggest
from jaxrl.run import files
from jaxrl.stats import aggregates, sequential, verdicts
from jaxrl.stats.aggregates import Interval

DESIGN = "adastop.json"  # in a sweep that adds seeds until it can decide
_AGGREGATES = ("iqm", "median", "mean", "optimality_gap")
_TRUSTWORTHY_SEEDS = 10  # for a bootstrap interval
_MOST_PAIRS = 10  # that are printed
_THRESHOLDS, _PROFILE_REPLICATES = 41, 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `compare` returns. Print it for the table, or call `as_dict` for every number.

    Attributes:
      scores: `scores[method][task]`, each `[runs]`. A lone task is named `""`.
      metric: what they measure.
    """

    scores: Mapping[str, Mapping[str, np.ndarray]]
    metric: str
    _table: loading.Table
    _sign: int
    _baseline: str | None
    _alpha: float
    _design: Mapping[str, int]
    _stopped_early: bool

    @property
    def verdict(self) -> str:
        """One line."""
        if not self._pairs:
            return "There is only one method, so there is nothing to compare it with."
        if self._stopped_early and self._adastop:
            return f"By AdaStop: {'; '.join(self._decisions())}."
        if len(self._pairs) == 1:
            return self._sentence(*self._pairs[0])
        best = max(self.scores, key=lambda name: self._sign * aggregates.mean(self.scores[name]))
        focus = self._baseline or best
        words = {"supported": "better than", "contradicted": "worse than"}
        groups: dict[str, list[str]] = {}
        for other in (name for name in self.scores if name != focus):
            found = self._judge(focus, other)
            few = "on too few seeds to set against" * (found.seeds < verdicts.FEWEST_SEEDS)
            groups.setdefault(few or words.get(found.outcome, "not told apart from"), []).append(
                other
            )
        said = " and ".join(f"{how} {', '.join(names)}" for how, names in groups.items())
        return f"{focus}{'' if self._baseline else ', with the best mean,'} is {said}."

    def as_dict(self) -> dict[str, Any]:
        """What `jaxrl compare --json` prints. An interval is `{estimate, low, high}`."""
        thresholds, profiles = self._profiles
        methods = {
            name: {"runs": {task: len(runs) for task, runs in self.scores[name].items()}}
            | self._aggregates[name]
            | {"profile": profiles[name]}
            for name in self.scores
        }
        pairs = [
            {"method": x, "against": y, "sentence": self._sentence(x, y)}
            | {"outcome": self._judge(x, y).outcome, "difference": self._difference(x, y)}
            | {"probability_of_improvement": self._improvement(x, y)}
            for x, y in self._pairs
        ]
        adastop = self._adastop and {
            **self._design,
            "pairs": [decision._asdict() for decision in self._adastop.pairs],
            "waiting": self._adastop.waiting,
        }
        return plain(
            {"metric": self.metric, "verdict": self.verdict, "alpha": self._alpha}
            | {"methods": methods, "thresholds": thresholds, "pairs": pairs, "adastop": adastop}
            | {"base": self._base, "notes": self._notes}
        )

    def __str__(self) -> str:
        header, *rows = self._rows()
        widths = [max(len(row[n]) for row in (header, *rows)) for n in range(len(header))]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]
        blocks = [table, self._details(), self._notes, [self.verdict]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    __repr__ = __str__

    def _rows(self) -> list[list[str]]:
        shown = _AGGREGATES if self._is_normalised else _AGGREGATES[:-1]
        rows = [[self.metric, "runs", *(n.replace("_", " ").replace("iqm", "IQM") for n in shown)]]
        for name, own in self.scores.items():
            cells = [span(self._aggregates[name][key]) for key in shown]
            rows.append([name, str(sum(map(len, own.values()))), *cells])
        return rows

    def _details(self) -> list[str]:
        lines = [f"Brackets are {100 - 100 * self._alpha:g}% bootstrap intervals."]
        if self._base is not None:
            lines.append(
                f"The base model at its best temperature has a pass@1 of {number(self._base)}."
            )
        if len(self._pairs) > _MOST_PAIRS:
            return [*lines, "--json gives every pair, and --baseline fewer of them."]
        shared = " The pairs share one error rate." * bool(self._pairs[1:])
        if self._pairs:
            lines += [
                "",
                f"The lead in the mean (Welch), and the chance that a run is better.{shared}",
            ]
        for x, y in (
            p if self._judge(*p).difference.estimate >= 0 else p[::-1] for p in self._pairs
        ):
            lead, chance = self._judge(x, y).difference, self._improvement(x, y)
            lines.append(f"  {x} over {y}: {span(lead)}, {span(chance)}")
        if self._adastop and not self._stopped_early:
            lines += [
                "",
                "AdaStop, in at most {rounds} rounds of {round_size}:".format(**self._design),
            ]
            lines += [f"  {decision}" for decision in self._decisions()]
        return lines

    def _decisions(self) -> Iterator[str]:
        assert self._adastop
        for (x, y), higher, runs in self._adastop.pairs:
            if higher:
                better, worse = (x, y) if (higher == x) == (self._sign > 0) else (y, x)
                yield f"{better} is better than {worse}, after {runs} runs each"
            else:
                ending = "need more than" if self._adastop.waiting else "are not told apart by"
                yield f"{x} and {y} {ending} {runs} runs each"

    def _sentence(self, x: str, y: str) -> str:
        outcome, (gain, low, high), seeds = self._judge(x, y)
        if seeds < verdicts.FEWEST_SEEDS:
            return (
                f"Too few seeds to tell {x} from {y}: one has only {seeds}. "
                f"Run at least {verdicts.FEWEST_SEEDS} of each, and better 5."
            )
        if outcome == "contradicted" or gain < 0:
            x, y, gain, low, high = y, x, -gain, -high, -low
        amount = f"{span(Interval(gain, low, high))} in {self.metric}"
        if outcome == "inconclusive":
            return f"These seeds cannot tell {x} from {y}: a lead of {amount} may be chance."
        return f"{x} is better than {y}, by {amount}."

    def _judge(self, x: str, y: str) -> verdicts.Verdict:
        """Of `x` being better. The pairs share `alpha`, so that many arms find no more by luck."""
        first, second = (self.scores[name] for name in (x, y)[:: self._sign])
        return verdicts.verdict(first, second, alpha=self._alpha / len(self._pairs))

    def _difference(self, x: str, y: str) -> Interval:
        return self._judge(*(x, y)[:: self._sign]).difference

    def _improvement(self, x: str, y: str) -> Interval:
        sides = (self.scores[name] for name in (x, y)[:: self._sign])
        return self._bootstrap(aggregates.probability_of_improvement, *sides, replicates=2000)

    def _bootstrap(self, statistic: Any, *scores: Any, **options: Any) -> Interval:
        found = aggregates.bootstrap(statistic, *scores, alpha=self._alpha, **options)
        alone = any(len(runs) < 2 for own in scores for runs in own.values())
        return Interval(found.estimate, -math.inf, math.inf) if alone else found

    @functools.cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        if self._baseline:
            return [(name, self._baseline) for name in self.scores if name != self._baseline]
        return list(itertools.combinations(self.scores, 2))

    @functools.cached_property
    def _aggregates(self) -> dict[str, dict[str, Interval]]:
        return {
            name: {key: self._bootstrap(getattr(aggregates, key), own) for key in _AGGREGATES}
            for name, own in self.scores.items()
        }

    @functools.cached_property
    def _profiles(self) -> tuple[np.ndarray, dict[str, Interval]]:
        low, high = self._pooled.min(), self._pooled.max()
        thresholds = low + ((high - low) or 1) * np.linspace(-0.05, 1.05, _THRESHOLDS)
        profile = functools.partial(aggregates.performance_profile, thresholds=thresholds)
        return thresholds, {
            name: self._bootstrap(profile, own, replicates=_PROFILE_REPLICATES)
            for name, own in self.scores.items()
        }

    @functools.cached_property
    def _adastop(self) -> sequential.Decisions | None:
        """It is defined for one task."""
        each = {name: list(own.values()) for name, own in self.scores.items()}
        if not self._pairs or any(len(own) > 1 for own in each.values()):
            return None
        runs, design = {name: own[0] for name, own in each.items()}, self._design
        found = sequential.adastop(
            runs, round_size=design["round_size"], rounds=design["rounds"], alpha=self._alpha
        )
        return found if any(decision.runs for decision in found.pairs) else None

    @functools.cached_property
    def _base(self) -> float | None:
        """The starting model's score at its best temperature. Of several models, the best's."""
        arms = (
            self._table.arms.values()
            if self.metric.startswith(("eval/success", "eval/pass@"))
            else []
        )
        each: Any = ([m.lines[0].get("eval/base_success") for m in arm if m.lines] for arm in arms)
        return max((float(np.mean(own)) for own in each if own and None not in own), default=None)

    @functools.cached_property
    def _notes(self) -> list[str]:
        notes, tasks = list(self._table.notes), list(next(iter(self.scores.values())))
        fewest = min(len(runs) for own in self.scores.values() for runs in own.values())
        if 1 < fewest < _TRUSTWORTHY_SEEDS:
            notes.append(
                f"With {fewest} seeds, bootstrap intervals are too narrow. Trust the verdict."
            )
        decided = (
            {frozenset(d.pair) for d in self._adastop.pairs if d.higher} if self._adastop else set()
        )
        unsure = {frozenset(p) for p in self._pairs if self._judge(*p).outcome == "inconclusive"}
        if decided & unsure and not self._stopped_early:
            notes.append(
                "AdaStop finds a difference that the verdict does not. It asks whether runs differ "
                "at all, and the verdict whether their means do, which one odd run can hide."
            )
        sizes = [max(np.abs(own[task]).max() for own in self.scores.values()) for task in tasks]
        if max(sizes) > 3 * min(sizes) and not self._is_normalised:
            notes.append("The tasks' scales differ, so the largest dominates. Give each a --range.")
        return notes

    @property
    def _pooled(self) -> np.ndarray:
        return np.concatenate([runs for own in self.scores.values() for runs in own.values()])

    @property
    def _is_normalised(self) -> bool:
        return self._sign > 0 and -0.5 <= np.median(self._pooled) <= 2


def compare(
    *sources: Source | Mapping[str, Any],
    metric: str | None = None,
    baseline: str | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    lower_is_better: bool | None = None,
    alpha: float = 0.05,
    round_size: int | None = None,
    rounds: int | None = None,
) -> Comparison:
    """Compares final scores.

    Args:
      sources: runs, folders that hold runs, tables, or a dict that names any of these or
        `[runs, tasks]` arrays.
      metric: a logged key or a table's column. By default, held-out success or return.
      baseline: compares the others with this method only, which takes fewer seeds.
      ranges: for each task, the scores that count as 0 and 1.
      lower_is_better: by default, true of a metric named as a loss or an error.
      alpha: the chance allowed for any false difference.
      round_size: AdaStop's runs in a round, 5 by default.
      rounds: the most that it takes, 6 by default.
    """
    if not 0 < alpha < 1:
        raise UserError(f"alpha must lie between 0 and 1, not {alpha}.")
    table = loading.load(sources, metric)
    scores = table.arrays()
    tasks = list(dict.fromkeys(task for own in scores.values() for task in own))
    for (name, own), task in itertools.product(scores.items(), tasks):
        if task not in own:
            raise UserError(f"{name} has no score on {task or 'the unnamed task'}, unlike another.")
        own[task] = _normalised(own[task], task, ranges, tasks) if ranges else own[task]
    if baseline is not None and baseline not in scores:
        raise UserError(f"There is no method {baseline!r}. {suggest(baseline, scores)}")
    given = {"round_size": round_size, "rounds": rounds}
    design = {key: value for key, value in given.items() if value is not None}
    if stored := _stored_design(table):
        asked = design | {"metric": table.metric, "alpha": alpha}
        if changed := [key for key in asked if asked[key] != stored.get(key, asked[key])]:
            table.notes.append(
                f"These runs stopped once AdaStop had decided, with another {changed[0]}. "
                "That makes this comparison a little too sure of itself."
            )
        design = {key: stored[key] for key in given} | design
        stored = None if changed else stored
    return Comparison(
        scores=scores,
        metric=table.metric if not ranges else f"normalised {table.metric}",
        _table=table,
        _sign=sign_of(table.metric, lower_is_better),
        _baseline=baseline,
        _alpha=alpha,
        _design={"round_size": 5, "rounds": 6} | design,
        _stopped_early=bool(stored),
    )


def sign_of(metric: str, lower_is_better: bool | None) -> int:
    """1 if more of it is better, and -1 if less is."""
    is_a_cost = metric.endswith(("loss", "error", "cross_entropy"))
    return -1 if (is_a_cost if lower_is_better is None else lower_is_better) else 1


def _stored_design(table: loading.Table) -> Any:
    """That of a sweep which added seeds until it could decide, however its runs were named."""
    folders = (
        folder for arm in table.arms.values() for folder in list(arm[0].run.path.parents)[:4]
    )
    inside = (f for f in dict.fromkeys(folders) if not files.is_remote(f) or len(f.parts) > 3)
    return next((files.read_json(f / DESIGN) for f in inside if (f / DESIGN).exists()), None)


def _normalised(
    runs: np.ndarray, task: str, ranges: Mapping[str, Any], tasks: list[str]
) -> np.ndarray:
    if task not in ranges and len(tasks) + len(ranges) > 2:
        raise UserError(f"There is no range for the task {task!r}. The tasks are {tasks}.")
    low, high = ranges.get(task) or next(iter(ranges.values()))
    if not low < high:
        raise UserError(
            f"The range of {task or 'the task'} must rise, not go from {low} to {high}."
        )
    return (runs - low) / (high - low)
