"""Parses the command line. Commands import what they need, so that `--help` answers at once."""

import argparse
import ast
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jaxrl
from jaxrl import configs
from jaxrl.cli import launch, studies, summary
from jaxrl.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_FLAG = "--config."
_WITHOUT_OVERRIDES = ("list", "export", "compare", "report", "reproduce")
_OVERRIDES = "Change any option with --config.NAME=VALUE; `jaxrl show CONFIG` lists them."


def main(argv: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("jaxrl"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        rest, overrides = _split(sys.argv[1:] if argv is None else argv)
        args = _parse(rest, overrides)
        return args.command(args) or 0
    except BrokenPipeError:  # as in `jaxrl show CONFIG | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "\nInterrupted.", file=sys.stderr)
        return 128 + getattr(interrupt, "number", signal.SIGINT)
    except Exception as error:
        from jaxrl.run.hosts import verdict

        status, message = verdict(error)
        if status == 1:  # a fault of our own
            raise
        print(f"jaxrl: error: {message}", file=sys.stderr)
        return status
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def _split(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out the `--config.` flags, each with its value after an `=` or a space."""
    waiting, rest, overrides = list(argv), [], {}
    while waiting:
        if not (word := waiting.pop(0)).startswith(_FLAG):
            rest.append(word)
            continue
        name, equals, value = word.removeprefix(_FLAG).partition("=")
        if not equals and (not waiting or waiting[0].startswith("--")):
            raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[name] = value if equals else waiting.pop(0)
    return rest, overrides


def _parse(words: Sequence[str], overrides: dict[str, str]) -> argparse.Namespace:
    args, unknown = _parser().parse_known_args(words, argparse.Namespace(overrides=overrides))
    name = args.command.__name__.lstrip("_")
    if overrides and name in _WITHOUT_OVERRIDES:
        raise UserError(f"This command takes no {_FLAG} flags.")
    if not unknown:
        return args
    key, hint = unknown[0].lstrip("-").partition("=")[0], f"See `jaxrl {name} --help`."
    if name not in _WITHOUT_OVERRIDES and (unknown[0].startswith("--") or "=" in unknown[0]):
        key = key.removeprefix("config.").replace("-", "_")
        hint = f"If it is a config key, write {_FLAG}{key}=VALUE. {hint}"
    raise UserError(f"`jaxrl {name}` does not take {unknown[0]}. {hint}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxrl", description="Reinforcement-learning research in JAX.")
    parser.add_argument("--version", action="version", version=jaxrl.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    many = studies.sweep, studies.compare, studies.report, studies.reproduce
    for fn in (_list, _show, _train, _eval, _export, _collect, *many, _plan, _launch):
        name = fn.__name__.lstrip("_")
        epilog = _OVERRIDES if name not in _WITHOUT_OVERRIDES else None
        made[name] = commands.add_parser(
            name, help=fn.__doc__, description=fn.__doc__, epilog=epilog
        )
        made[name].set_defaults(command=fn)
    for name in ("show", "train", "plan", "launch"):
        made[name].add_argument("config", help="a bundled name or a file, with an optional :scale")
    for name in ("train", "launch"):
        made[name].add_argument("--workdir", help="a folder or gs:// path (default: runs/CONFIG)")
    made["launch"].add_argument("--seeds", type=int, metavar="N", help="a run for each of N seeds")
    made["launch"].add_argument(
        "--grid", action="append", default=[], metavar="NAME=A,B", help="runs for each value"
    )
    launch.add_arguments(made["launch"])
    studies.add_arguments(made)
    for name in ("eval", "export", "collect"):
        made[name].add_argument("run", help="a run folder")
        made[name].add_argument("--step", type=int, help="a saved step (default: the newest)")
    for name in ("eval", "plan"):
        made[name].add_argument("--json", action="store_true", help="print one JSON object")
    made["plan"].add_argument("--on", required=True, metavar="SLICE", help="such as v6e-256")
    made["eval"].add_argument("--video", metavar="FILE.gif", help="also film a control policy")
    made["export"].add_argument("out", help="a new or empty folder")
    made["collect"].add_argument("--episodes", type=int, required=True, metavar="N")
    made["collect"].add_argument(
        "--out", required=True, help="a new folder for RLDS, or a new .npz or .hdf5 file"
    )
    return parser


def _config(args: argparse.Namespace) -> "ConfigDict":
    from jaxrl.run.overrides import override

    return override(configs.load_config(args.config), args.overrides)


def _list(args: argparse.Namespace) -> None:
    """List the bundled configs."""
    bundled = configs.bundled()
    for name, file in bundled.items():
        headline = (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]
        print(f"{name:{max(map(len, bundled))}}  {headline}")


def _show(args: argparse.Namespace) -> None:
    """Print a config as JSON, with every default filled in."""
    from jaxrl.run import config, saved_config

    checked = config.check(_config(args))
    checked.experiment()  # which refuses options that cannot go together
    print(json.dumps(saved_config.describe(checked)[0], indent=2))


def _train(args: argparse.Namespace) -> None:
    """Train a config. The same command again resumes."""
    from jaxrl.run import failures, hosts

    hosts.join()  # before the config, which may start JAX
    if not hosts.leads():
        logging.getLogger("jaxrl").setLevel(logging.ERROR)
    with failures.watched():
        run = jaxrl.train(_config(args), args.workdir or _default_workdir(args))
    if hosts.leads():
        from jaxrl.analysis.curves import save_curves

        picture = run.path / "curves.png"
        print(summary.of_training(run, picture if save_curves(run, picture) else None, args))


def _default_workdir(args: argparse.Namespace) -> Path:
    name = Path(args.config).name.replace(".py", "").replace("config.json", "again")
    if env := args.overrides.get("env"):  # so that trying another environment needs no --workdir
        name += f"-{Path(env).name}"
    return Path("runs", name.replace(":", "-"))


def _eval(args: argparse.Namespace) -> None:
    """Evaluate a run on held-out problems or fresh episodes."""
    run = jaxrl.open_run(args.run)
    metrics = run.evaluate(step=args.step, overrides=args.overrides, video=args.video)
    if args.video:
        print(f"Wrote {args.video}", file=sys.stderr)
    elif len(metrics) == 1:
        raise UserError(
            "There is nothing to evaluate on: no held-out problem, or no eval_episodes."
        )
    print(json.dumps(metrics) if args.json else summary.of_metrics(metrics))


def _collect(args: argparse.Namespace) -> None:
    """Record episodes of a control run's policy, to learn from offline."""
    options = {"episodes": args.episodes, "step": args.step, "overrides": args.overrides}
    print(f"Wrote {jaxrl.open_run(args.run).collect(args.out, **options)}")


def _plan(args: argparse.Namespace) -> None:
    """Compile a config for a TPU slice that you do not have, and say whether it fits."""
    from jaxrl.run import slices, tpu_compiler

    target = slices.parse(args.on)
    tpu_compiler.keep_offline()  # before the config imports JAX
    from jaxrl.run import planning

    made = planning.plan(_config(args), target)
    print(json.dumps(made) if args.json else summary.of_plan(made))


def _launch(args: argparse.Namespace) -> int:
    """Start a run or a sweep on a TPU slice, a cluster, or several processes here."""
    return launch.run(args, str(_default_workdir(args)))


def _export(args: argparse.Namespace) -> None:
    """Write a run's model: a Hugging Face folder, or a jax.export policy."""
    print(f"Wrote {jaxrl.open_run(args.run).export(args.out, step=args.step)}")
