"""A JobSet on Google Kubernetes Engine, with one pod for each host of a TPU slice."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import yaml

from jaxrl.errors import UserError
from jaxrl.run import hosts, slices
from jaxrl.xm_launch.bundle import Bundle, extras, requirements
from jaxrl.xm_launch.job import Job, Unit
from jaxrl.xm_launch.submission import Submission

_WORKERS, _PORT, _LIBTPU_PORT = "workers", 8476, 8471
_LABEL, _MANIFEST = "jaxrl-launch", "jobset.yaml"
_SAVING_SECONDS = 600  # a step and a save; a spot machine gets less, whatever is asked
_START = """set -euo pipefail
root=$(mktemp -d)
python -c 'import sys; from etils import epath; epath.Path(sys.argv[1]).copy(sys.argv[2])' \\
  "$JAXRL_BUNDLE" "$root/bundle.tar.gz"
tar -xzf "$root/bundle.tar.gz" -C "$root"
exec bash "$root/run.sh" "$@"
"""


def prepare(
    job: Job,
    *,
    image: str | None = None,
    build: bool = False,
    install: Sequence[str] = (),
    namespace: str | None = None,
    service_account: str | None = None,
    spot: bool = False,
    restarts: int | None = None,
    node_selector: Sequence[str] = (),
    label: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> Submission:
    target = slices.parse(job.on)
    job.require_fit(target.devices)
    job.require_bucket("gke")
    if not image or re.search(r"^-|\s", image):
        raise UserError("gke needs --image, such as REGION-docker.pkg.dev/PROJECT/REPO/jaxrl:1.")
    bundle = Bundle.of(job, data=True)
    stored = f"{job.workdir}/.launch/{bundle.name}"
    restarts = (100 if spot else 10) if restarts is None else restarts
    jobsets = [
        _jobset(
            job,
            unit,
            target,
            _pod(job, unit, target, image, stored, service_account, spot),
            restarts,
        )
        for unit in job.units
    ]
    for jobset in jobsets:
        jobset["metadata"] |= {"namespace": namespace} if namespace else {}
        jobset["metadata"]["labels"] |= _pairs(label, "--label")  # which its pods share
        pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
        pod["nodeSelector"] |= _pairs(node_selector, "--node-selector")
    kubectl = ["kubectl", *[f"--namespace={namespace}"] * bool(namespace), *extra]
    docker = [["docker", "build", "--platform=linux/amd64", f"--tag={image}", "."]]
    docker += [["docker", "push", image]]
    ours = f"--selector={_LABEL}={job.name}"
    return Submission(
        summary=f"{len(jobsets)} JobSet(s), each on a {target}: {target.hosts} host(s), "
        f"topology {target.topology}. `jaxrl plan` tells whether the run fits there.",
        folder=job.folder,
        files={
            "Dockerfile": dockerfile([*extras(job), *install]),
            ".dockerignore": "*\n",
            _MANIFEST: yaml.dump_all(jobsets, Dumper=_Dumper, sort_keys=False, width=sys.maxsize),
        },
        manifest=_MANIFEST,
        bundle=bundle,
        setup=[*(docker if build else []), ["gcloud", "storage", "cp", bundle.name, stored]],
        commands=[[*kubectl, "create", f"--filename={_MANIFEST}"]],
        advice={
            "Follow": [
                shlex.join([*kubectl, "get", "jobsets,pods", ours]),
                shlex.join(
                    [*kubectl, "logs", "--follow", "--prefix", "--max-log-requests=1024", ours]
                ),
            ],
            "Save and stop, or clear a finished job before launching it again": [
                shlex.join([*kubectl, "delete", "jobsets", ours, "--cascade=foreground"])
            ],
        },
    )


def dockerfile(install: Sequence[str]) -> str:
    """It holds only the dependencies. jaxrl travels with each job, so one image serves many."""
    command = ["pip", "install", "--no-cache-dir", *requirements(install)]
    words = ", \\\n    ".join(map(json.dumps, command))
    return f"FROM python:{sys.version_info.major}.{sys.version_info.minor}-slim\nRUN [{words}]\n"


def _jobset(job: Job, unit: Unit, target: slices.Slice, pod: Any, restarts: int) -> dict[str, Any]:
    labels = {_LABEL: job.name}
    metadata: dict[str, Any] = {"name": unit.name, "labels": labels}
    if target.hosts > 1:  # a slice is a node pool, and two jobs must not each take half of two
        key = "alpha.jobset.sigs.k8s.io/exclusive-topology"
        metadata["annotations"] = {key: "cloud.google.com/gke-nodepool"}
    # Status 2 is a user's mistake, which no restart would mend.
    mistake = {"containerName": "jaxrl", "operator": "In", "values": [2]}
    workers = {
        "parallelism": target.hosts,
        "completions": target.hosts,
        "completionMode": "Indexed",
        "backoffLimit": 0,  # hosts cannot rejoin one by one, so the JobSet restarts them all
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": mistake}]},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    give_up = {
        "name": "mistake",
        "action": "FailJobSet",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": metadata,
        "spec": {
            "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
            "failurePolicy": {
                "maxRestarts": restarts,
                "restartStrategy": "BlockingRecreate",  # the old pods finish saving first
                "rules": [give_up],
            },
            "replicatedJobs": [{"name": _WORKERS, "replicas": 1, "template": {"spec": workers}}],
        },
    }


def _pod(
    job: Job,
    unit: Unit,
    target: slices.Slice,
    image: str,
    bundle: str,
    account: str | None,
    spot: bool,
) -> dict[str, Any]:
    plain = {"JAX_PLATFORMS": "tpu,cpu"} | job.variables
    plain |= {
        "JAXRL_BUNDLE": bundle,
        hosts.COORDINATOR: f"{unit.name}-{_WORKERS}-0-0.{unit.name}:{_PORT}",
        hosts.PROCESSES: str(target.hosts),
    }
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    env: list[dict[str, Any]] = [{"name": k, "value": _literal(v)} for k, v in plain.items()]
    env.append({"name": hosts.PROCESS, "valueFrom": {"fieldRef": {"fieldPath": index}}})
    for name, reference in job.secrets.items():
        if not (match := re.fullmatch(r"([a-z0-9][-a-z0-9.]*)(?:/([-\w.]+))?", reference)):
            raise UserError(
                f"For gke, --secret {name} names a Kubernetes secret: NAME or NAME/KEY."
            )
        source = {"name": match[1], "key": match[2] or name}
        env.append({"name": name, "valueFrom": {"secretKeyRef": source}})
    chips = {"google.com/tpu": target.chips // target.hosts}
    container = {
        "name": "jaxrl",
        "image": image,
        "imagePullPolicy": "Always",  # so that a rebuilt tag is the same on every host
        "command": ["bash", "-c", _literal(_START), "jaxrl", "train"],
        "args": list(map(_literal, unit.arguments)),
        "env": env,
        "ports": [{"containerPort": port} for port in (_LIBTPU_PORT, _PORT)],
        "resources": {"requests": chips, "limits": chips},
    }
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "shareProcessNamespace": True,  # as process 1, Python would ignore an early SIGTERM
        "terminationGracePeriodSeconds": _SAVING_SECONDS,
        "nodeSelector": {
            "cloud.google.com/gke-tpu-accelerator": target.family.in_gke,
            "cloud.google.com/gke-tpu-topology": target.topology,
        },
    }
    if spot:
        key = "cloud.google.com/gke-spot"
        pod["nodeSelector"][key] = "true"
        pod["tolerations"] = [{"key": key, "operator": "Exists", "effect": "NoSchedule"}]
    return pod | ({"serviceAccountName": account} if account else {}) | {"containers": [container]}


def _pairs(entries: Sequence[str], flag: str) -> dict[str, str]:
    if wrong := [entry for entry in entries if not re.fullmatch(r"[-\w./]+=[-\w.]*", entry)]:
        raise UserError(f"{flag} takes KEY=VALUE, not {wrong[0]!r}.")
    return dict(entry.split("=") for entry in entries)


def _literal(text: str) -> str:
    """Kubernetes would expand `$(NAME)`, perhaps to a secret."""
    return text.replace("$", "$$")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        """Quotes more than PyYAML would: Kubernetes reads `y` as true and `1e3` as a number."""
        style = "|" if value == _literal(_START) else None if re.match("[A-Za-z].", value) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)


_Dumper.add_representer(str, _Dumper.text)
