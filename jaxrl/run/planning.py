"""Compiles a run's programs for a TPU slice, and reads what they would need."""

import collections
import contextlib
import logging
import re
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxrl.run import stages, tpu_compiler
from jaxrl.run.config import check
from jaxrl.run.experiment import Program
from jaxrl.run.memory import bytes_of
from jaxrl.run.slices import Family, Slice

logger = logging.getLogger(__name__)

_COLLECTIVE = re.compile(
    r" (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


def programs(config: ConfigDict, devices: Sequence[Any]) -> dict[str, Program]:
    """The last stage's, on these devices. It reads no weights, tokenizer or data."""
    with contextlib.closing(stages.unbuilt(check(config))) as experiment:
        vars(experiment)["devices"] = devices
        return experiment.programs()


def lower(program: Program) -> jax.stages.Lowered:
    with jax.sharding.use_abstract_mesh(program.mesh.abstract_mesh):
        return program.fn.trace(*program.arguments).lower()


def plan(config: ConfigDict, target: Slice) -> dict[str, Any]:
    """What `jaxrl plan --json` prints. Bytes are for one chip."""
    capacity, measured, advice = int(target.family.gib * 2**30), {}, []
    for name, program in programs(config, tpu_compiler.devices(target)).items():
        logger.info("Compiling %s for %s.", name, target)
        measured[name] = _measure(program, target.family)
        if not measured[name]["fits"]:
            advice.append(f"For {name}, {program.remedy}.")
    return {
        "slice": str(target),
        "chips": target.chips,
        "fits": not advice,
        "peak_bytes_per_chip": max(one["peak_bytes_per_chip"] for one in measured.values()),
        "bytes_per_chip": capacity,
        "programs": measured,
        "advice": advice,
    }


def _measure(program: Program, family: Family) -> dict[str, Any]:
    try:
        compiled = lower(program).compile()
    except jax.errors.JaxRuntimeError as error:
        if not re.search("RESOURCE_EXHAUSTED.*hbm", str(error), re.I | re.S):
            raise
        peak, collectives = _needed(str(error)), None
    else:
        analysis: Any = compiled.memory_analysis()
        peak = analysis.peak_memory_in_bytes
        collectives = dict(collections.Counter(_COLLECTIVE.findall(compiled.as_text() or "")))
    peak = max(peak + bytes_of(program.idle), bytes_of(program.memory))
    memory = {kind: bytes_of(arrays) for kind, arrays in program.memory.items()}
    memory["activations"] = peak - sum(memory.values())
    return {
        "fits": collectives is not None and peak * family.devices <= family.gib * 2**30,
        "mesh": dict(program.mesh.shape),
        "peak_bytes_per_chip": peak * family.devices,
        "memory": {kind: size * family.devices for kind, size in memory.items()},
        "collectives": collectives,
    }


def _needed(refusal: str) -> int:
    """What the compiler says that it would have needed, arguments included, or else 0."""
    found = re.search(r"(?:temporaries \(|Used )([\d.]+)([KMGT])", refusal)
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2]))) if found else 0
