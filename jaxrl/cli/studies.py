"""`jaxrl sweep`, `compare`, `report` and `reproduce`."""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxrl
from jaxrl.errors import UserError

if TYPE_CHECKING:
    from jaxrl.analysis import Comparison

_MANY: dict[str, Any] = {"action": "append", "default": []}


def add_arguments(parsers: dict[str, argparse.ArgumentParser]) -> None:
    add = parsers["sweep"].add_argument
    add("config", nargs="+", help="a bundled name or a file, or several to compare")
    add("--seeds", type=int, default=5, metavar="N", help="for each arm (default: 5)")
    add("--grid", metavar="NAME=A,B", help="an arm for each value", **_MANY)
    add("--until-decided", action="store_true", help="add N seeds at a time until AdaStop decides")
    add(
        "--search",
        metavar="NAME=LOW:HIGH[:log]",
        help="tune this, or among A,B, with Optuna",
        **_MANY,
    )
    add("--trials", type=int, metavar="N", help="of a search (default: 16)")
    add("--tuning-seeds", type=int, metavar="N", help="of each trial (default: 3)")
    add = parsers["reproduce"].add_argument
    add("paper", help="a bundled paper or a file with get_claim, with an optional :scale")
    add("--seeds", type=int, metavar="N", help="for each arm (default: the claim's)")
    parsers["report"].add_argument("--out", default="report.html", metavar="FILE")
    for name in ("sweep", "reproduce"):
        parsers[name].add_argument("--workdir", help="a folder or gs:// path (default: in runs/)")
        parsers[name].add_argument("--workers", type=int, metavar="N", help="runs at once")
    for name in ("compare", "report"):
        add = parsers[name].add_argument
        add("paths", nargs="+", metavar="[NAME=]PATH", help="runs, folders of runs, or tables")
        add("--baseline", metavar="NAME", help="compare the others with this one only")
        add("--range", metavar="TASK=LOW:HIGH", help="the scores that count as 0 and 1", **_MANY)
        add("--alpha", type=float, default=0.05, help="the chance of any false difference")
        add("--round-size", type=int, metavar="N", help="AdaStop's runs in a round (default: 5)")
    for name in ("sweep", "compare", "report"):
        parsers[name].add_argument("--lower-is-better", action="store_true", default=None)
        parsers[name].add_argument("--metric", help="default: held-out success or return")
        parsers[name].add_argument(
            "--rounds", type=int, metavar="K", help="AdaStop's most (default: 6)"
        )
    for name in ("compare", "reproduce"):
        parsers[name].add_argument("--json", action="store_true", help="print one JSON object")


def sweep(args: argparse.Namespace) -> int:
    """Run seeds, grids or a search in parallel. The same command again resumes."""
    from jaxrl.studies import points, sweeps

    names = [_name(config) for config in args.config]
    if len(set(names)) < len(names):
        names = [config.replace(".py", "").replace("/", "-").strip(".-") for config in args.config]
    workdir = args.workdir or str(
        Path("runs", f"{'-'.join(names)}-{'search' if args.search else 'sweep'}")
    )
    if len(set(names)) < len(names):
        raise UserError("A config is named twice.")
    if args.search:
        return _search(args, workdir)
    if args.trials is not None or args.tuning_seeds is not None:
        raise UserError("--trials and --tuning-seeds go with --search.")
    named = dict(zip(names, args.config, strict=True)) if names[1:] else args.config[0]
    arms = points.arms(named, args.overrides, points.parse_grid(args.grid))
    rounds = sweeps.most_rounds(args.until_decided, args.rounds)
    done = sweeps.run(arms, workdir, args.seeds, args.workers, rounds, args.metric)
    if any(done.runs.values()):
        try:
            print(
                f"\n{sweeps.comparison_of(done, args.metric, lower_is_better=args.lower_is_better)}"
            )
        except UserError as error:
            print(f"The runs are kept, but cannot be compared: {error}", file=sys.stderr)
        print(f"\nNext:\n  {shlex.join(['jaxrl', 'report', workdir, '--out', 'report.html'])}")
    if done.failures:
        print(f"\nThese runs failed, as shown above: {', '.join(done.failures)}", file=sys.stderr)
    return int(bool(done.failures))


def compare(args: argparse.Namespace) -> None:
    """Say whether runs, or the scores in a table, really differ."""
    found = _comparison(args)
    print(json.dumps(found.as_dict()) if args.json else found)


def report(args: argparse.Namespace) -> None:
    """Write one HTML page with the verdict, curves, config differences and samples."""
    if Path(args.out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out names an HTML file, such as report.html, not {args.out}.")
    jaxrl.analysis.report(found := _comparison(args), args.out)
    print(f"{found.verdict}\nWrote {args.out}")


def reproduce(args: argparse.Namespace) -> None:
    """Run a paper's arms over seeds, and give the verdict on its claim."""
    workdir = args.workdir or Path("runs", f"{_name(args.paper)}-claim")
    found = jaxrl.reproduce(args.paper, workdir, seeds=args.seeds, workers=args.workers)
    print(json.dumps(found.result) if args.json else f"\n{found}")


def _search(args: argparse.Namespace, workdir: str) -> int:
    from jaxrl.studies import points

    if args.config[1:] or args.grid or args.until_decided or args.rounds:
        raise UserError("--search takes one config, and no --grid, --until-decided or --rounds.")
    choices = points.parse_grid(args.search, "--search")
    search = {key: own if own[1:] else own[0] for key, own in choices.items()}
    names = ("trials", "tuning_seeds", "seeds", "metric", "lower_is_better", "workers")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    config = points.Point(args.config[0], args.overrides).load()
    print(jaxrl.tune(config, workdir, search=search, **given))
    return 0


def _comparison(args: argparse.Namespace) -> "Comparison":
    ranges = {}
    for entry in args.range:
        task, _, bounds = entry.rpartition("=")
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            raise UserError(f"--range takes TASK=LOW:HIGH, not {entry!r}.") from None
        ranges[task] = low, high
    options = ("metric", "baseline", "lower_is_better", "alpha", "round_size", "rounds")
    return jaxrl.analysis.compare(
        *map(_source, args.paths), ranges=ranges, **{key: getattr(args, key) for key in options}
    )


def _source(text: str) -> Any:
    """A grid's folders have an `=` of their own."""
    name, equals, path = text.partition("=")
    return {name: path} if equals and "/" not in name and not os.path.exists(text) else text


def _name(config: str) -> str:
    return Path(config).name.replace(".py", "").replace(":", "-")
