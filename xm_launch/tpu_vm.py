"""A queued resource on the Cloud TPU API. Its workers start the run themselves, when they boot."""

import re
import shlex
import sys
from collections.abc import Sequence

from jaxrl.errors import UserError
from jaxrl.run import hosts, slices
from jaxrl.xm_launch.bundle import Bundle, extras, requirements
from jaxrl.xm_launch.job import Job, Unit
from jaxrl.xm_launch.submission import Submission, exports, exports_from

_HOME = 'home="${JAXRL_WORKER:-/opt/jaxrl}"'
_START = """#!/usr/bin/env bash
set -euo pipefail
{home}
export HOME="${{HOME:-/root}}"
mkdir -p "$home"
exec >>"$home/log" 2>&1
cd "$home"
rm -rf job stopping
mkdir job
finish() {{
  echo "jaxrl has ended with status ${{status:-of a failed setup}}."
  gcloud storage cp log {logs}"/$(hostname).log" || true
  if [ ! -e stopping ]; then {release}; fi
}}
trap finish EXIT
retry() {{
  for pause in 10 30 90; do
    if "$@"; then return; fi
    sleep "$pause"
  done
  "$@"
}}
retry gcloud storage cp {bundle} bundle.tar.gz
tar -xzf bundle.tar.gz -C job
if [ ! -e installed ]; then
  retry python3 -m pip install --quiet --upgrade --target tools uv
  retry tools/bin/uv venv --clear --python {python} venv
  retry tools/bin/uv pip install --python venv/bin/python --requirement job/requirements.txt
  touch installed
fi
export JAXRL_PYTHON="$home/venv/bin/python"
{variables}
for ((attempt = 0; attempt <= {restarts}; attempt++)); do
  status=0
  bash job/run.sh train {arguments} &
  echo $! >pid
  wait $! || status=$?
  rm -f pid
  # Status 2 is a user's mistake, which no restart would mend.
  if [ "$status" = 0 ] || [ "$status" = 2 ] || [ -e stopping ]; then break; fi
  sleep {pause}
done
[ "$status" = 0 ]
"""
_STOP = f"""#!/usr/bin/env bash
{_HOME}
touch "$home/stopping"
pid=$(cat "$home/pid") || exit 0
kill -TERM "$pid"
while kill -0 "$pid" 2>/dev/null; do sleep 1; done
"""


def prepare(
    job: Job,
    *,
    zone: str | None = None,
    project: str | None = None,
    install: Sequence[str] = (),
    service_account: str | None = None,
    spot: bool = False,
    keep: bool = False,
    restarts: int = 10,
    extra: Sequence[str] = (),
) -> Submission:
    """A slice is billed while it exists, so it deletes itself when its run ends, unless `keep`."""
    target = slices.parse(job.on)
    if target.family.vm_runtime is None:
        raise UserError(f"The TPU API has no {target.family.name}. Launch it --via gke.")
    job.require_fit(target.devices)
    job.require_bucket("tpu-vm")
    if not zone:
        raise UserError("tpu-vm needs the --zone that your quota is in, such as us-east5-b.")
    bundle = Bundle.of(
        job, data=True, more={"requirements.txt": "\n".join(requirements([*extras(job), *install]))}
    )
    stored = f"{job.workdir}/.launch/{bundle.name}"
    owner = [f"--project={project}"] * bool(project)
    queue, place = ["gcloud", "compute", "tpus", "queued-resources"], [f"--zone={zone}", *owner]
    # Unlike GKE, this API puts a flat slice of eight chips in one machine.
    workers = 1 if target.topology == "2x4" else target.hosts

    def delete(unit: Unit) -> list[str]:
        return [*queue, "delete", unit.name, *place, "--force"]

    def start(unit: Unit) -> str:
        for name, reference in job.secrets.items():
            if not re.fullmatch(r"\w[-\w]*", reference):
                raise UserError(f"For tpu-vm, --secret {name} names a secret in Secret Manager.")
        access = ["retry", "gcloud", "secrets", "versions", "access", "latest", *owner]
        hidden = {name: [*access, f"--secret={secret}"] for name, secret in job.secrets.items()}
        variables = {"JAX_PLATFORMS": "tpu,cpu"} | job.variables
        variables |= {hosts.COORDINATOR: "auto"} if workers > 1 else {}
        return _START.format(
            home=_HOME,
            logs=shlex.quote(f"{unit.workdir}/.launch"),
            release="true" if keep else shlex.join([*delete(unit), "--async", "--quiet"]),
            bundle=shlex.quote(stored),
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            variables=exports(variables) + exports_from(hidden),
            restarts=restarts,
            arguments=shlex.join(unit.arguments),
            pause=hosts.HEARTBEAT_SECONDS + 10,  # until the old coordinator is surely gone
        )

    def create(unit: Unit) -> list[str]:
        return [
            *(*queue, "create", unit.name, f"--node-id={unit.name}", *place),
            f"--accelerator-type={str(target).replace('v5e', 'v5litepod')}",
            f"--runtime-version={target.family.vm_runtime}",
            f"--metadata-from-file=startup-script={unit.name}.sh,shutdown-script=stop.sh",
            *[f"--service-account={service_account}"] * bool(service_account),
            *["--spot"] * spot,
            *extra,
        ]

    ssh = ["gcloud", "compute", "tpus", "tpu-vm", "ssh", job.units[0].name, *place, "--worker=all"]
    return Submission(
        summary=f"{len(job.units)} queued resource(s), each a {target}: {workers} host(s), "
        f"topology {target.topology}. `jaxrl plan` tells whether the run fits there.",
        folder=job.folder,
        files={f"{unit.name}.sh": start(unit) for unit in job.units} | {"stop.sh": _STOP},
        bundle=bundle,
        setup=[["gcloud", "storage", "cp", bundle.name, stored, *owner]],
        commands=list(map(create, job.units)),
        advice={
            "Follow": [
                shlex.join([*queue, "list", *place]),
                shlex.join([*ssh, "--command=tail -f /opt/jaxrl/log"]),
            ],
            "Stop, or clear a preempted slice before launching it again": [
                shlex.join(delete(unit)) for unit in job.units
            ],
        },
    )
