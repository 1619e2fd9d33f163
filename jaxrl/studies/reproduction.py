"""Runs a claim's arms, and gives its verdict."""

import csv
import dataclasses
import io
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl import configs
from jaxrl.analysis import compare
from jaxrl.analysis.comparison import Comparison
from jaxrl.analysis.formatting import number, plain, span
from jaxrl.errors import UserError
from jaxrl.papers import claims
from jaxrl.papers.claims import Claim, Samples
from jaxrl.run import files
from jaxrl.run.results import Run
from jaxrl.stats import verdicts
from jaxrl.studies import points, sweeps

_HARDLY = 0.01  # of the logged lines or studies


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """What `reproduce` returns.

    Attributes:
      verdict: `supported`, `contradicted` or `inconclusive`, at this scale.
      comparison: of the arms, for plots.
      judged: of what the verdict rests on: the arms again, or what the claim derives from them.
      result: as in the folder's `result.json`.
    """

    verdict: str
    comparison: Comparison
    judged: Comparison
    result: Mapping[str, Any]

    def __repr__(self) -> str:
        result = self.result
        lines = [result["statement"], ""]
        for name, own in self.judged.scores.items():
            lines.append(f"  {name}: {span(verdicts.mean_interval(own))}, from {len(own[''])}")
        if self.comparison._base is not None:
            lines.append(f"  base pass@1, at its best temperature: {number(self.comparison._base)}")
        for name, ends in result["differences"].items():
            known = [np.inf if end is None else end for end in ends.values()]
            lines.append(f"  {name}: {span(verdicts.Interval(*known))}")
        for name, own in result["fired"].items():
            often = f"above 0 in {own['share']:.0%} of cases, {number(own['mean'])} on average"
            lines.append(f"  {result['mechanism']} ({name}): {often}")
        lines += ["  That is so seldom that this tests nothing."] * result["hardly_fired"]
        return "\n".join([*lines, "", f"Verdict: {self.verdict}."])


def reproduce(
    paper: Claim | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    *,
    seeds: int | None = None,
    workers: int | None = None,
) -> Reproduction:
    """Runs a claim as a sweep, and writes `scores.csv` and `result.json` beside the runs.

    `paper` is a `Claim`, or a bundled paper or a file with `get_claim`, with an optional `:scale`.
    """
    claim = paper if isinstance(paper, Claim) else configs.load_claim(paper)
    arms = points.arms(claim.arms, {}, {})
    done = sweeps.run(arms, workdir, claim.seeds if seeds is None else seeds, workers)
    if done.failures:
        raise UserError(
            f"There is no verdict, since runs failed: {', '.join(done.failures)}. "
            "The same command tries them again."
        )
    runs, comparison = done.runs, sweeps.comparison_of(done, claim.metric)
    scores = {name: own[""] for name, own in comparison.scores.items()}
    samples, fired = _samples(claim, scores)
    if claim.mechanism and not claim.derive:
        fired = _fired(claim.mechanism, runs)
    verdict, differences = judge(claim, scores)
    manifests = [run.manifest for own in runs.values() for run in own]
    command = ["jaxrl", "reproduce", str(paper), *[f"--seeds={seeds}"] * (seeds is not None)]
    result = {
        "paper": claim.paper,
        "statement": claim.statement,
        "verdict": verdict,
        "metric": claim.metric,
        "differences": differences,
        "mechanism": claim.mechanism,
        "fired": fired,
        "hardly_fired": bool(fired) and max(own["share"] for own in fired.values()) < _HARDLY,
        "seeds": len(manifests) // len(runs),
        "command": None if isinstance(paper, Claim) else shlex.join(command),
        "commits": sorted({manifest["commit"] or "unknown" for manifest in manifests}),
        "packages": manifests[0]["packages"],
        "hardware": manifests[0]["hardware"],
    }
    files.write_json(done.path / "result.json", result := plain(result))
    files.write_bytes(done.path / "scores.csv", _table(runs, scores).encode())
    judged = compare(samples, metric="outcome of a study") if claim.derive else comparison
    return Reproduction(verdict, comparison, judged, result)


def judge(claim: Claim, scores: Samples) -> tuple[str, dict[str, verdicts.Interval]]:
    """It must hold against every other arm. To fail against any one, it must do so clearly."""
    samples = _samples(claim, scores)[0]
    subject = claims.subject(claim, list(samples))
    others = {f"{subject} minus {name}": own for name, own in samples.items() if name != subject}

    def each(alpha: float) -> list[verdicts.Verdict]:
        return [
            verdicts.verdict(samples[subject], own, margin=claim.margin, alpha=alpha)
            for own in others.values()
        ]

    usual, shared = each(0.05), each(0.05 / len(others))
    holds = all(found.outcome == "supported" for found in usual)
    fails = any(found.outcome == "contradicted" for found in shared)
    verdict = "supported" if holds else "contradicted" if fails else "inconclusive"
    return verdict, {name: found.difference for name, found in zip(others, usual, strict=True)}


def _samples(claim: Claim, scores: Samples) -> tuple[Samples, dict[str, Any]]:
    if claim.derive is None:
        return scores, {}
    derived = dict(claim.derive(scores))
    if not all(map(len, derived.values())):
        raise UserError("There are too few seeds for even one of this claim's studies.")
    return derived, {"studies": _rate(derived.pop(claim.mechanism))} if claim.mechanism else {}


def _fired(key: str, arms: Mapping[str, Sequence[Run]]) -> dict[str, Any]:
    """Over the logged steps of each arm that logs it."""
    lines = {name: [line for run in runs for line in run.metrics] for name, runs in arms.items()}
    logged = {
        name: [line[key] for line in own if line.get(key) is not None]
        for name, own in lines.items()
    }
    if not any(logged.values()):
        raise UserError(f"No arm logs the claim's mechanism, {key}. The runs are kept.")
    return {name: _rate(np.array(values)) for name, values in logged.items() if values}


def _rate(values: np.ndarray) -> dict[str, float]:
    return {"share": float(np.mean(values > 0)), "mean": float(np.mean(values))}


def _table(runs: Mapping[str, Sequence[Run]], scores: Samples) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["method", "seed", "score"])
    for name, own in runs.items():
        writer.writerows(
            [name, run.config["seed"], score]
            for run, score in zip(own, scores[name].tolist(), strict=True)
        )
    return text.getvalue()
