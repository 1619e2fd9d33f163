"""An XManager experiment on its local executor, with one work unit for each run."""

import asyncio
import os
import shlex
import sys
from typing import Any

from jaxrl.errors import import_extra
from jaxrl.xm_launch import local, secrets
from jaxrl.xm_launch.job import Job, Unit
from jaxrl.xm_launch.submission import Submission, exports, exports_from


def prepare(job: Job, *, restarts: int = 0) -> Submission:
    """As many work units run at once as leave each process a core."""
    processes, devices = local.parse(job.on)
    job.require_fit(processes * devices)
    hidden = {name: ["cat", str(file)] for name, file in secrets.files_of(job.secrets).items()}
    at_once = max((os.cpu_count() or 1) // processes, 1)

    def script(unit: Unit) -> str:
        launch = [sys.executable, "-P", "-m", "jaxrl", "launch", *unit.arguments]
        launch += [f"--on={job.on}", "--via=local", f"--restarts={restarts}"]
        lines = ["#!/usr/bin/env bash", "set -euo pipefail", f"cd {shlex.quote(os.getcwd())}"]
        lines += [exports(job.variables) + exports_from(hidden), f"exec {shlex.join(launch)}"]
        return "\n".join(lines) + "\n"

    def run() -> int:
        import_extra("xmanager", extra="xmanager")
        failed: list[Unit] = []
        try:
            asyncio.run(_experiment(job, at_once, failed))
        except RuntimeError:  # as it closes, an experiment raises its work units' failures again
            if not failed:
                raise
        for unit in failed:
            print(f"The run in {unit.workdir} failed.", file=sys.stderr)
        return int(bool(failed))

    return Submission(
        summary=f"An XManager experiment, {job.name}, of {len(job.units)} work unit(s), "
        f"{at_once} at a time. Ctrl-C stops it.",
        folder=job.folder,
        files={f"{unit.name}.sh": script(unit) for unit in job.units},
        commands=[["bash", f"{unit.name}.sh"] for unit in job.units],
        run=run,
    )


async def _experiment(job: Job, at_once: int, failed: list[Unit]) -> None:
    from absl import flags
    from xmanager import xm, xm_local

    if not flags.FLAGS.is_parsed():  # XManager expects to be started by absl
        flags.FLAGS(["jaxrl"])
    room = asyncio.Semaphore(at_once)
    async with xm_local.create_experiment(experiment_title=job.name) as experiment:
        [shell] = experiment.package([xm.binary(xm_local.Local.Spec(), "/usr/bin/env")])

        async def add(unit: Unit) -> None:
            arguments = ["bash", str(job.folder / f"{unit.name}.sh")]
            work = xm.Job(shell, xm_local.Local(), name=unit.name, args=arguments)
            async with room:
                added: Any = await experiment.add(work, args={})
                try:
                    await added.wait_until_complete()
                except xm.ExperimentUnitError:
                    failed.append(unit)

        await asyncio.gather(*map(add, job.units))
        print(f"Experiment {experiment.experiment_id}: {experiment.work_unit_count} work unit(s).")
