"""A language run's compiled programs with abstract inputs, and what lies on the devices."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.language import decoding, slots
from jaxrl.language import handover as handing
from jaxrl.language import learner as learning
from jaxrl.language.batch import Batch, bucket
from jaxrl.language.policy import Weights
from jaxrl.language.sampler import Sampler
from jaxrl.run.descent import Trainable
from jaxrl.run.experiment import Program


def of(
    learner: learning.Learner,
    sampler: Sampler,
    handover: handing.Handover,
    trainable: Trainable,
    *,
    base: Weights,
    reference: Weights,
    batch: Batch,
    sampled: Mapping[str, tuple[int, int]],
) -> dict[str, Program]:
    """`batch` is one update's. `sampled` names each sampling's prompts and group size."""
    layout, weights = learner.layout(batch), base | trainable.weights
    source, target = learner.policy.placement, sampler.policy.placement
    memory: dict[str, Any] = {"weights": (weights, reference), "optimiser": trainable.optimizer}
    inputs = learner, trainable, base, layout.gather(batch), layout.ends, 0
    update = Program(learning.update, inputs, source.mesh, memory, reference, learner.to_fit)
    programs, narrow = {"update": update}, handing.narrow.eval_shape(sampler.policy, weights)
    copy, idle = target.abstract(narrow), [reference, trainable.optimizer]
    if source != target:
        held = memory | {"weights": (memory["weights"], source.flat.abstract(narrow))}
        programs["reshard"] = update._replace(
            fn=handing.leave, arguments=(handover, weights), memory=held, idle=idle
        )
    if handover.is_apart:
        memory, idle = {"weights": copy}, []
    elif source != target or (sampler.policy.dtype != "float32" and not base):
        memory, idle = memory | {"weights": (memory["weights"], copy)}, [idle, weights]
    if source != target:
        flat = target.flat.abstract(narrow)
        held = memory | {"weights": (memory["weights"], flat)}
        programs["arrive"] = Program(
            handing.arrive, (target, flat), target.mesh, held, idle, sampler.to_fit
        )
    width = bucket(batch.prompt_length.max() - 1)
    for index, (name, sizes) in enumerate(sampled.items()):
        shape = sampler.shape(*sizes)
        table, cache = sampler.abstract_caches(shape, width)
        held = memory | {"cache": (table, cache)}
        calls = {name: (decoding.decode, _decoding(sampler, shape, copy, table, cache), idle)}
        if not index:
            prompts = decoding.Prompts(*_ints(3, (shape.rows, shape.at_once), width))
            lanes = decoding.Lanes(
                *_ints(5, (shape.rows, slots.lanes_of(shape.slots)), slots.STEPS)
            )
            shared = sampler.policy, copy, table
            calls["prefill"] = decoding.prefill, (*shared, prompts), [idle, cache]
            calls["read"] = decoding.read, (*shared, cache, lanes, lanes.known), idle
        for own, (fn, arguments, unused) in calls.items():
            programs[own] = Program(fn, arguments, target.mesh, held, unused, sampler.to_fit)
    return programs


def _decoding(sampler: Sampler, shape: Any, *held: Any) -> tuple[Any, ...]:
    lanes = decoding.Lanes(*_ints(5, (shape.rows, shape.slots), slots.STEPS))
    key = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0)))
    settings = decoding.Settings(np.zeros(2, np.int32), key, 1.0, 0)
    return sampler.decoder, *held, lanes, lanes.known, lanes.known > 0, settings


def _ints(count: int, shape: tuple[int, int], tokens: int) -> list[np.ndarray]:
    """Some tokens, and the other columns that go with them."""
    return [np.zeros((*shape, tokens), np.int32), *[np.zeros(shape, np.int32)] * (count - 1)]
