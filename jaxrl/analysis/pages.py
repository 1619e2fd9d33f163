"""One HTML page on some runs. It holds no script, and loads nothing."""

import base64
import io
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from jaxrl.analysis import arms, forecasts, pass_rates, plots
from jaxrl.analysis.comparison import Comparison
from jaxrl.analysis.formatting import number
from jaxrl.run import files
from jaxrl.run import folder as layout

_CURVES = ["train/reward", "train/return", "train/loss", "train/entropy", "train/length"]
_CURVES += ["eval/forecast_error"]
_SAMPLES = 3


def report(comparison: Comparison, out: str | os.PathLike[str]) -> Path:
    """Writes the verdict, curves, config differences, samples and commands of a comparison."""
    found = comparison._table.arms
    settings = {name: arm[0].settings(with_task=not arm[0].task) for name, arm in found.items()}
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(template)
    text = page.render(
        verdict=comparison.verdict,
        metric=comparison.metric,
        rows=comparison._rows(),
        details=comparison._details(),
        notes=comparison._notes,
        pictures={title: _embedded(figure) for title, figure in _figures(comparison).items()},
        arms=list(found),
        differences=arms.differences(settings),
        samples={name: own for name, arm in found.items() if (own := _samples(arm[0]))},
        episodes={name: gif for name, arm in found.items() if (gif := _episode(arm))},
        imagined={
            name: _embedded(forecasts.plot_imagined(arm[0].run))
            for name, arm in found.items()
            if forecasts.latest(arm[0].run)
        },
        runs=[
            _run(name, member, comparison._table.metric)
            for name, arm in found.items()
            for member in arm
        ],
    )
    with files.reaching(target := files.locate(out), "write"):
        files.write_bytes(target, text.encode(errors="backslashreplace"))
    return target


def _figures(comparison: Comparison) -> dict[str, Figure]:
    members = [member for arm in comparison._table.arms.values() for member in arm]
    logged = {k for m in members for line in m.lines for k, v in line.items() if v is not None}
    keys = [key for key in dict.fromkeys([comparison._table.metric, *_CURVES]) if key in logged]
    keys += sorted(key for key in logged - {*keys} if re.fullmatch(r"eval/task_\d+/return", key))
    if "train/reward" in keys and "train/loss" in keys[1:]:  # a surrogate's value says little
        keys.remove("train/loss")
    figures = {key: plots.plot_curves(comparison, metric=key) for key in keys[:1]}
    figures |= {"Final scores": plots.plot_scores(comparison)}
    figures |= {"Performance profile": plots.plot_profiles(comparison)}
    if any(
        m.is_finished and m.config.get("eval_samples", 1) > 1 and pass_rates.successes(m.run)
        for m in members[:1]
    ):
        figures["pass@k"] = plots.plot_pass_at_k(comparison)
    return figures | {key: plots.plot_curves(comparison, metric=key) for key in keys[1:]}


def _embedded(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(picture.getvalue()).decode()


def _samples(member: arms.Member) -> list[dict[str, Any]]:
    """Held-out prompts, each with its completions from the first and last evaluation."""
    held_out = [sample for sample in member.run.samples if sample.get("split") == "eval"]
    steps = sorted({sample["step"] for sample in held_out[:1] + held_out[-1:]})
    columns = ([s for s in held_out if s["step"] == step][:_SAMPLES] for step in steps)
    return [
        {"prompt": _prompt(own[0]["prompt"]), "completions": own}
        for own in zip(*columns, strict=False)
    ]


def _prompt(prompt: Any) -> str:
    return (
        prompt
        if isinstance(prompt, str)
        else "\n".join(f"{m['role']}: {m['content']}" for m in prompt)
    )


def _episode(arm: list[arms.Member]) -> str | None:
    file = next((f for member in arm if (f := member.run.path / layout.EPISODE).exists()), None)
    return base64.b64encode(file.read_bytes()).decode() if file else None


def _run(name: str, member: arms.Member, metric: str) -> Mapping[str, Any]:
    path, manifest = member.run.path, member.run.manifest
    near = isinstance(path, Path) and path.is_relative_to(Path.cwd())
    saved = f"{os.path.relpath(path) if near else path}/{layout.CONFIG}"
    again = f"runs/again/{path.parent.name}/{path.name}"
    return {
        "arm": " ".join(filter(None, [name, member.task])),
        "seed": member.config["seed"],
        "score": number(member.lines[-1][metric]) if member.is_finished else "unfinished",
        "version": " ".join([manifest["packages"]["jaxrl"], (manifest["commit"] or "")[:10]]),
        "command": shlex.join(["jaxrl", "train", saved, "--workdir", again]),
    }
