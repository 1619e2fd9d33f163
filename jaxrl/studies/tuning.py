"""Searches for hyperparameters on some seeds, and reports the winner on others."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.analysis.comparison import Comparison, number
from jaxrl.errors import UserError, import_extra
from jaxrl.run import files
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
      best: the winning values, as text for `--config.` flags.
      tuning_score: its mean on the tuning seeds, which flatters it.
      comparison: of `tuned` with `default`, on the test seeds. This is what to report.
      trials: each one's `values`, and its `score`, which is None if a run failed.
    """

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
    search: Mapping[str, str | Sequence[Any]],
    trials: int = 16,
    tuning_seeds: int = 3,
    seeds: int = 5,
    metric: str | None = None,
    workers: int | None = None,
) -> Tuning:
    """Optuna's TPE search. The same call resumes, and more `trials` go on with it.

    Args:
      search: for each dotted key a list of choices, `"LOW:HIGH"`, or `"LOW:HIGH:log"`. Whole bounds
        give whole values.
      tuning_seeds: of each trial.
      seeds: the test seeds, of the winner and of the config as it was.
      metric: to raise, or to lower if it is named as a loss. By default, success or return.
    """
    optuna = import_extra("optuna", extra="optuna")
    if not search or {"seed", "seeds"} & set(search) or min(trials, tuning_seeds, seeds) < 1:
        raise UserError(
            "A search needs a key other than the seed, a trial, and seeds of both kinds."
        )
    space = {key: _distribution(optuna, key, wish) for key, wish in search.items()}
    base, folder = Point(config, {}), sweeps.claim(workdir)
    for key, one in space.items():  # so that a wrong key or bound is named before any run
        for value in getattr(one, "choices", None) or (one.low, one.high):
            base.with_values({key: str(value)}, "").checked()
    first = str((base.checked().settings.seed + _TUNING_SEED) % 2**32)
    design = {
        "search": {k: repr(v) for k, v in space.items()},
        "tuning_seeds": tuning_seeds,
        "metric": metric,
    }
    sweeps.fix(folder / "search.json", design)
    record = folder / "trials.json"
    past, sign = files.read_json(record) if record.exists() else [], 1
    with contextlib.closing(Pool(workers)) as pool:
        for start in range(0, trials, _AT_ONCE):
            end = min(start + _AT_ONCE, trials)
            proposed = _propose(optuna, space, past[:start], sign)[
                len(past[start:end]) : end - start
            ]
            past += [{"values": values, "score": None} for values in proposed]
            files.write_json(record, past)
            arms = {f"tuning/trial_{n}": past[n] for n in range(start, end)}
            batch = [
                base.with_values(_texts(t["values"]) | {"seed": first}, name)
                for name, t in arms.items()
            ]
            result = sweeps.train(pool, points.seeded(batch, tuning_seeds), folder, film=False)
            if any(result.runs.values()):
                metric, scores = sweeps.final_scores(result, metric)
                sign = -1 if metric.endswith("loss") else 1
                for name, own in scores.items():
                    arms[name]["score"] = float(np.mean(own)) if len(own) == tuning_seeds else None
            files.write_json(record, past)
        if not (scored := [n for n in range(trials) if past[n]["score"] is not None]):
            raise UserError("Every trial failed.")
        best = past[winner := max(scored, key=lambda n: sign * past[n]["score"])]
        tested = {"tuned": base.with_values(_texts(best["values"]), f"test/trial_{winner}")}
        tested["default"] = base.with_values({}, "test/default")
        result = sweeps.train(pool, points.seeded(list(tested.values()), seeds), folder)
    if result.failures:
        raise UserError(
            f"{', '.join(result.failures)} failed, so the winner has no fair test score."
        )
    result = dataclasses.replace(result, runs={k: result.runs[v.folder] for k, v in tested.items()})
    return Tuning(
        _texts(best["values"]), best["score"], sweeps.comparison_of(result, metric), past[:trials]
    )


def _distribution(optuna: Any, key: str, wish: str | Sequence[Any]) -> Any:
    kinds = optuna.distributions
    if not isinstance(wish, str):
        return kinds.CategoricalDistribution(points.as_texts(key, wish))
    low, high, *rest = [*wish.split(":"), ""][:4] + [""] * (":" not in wish)
    try:
        if "".join(rest) not in ("", "log"):
            raise ValueError("only `log` may follow the bounds")
        if re.fullmatch(r"-?\d+ -?\d+", f"{low} {high}"):
            return kinds.IntDistribution(int(low), int(high), log="log" in rest)
        return kinds.FloatDistribution(float(low), float(high), log="log" in rest)
    except ValueError as error:
        raise UserError(
            f"Search {key} over LOW:HIGH, LOW:HIGH:log or a list, not {wish!r}: {error}"
        ) from None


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
