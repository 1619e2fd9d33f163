"""A Slurm job on GPUs, with one process on each node. It runs this Python, from a shared disk."""

import re
import shlex
import sys
from collections.abc import Sequence

from jaxrl.errors import UserError
from jaxrl.run import hosts
from jaxrl.xm_launch import secrets
from jaxrl.xm_launch.bundle import Bundle
from jaxrl.xm_launch.job import Job, Unit
from jaxrl.xm_launch.submission import Submission, exports, exports_from

_SAVING_SECONDS = 300  # before the time limit, for a step and a save
_BATCH = """#!/usr/bin/env bash
#SBATCH --job-name={name}
#SBATCH --nodes={nodes}
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node={gpus}
#SBATCH --exclusive
#SBATCH --output={name}.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=TERM@{saving}
set -euo pipefail
{variables}
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
export {coordinator}="${{nodes[0]}}:$((20000 + SLURM_JOB_ID % 10000))"
root="$PWD/job-$SLURM_JOB_ID"
mkdir -p "$root"
trap 'rm -rf "$root"' EXIT
tar -xzf {bundle} -C "$root"
status=0 stopping=0
# Only a cancelled or preempted job's own shell is signalled. It waits while the tasks save.
trap 'stopping=1' TERM
srun --kill-on-bad-exit=1 bash "$root/task.sh" train {arguments} || status=$?
# Status 2 is a user's mistake, which no restart would mend. 143 is the time limit.
again=$((status != 0 && status != 2 && ${{SLURM_RESTART_COUNT:-0}} < {restarts}))
if ((!stopping && (again || status == 143))); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
"""
_TASK = f"""#!/usr/bin/env bash
export {hosts.PROCESS}="$SLURM_PROCID"
exec bash "$(dirname "$0")/run.sh" "$@"
"""


def prepare(job: Job, *, restarts: int = 10, extra: Sequence[str] = ()) -> Submission:
    match = re.fullmatch(r"([a-z][-\w]*)-([1-9][0-9]{0,3})x([1-9][0-9]?)", job.on, re.ASCII)
    if not match or match[1] == "cpu":
        raise UserError(
            f"For slurm, --on is gpu-NODESxGPUS or TYPE-NODESxGPUS, as in h100-4x8, not {job.on!r}."
        )
    kind, nodes, gpus = match[1], int(match[2]), int(match[3])
    job.require_fit(nodes * gpus)
    hidden = {name: ["cat", str(file)] for name, file in secrets.files_of(job.secrets).items()}
    bundle = Bundle.of(job, data=False, more={"task.sh": _TASK})
    # Named, so that a Python without CUDA fails rather than train on the CPUs of GPU nodes.
    variables = {"JAX_PLATFORMS": "cuda,cpu"} | job.variables
    variables |= {"JAXRL_PYTHON": sys.executable, hosts.PROCESSES: str(nodes)}

    def script(unit: Unit) -> str:
        return _BATCH.format(
            name=unit.name,
            nodes=nodes,
            gpus=gpus if kind == "gpu" else f"{kind}:{gpus}",
            saving=_SAVING_SECONDS,
            variables=exports(variables) + exports_from(hidden),
            coordinator=hosts.COORDINATOR,
            bundle=bundle.name,
            arguments=shlex.join(unit.arguments),
            restarts=restarts,
        )

    names = [unit.name for unit in job.units]
    return Submission(
        summary=f"{len(names)} Slurm job(s), each on {nodes} node(s) of {gpus} GPU(s).",
        folder=job.folder,
        files={f"{unit.name}.sh": script(unit) for unit in job.units},
        bundle=bundle,
        commands=[["sbatch", *extra, f"{name}.sh"] for name in names],
        advice={
            "Follow": [
                f"squeue --me --name={','.join(names)}",
                shlex.join(["tail", "-F", *(str(job.folder / f"{name}.log") for name in names)]),
            ],
            "Stop": [f"scancel --me --name={name}" for name in names],
        },
    )
