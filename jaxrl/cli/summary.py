"""What the command line prints about a run."""

import argparse
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.run.results import Run

_ROWS = {
    "eval/success": ("success (right and stopped)", ".1%"),
    "eval/accuracy": ("answer right", ".1%"),
    "eval/stopped": ("stopped cleanly", ".1%"),
    "eval/accuracy_when_stopped": ("right, of those that stopped", ".1%"),
    "eval/reward": ("reward", ".3f"),
    "eval/loss": ("loss", ".3f"),
    "eval/preference_accuracy": ("chosen ranked above rejected", ".1%"),
    "eval/preference_loss": ("preference loss", ".3f"),
}


def of_training(run: "Run", picture: Path | None, args: argparse.Namespace) -> str:
    lines = [*_before_and_after(run), *_returns(run), *_samples(run), ""]
    if picture:
        lines += [f"Learning curves: {_short(picture)}", ""]
    return "\n".join([*lines, "Next:", *(f"  {command}" for command in _next(run, args))])


def of_metrics(metrics: Mapping[str, Any]) -> str:
    width = max(map(len, metrics)) + 2
    forms = {name: "d" if isinstance(value, int) else ".4f" for name, value in metrics.items()}
    return "\n".join(f"{k:{width}}{_number(v, forms[k])}" for k, v in metrics.items())


def _before_and_after(run: "Run") -> Iterator[str]:
    if evaluated := [line for line in run.metrics if "eval/problems" in line]:
        first, last = evaluated[0], evaluated[-1]
        samples = f" x {run.config['eval_samples']} samples" * ("eval/length" in last)
        title = f"Held out: {last['eval/problems']} problems{samples}"
        yield f"\n{title:40}{'before':>8}{'after':>8}"
        for key, (label, form) in _ROWS.items():
            if key in last:
                yield f"  {label:38}{_number(first.get(key), form):>8}{_number(last[key], form):>8}"


def _returns(run: "Run") -> Iterator[str]:
    rows = {f"seed {seed}": own for seed, own in run.seeds.items()}
    rows |= {"mean": run} if len(rows) > 1 else {}
    if run.config.get("eval_episodes"):
        title = f"Return over {run.config['eval_episodes']} fresh episodes"
        yield f"\n{title:36}{'before':>10}{'after':>10}"
        for label, own in rows.items():
            first, *_, last = [
                line["eval/return"] for line in own.metrics if "eval/return" in line
            ] * 2
            yield f"  {label:34}{_number(first, '.2f'):>10}{_number(last, '.2f'):>10}"


def _samples(run: "Run") -> Iterator[str]:
    held_out = [sample for sample in run.samples if sample.get("split") == "eval"]
    ends = {"before": 0, "after": held_out[-1]["step"] if held_out else 0}
    columns = ([s for s in held_out if s["step"] == step][:2] for step in ends.values())
    for pair in zip(*columns, strict=False):
        prompt = pair[0]["prompt"]
        yield f"\n{_line(prompt if isinstance(prompt, str) else prompt[-1]['content'])}"
        for when, sample in zip(ends, pair, strict=True):
            notes = [{1: "right", 0: "wrong"}.get(sample.get("correct"), "")]
            notes = [note for note in [*notes, "" if sample["stopped"] else "cut off"] if note]
            verdict = f"  [{', '.join(notes)}]" if notes else ""
            yield f"  {when + ':':8}{_line(sample['completion'])}{verdict}"


def _next(run: "Run", args: argparse.Namespace) -> Iterator[str]:
    on_path = shutil.which("jaxrl") == sys.argv[0] or Path(sys.argv[0]).name != "jaxrl"
    command, folder = "jaxrl" if on_path else _short(Path(sys.argv[0])), _short(run.path)
    one = _short(next(iter(run.seeds.values())).path)
    is_control = "env" in run.config
    beside = folder if isinstance(run.path, Path) else run.path.name
    more = [f"--video={beside}.gif" if is_control else "--config.eval_samples=8"]
    if is_control and ".py:" in str(run.config["env"]):  # the user's own may have no `render`
        more = []
    if not run.config["experiment"].endswith("RewardModelling"):  # which samples nothing
        yield shlex.join([command, "eval", one, *more])
    yield shlex.join([command, "export", one, f"{beside}-model"])
    other = {"seed": max(run.seeds) + 1} | ({"seeds": 4} if is_control else {})
    flags = [f"--config.{name}={value}" for name, value in (args.overrides | other).items()]
    yield shlex.join(
        [command, "train", args.config, f"--workdir={folder}-seed{other['seed']}", *flags]
    )
    yield shlex.join([command, "list"])


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _line(text: str, width: int = 120) -> str:
    """Model text on one line, with nothing in it that a terminal would obey."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return shown if len(shown) <= width else f"{shown[: width // 2]} ... {shown[-width // 2 :]}"


def _short(path: Path) -> str:
    inside = isinstance(path, Path) and path.absolute().is_relative_to(Path.cwd())
    return os.path.relpath(path) if inside else str(path)


def of_plan(plan: Mapping[str, Any]) -> str:
    def gib(size: int | None) -> str:
        return "" if size is None else f"{size / 2**30:.2f}"

    programs = plan["programs"]
    kinds = dict.fromkeys(kind for one in programs.values() for kind in one["memory"])
    table = {"GiB a chip": list(programs)}
    for kind in sorted(kinds, key=lambda kind: kind == "activations"):
        table[f"  {kind}"] = [gib(one["memory"].get(kind)) for one in programs.values()]
    table["  peak"] = [gib(one["peak_bytes_per_chip"]) for one in programs.values()]
    lines = [f"{name:16}" + "".join(f"{cell:>10}" for cell in row) for name, row in table.items()]
    lines += ["", "Meshes, and collectives in the compiled code (one in a loop counts once)"]
    for name, one in programs.items():
        mesh = " ".join(f"{axis}={size}" for axis, size in one["mesh"].items())
        counts = sorted((one["collectives"] or {}).items())
        otherwise = "too large to compile" if one["collectives"] is None else "none"
        lines.append(f"  {name:10}{mesh}: {', '.join(f'{n} {k}' for k, n in counts) or otherwise}")
    verdict = (
        f"It {'fits' if plan['fits'] else 'does not fit'} {plan['slice']}: "
        f"{gib(plan['peak_bytes_per_chip'])} of {gib(plan['bytes_per_chip'])} GiB a chip. "
        "This was compiled, not run."
    )
    return "\n".join([*lines, "", verdict, *plan["advice"]])
