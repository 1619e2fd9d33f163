"""Searches for hyperparameters on some seeds, and reports the winner on others."""

import contextlib
import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxrl.analysis.arms import SEARCH, TUNING
from jaxrl.analysis.comparison import Comparison, sign_of
from jaxrl.analysis.formatting import number
from jaxrl.errors import UserError, import_extra
from jaxrl.run import files, saved_config
from jaxrl.studies import points, sweeps
from jaxrl.studies.points import Point
from jaxrl.studies.pool import Pool

_TUNING_SEED = 1_000_000  # added to the config's, so that no test seed is ever tuned on
_AT_ONCE = 4  # trials; it is fixed so that the search does not depend on the machine
_RANDOM_TRIALS = 8


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `tune` returns.

    Attributes:
      config: the winner.
      best: its values, as text for `--config.` flags.
      tuning_score: its mean on the tuning seeds, which flatters it.
      comparison: of `tuned` with `default`, on the test seeds. This is what to report.
      trials: each one's `values`, and its `score`, which is None if a run failed.
    """

    config: ConfigDict
    best: Mapping[str, str]
    tuning_score: float
    comparison: Comparison
    trials: Sequence[Mapping[str, Any]]

    def __repr__(self) -> str:
        flags = " ".join(f"--config.{key}={value}" for key, value in self.best.items())
        test = self.comparison.scores["tuned"][""].mean()
        return (
            f"The best of {len(self.trials)} trials: {flags}\n"
            f"It scored {number(self.tuning_score)} on the tuning seeds and {number(test)} on new "
            f"ones. Report the second.\n\n{self.comparison}"
        )


def tune(
    config: sweeps.Arm,
    workdir: str | os.PathLike[str],
    *,
    search: Mapping[str, str | list[Any]],
    trials: int = 16,
    tuning_seeds: int = 3,
    seeds: int = 5,
    metric: str | None = None,
    lower_is_better: bool | None = None,
    workers: int | None = None,
) -> Tuning:
    """Optuna's TPE search. The same call resumes, and more `trials` go on with it.

    Args:
      search: for each dotted key a list of choices, `"LOW:HIGH"`, or `"LOW:HIGH:log"`.
      tuning_seeds: of each trial.
      seeds: the test seeds, of the winner and of the config as it was.
      metric: by default, held-out success or return.
      lower_is_better: by default, true of a metric named as a loss or an error.
    """
    optuna = import_extra("optuna", extra="optuna")
    if not search or {"seed", "seeds"} & set(search) or min(trials, tuning_seeds, seeds) < 1:
        raise UserError(
            "A search needs a key other than the seed, a trial, and seeds of both kinds."
        )
    base, folder = Point(config, {}), sweeps.claim(workdir)
    points.seeded([base], seeds)  # which would otherwise be refused only after the search
    points.seeded([base], tuning_seeds, "--tuning-seeds")
    space = {key: _distribution(optuna, base, key, wish) for key, wish in search.items()}
    first = {"seed": str((base.checked().settings.seed + _TUNING_SEED) % 2**32)}
    record = folder / "trials.json"
    past = files.read_json(record) if record.exists() else []
    if all(trial["score"] is None for trial in past):  # nothing has been learned from it yet
        past = []
        files.remove(folder / SEARCH)
    identity = hashlib.sha256(saved_config.essence(base.checked()).encode()).hexdigest()[:12]
    design = {"config": identity, "search": repr(space), "tuning_seeds": tuning_seeds}
    sweeps.fix(folder / SEARCH, design | {"metric": metric, "lower_is_better": lower_is_better})

    def arm(values: Mapping[str, Any], place: str, name: str) -> Point:
        """Named by its values, so that a repeated trial trains nothing."""
        own = points.folder_name(
            ",".join(f"{k}={v}" for k, v in _texts(values).items()) or "default"
        )
        return Point(
            config,
            _texts(values) | (first if place == TUNING else {}),
            f"{place}/{own}",
            name or own,
        )

    sign = 1
    with contextlib.closing(Pool(workers)) as pool:
        for start in range(0, trials, _AT_ONCE):
            end = min(start + _AT_ONCE, trials)
            new = _propose(optuna, space, past[:start], sign)[len(past[start:end]) : end - start]
            past += [{"values": values, "score": None} for values in new]
            batch = [arm(trial["values"], TUNING, "") for trial in past[start:end]]
            distinct = list({one.folder: one for one in batch}.values())
            result = sweeps.train(pool, points.seeded(distinct, tuning_seeds), folder, film=False)
            scores: dict[str, list[float]] = {}
            if any(result.runs.values()):
                metric, scores = sweeps.final_scores(result, metric)
                sign = sign_of(metric, lower_is_better)
            for trial, one in zip(past[start:end], batch, strict=True):
                own = scores.get(one.arm, [])
                trial["score"] = float(np.mean(own)) if len(own) == tuning_seeds else None
            files.write_json(record, past)
        if not (scored := [trial for trial in past[:trials] if trial["score"] is not None]):
            raise UserError("Every trial failed.")
        best = max(scored, key=lambda trial: sign * trial["score"])
        tested = [arm(best["values"], "test", "tuned"), arm({}, "test", "default")]
        result = sweeps.train(pool, points.seeded(tested, seeds), folder)
    if result.failures:
        raise UserError(f"{', '.join(result.failures)} failed, so there is no fair test score.")
    comparison = sweeps.comparison_of(result, metric, lower_is_better=sign < 0)
    return Tuning(tested[0].load(), tested[0].overrides, best["score"], comparison, past[:trials])


def _distribution(optuna: Any, base: Point, key: str, wish: str | list[Any]) -> Any:
    """Checked against the config, so that a wrong key or bound is named before any run."""
    kinds, forms = optuna.distributions, f"Search {key} over LOW:HIGH, LOW:HIGH:log or a list"

    def check(*values: Any) -> None:
        for value in values:
            base.with_values({key: str(value)}, "").checked()

    if isinstance(wish, list):
        check(*(choices := points.as_texts(key, wish)))
        return kinds.CategoricalDistribution(choices)
    if not (isinstance(wish, str) and (match := re.fullmatch("([^:]+):([^:]+)(:log)?", wish))):
        raise UserError(f"{forms}, not {wish!r}.")
    check(match[1], match[2])
    try:
        low, high, log = float(match[1]), float(match[2]), bool(match[3])
        try:
            check(low + min(high - low, 1) / 2)
        except UserError:  # the option is a whole number
            return kinds.IntDistribution(int(low), int(high), log=log)
        return kinds.FloatDistribution(low, high, log=log)
    except ValueError as error:
        raise UserError(f"{forms}, not {wish!r}: {error}") from None


def _propose(optuna: Any, space: Any, past: Sequence[Any], sign: int) -> list[dict[str, Any]]:
    """It depends on the finished trials alone, so a search that resumes goes the same way."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=len(past), n_startup_trials=_RANDOM_TRIALS)
    study = optuna.create_study(sampler=sampler, direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    for trial in past:  # one that failed counts as the worst, so that the search leaves its region
        value = -np.inf if trial["score"] is None else sign * trial["score"]
        study.add_trial(
            optuna.create_trial(params=trial["values"], distributions=space, value=value)
        )
    return [study.ask(space).params for _ in range(_AT_ONCE)]


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {k: f"{v:.4g}" if isinstance(v, float) else str(v) for k, v in values.items()}
