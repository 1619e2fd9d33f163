"""A language run's compiled programs with abstract inputs, and what lies on the devices."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.language import learner as learning
from jaxrl.language import sampler as sampling
from jaxrl.language.batch import Batch
from jaxrl.language.policy import Weights
from jaxrl.run.descent import Trainable
from jaxrl.run.experiment import Program


def of(
    learner: learning.Learner,
    sampler: sampling.Sampler,
    trainable: Trainable,
    *,
    base: Weights,
    reference: Weights,
    batch: Batch,
    sampled: Mapping[str, tuple[int, int]],
) -> dict[str, Program]:
    """`batch` is one update's. `sampled` names each sampling's prompts and group size."""
    policy, layout, weights = learner.policy, learner.policy.layout(batch), base | trainable.weights
    memory: dict[str, Any] = {"weights": (weights, reference), "optimiser": trainable.optimizer}
    programs = {
        "update": Program(
            learning.update,
            (learner, trainable, base, layout.gather(batch), layout.count, 0),
            policy.placement.mesh,
            memory,
            idle=reference,
            remedy=learner.to_fit,
        )
    }
    placement, idle = sampler.policy.placement, [reference, trainable.optimizer]
    if sampler.trained_on:
        inputs: tuple[Any, ...] = sampler.trained_on, policy.dtype, weights
        flat, copy = (
            one.abstract(sampling.flatten.eval_shape(*inputs))
            for one in (placement.flat, placement)
        )
        leaving = memory | {"weights": (memory["weights"], flat)}
        programs["reshard"] = Program(
            sampling.flatten,
            inputs,
            policy.placement.mesh,
            leaving,
            idle,
            programs["update"].remedy,
        )
        memory = leaving | {"weights": (leaving["weights"], copy)}
        idle, weights = [idle, weights], flat
    width, key = batch.prompt.shape[1], jax.eval_shape(lambda: jax.random.key(0))
    for name, sizes in sampled.items():
        rows, slots = sampler.shape(*sizes)
        prompts = np.zeros((rows, width), np.int32), np.zeros(rows, np.int32)
        stop_ids, episode = np.zeros(2, np.int32), np.zeros((rows, slots), int)
        inputs = sampler, weights, sampling.Request(*prompts, episode, stop_ids, key, 1.0, 0)
        held = memory | {"cache": sampler.caches(rows, slots, width)}
        programs[name] = Program(
            sampling.generate, inputs, placement.mesh, held, idle, sampler.to_fit
        )
    return programs
