"""`jaxrl launch`."""

import argparse
import importlib
import inspect
from typing import Any

from jaxrl.errors import UserError
from jaxrl.xm_launch import BACKENDS

# A backend takes those of these that its `prepare` names.
_OPTIONS: dict[str, dict[str, Any]] = {
    "restarts": {"type": int, "metavar": "N", "help": "how often a failed job starts again"},
    "spot": {"action": "store_true", "help": "gke, tpu-vm: take spot capacity"},
    "image": {"help": "gke: the container image"},
    "build": {"action": "store_true", "help": "gke: build and push that image first"},
    "namespace": {"help": "gke"},
    "node_selector": {"action": "append", "metavar": "KEY=VALUE", "help": "gke"},
    "label": {"action": "append", "metavar": "KEY=VALUE", "help": "gke"},
    "keep": {"action": "store_true", "help": "tpu-vm: keep the slice once the run has ended"},
    "zone": {"help": "tpu-vm"},
    "project": {"help": "tpu-vm"},
    "service_account": {"metavar": "NAME", "help": "gke, tpu-vm: one that can write to the bucket"},
    "install": {
        "action": "append",
        "metavar": "NAME",
        "help": "gke, tpu-vm: an extra or a package",
    },
    "extra": {
        "action": "append",
        "metavar": "ARG",
        "help": "for kubectl, gcloud or sbatch, as in --extra=--time=8:00:00",
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--on", required=True, metavar="SLICE", help="such as v6e-256, gpu-4x8 or cpu-2x2")
    add("--via", required=True, choices=BACKENDS)
    add("--dry-run", action="store_true", help="print what would be submitted")
    add("--name", help="the job's (default: from the workdir)")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--env", metavar="NAME=VALUE", help="a variable for every process", **many)
    add("--secret", metavar="NAME=SECRET", help="a variable whose value a secret holds", **many)
    add("--include", metavar="PATH", help="another file or folder to take along", **many)
    for name, settings in _OPTIONS.items():
        add(f"--{name.replace('_', '-')}", default=None, **settings)


def run(args: argparse.Namespace, default_workdir: str) -> int:
    from jaxrl.run import files
    from jaxrl.studies import points
    from jaxrl.xm_launch import secrets
    from jaxrl.xm_launch.job import Job, default_name

    prepare = importlib.import_module(f"jaxrl.xm_launch.{args.via.replace('-', '_')}").prepare
    options = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    for name in sorted(set(options) - set(inspect.signature(prepare).parameters)):
        raise UserError(f"--{name.replace('_', '-')} means nothing to {args.via}.")
    if options.get("restarts", 0) < 0:
        raise UserError("--restarts must be at least 0.")
    env = secrets.parse_variables(args.env, "--env")
    hidden = secrets.parse_variables(args.secret, "--secret")
    written = [(f"--config.{name}", value) for name, value in args.overrides.items()]
    written += [(f"--secret {name}", value) for name, value in hidden.items()]
    written += [
        (f"--{k}", text) for k in ("grid", "extra", "install") for text in getattr(args, k) or []
    ]
    secrets.refuse_plain(env, written)
    unnamed = _placeholders(args, options, default_workdir) if args.dry_run else default_workdir
    workdir = str(files.locate(args.workdir or unnamed))
    arms = points.arms(args.config, args.overrides, points.parse_grid(args.grid))
    job = Job(
        points=arms if args.seeds is None else points.seeded(arms, args.seeds),
        on=args.on,
        workdir=workdir,
        name=default_name(workdir) if args.name is None else args.name,
        env=env,
        secrets=hidden,
        include=args.include,
    )
    submission = prepare(job, **options)
    if args.dry_run:
        print(submission)
    return 0 if args.dry_run else submission.submit()


def _placeholders(args: argparse.Namespace, options: dict[str, Any], workdir: str) -> str:
    """A dry run needs no account, so it stands in for what only an account has."""
    if needed := {"gke": "image", "tpu-vm": "zone"}.get(args.via):
        options.setdefault(needed, f"YOUR_{needed.upper()}")
        return f"gs://YOUR_BUCKET/{workdir}"
    return workdir
