"""Steps of a real experiment on the toy model, for tests of its parts."""

import jax
import numpy as np
import toys

from jaxrl import part
from jaxrl.tasks import Problem
from jaxrl.tasks.problems import Listed
from jaxrl.tasks.rewards import cannot_hang


@cannot_hang
def begins_with(*, completion, answer):
    return float(completion.startswith(answer))


def taught():
    """The toy model begins with some of these answers often, and with others hardly ever."""
    prompts = [f"{a} {b} c" for a in "abcd" for b in "efg"]
    problems = [
        Problem(prompt, {"answer": answer}, demonstration=f"{answer} b c d")
        for prompt, answer in zip(prompts, toys.WORDS * 2, strict=False)
    ]
    return Listed(problems, [])


def context(step=0, **changes):
    """One step's context and ledger, and the experiment."""
    usual = {"task": part(taught), "reward": part(begins_with)}
    experiment = toys.experiment(**usual | changes)
    state = experiment.init(jax.random.key(0))
    state = state._replace(records=state.records | {"step": step})
    return *experiment._begin(state, experiment._models(state)), experiment


def steps(count, **changes):
    """Each step's metrics, with its batch under `batches`, and the last state."""
    usual = {"task": part(taught), "reward": part(begins_with), "dump_every": 1}
    experiment, lines = toys.experiment(**usual | changes), []
    state = experiment.init(jax.random.key(0))
    for _ in range(count):
        state, metrics = experiment.step(state)
        lines.append(metrics)
    experiment.close()
    return lines, state


def own_tokens(batch, row):
    prompt = batch["prompt"][row, -batch["prompt_length"][row] :]
    return prompt, batch["tokens"][row, : batch["length"][row]]


def assert_drawn_from_the_toy(batch):
    """Each sampled token's recorded probability is the model's, given all that precedes it."""
    for row in range(len(batch["group"])):
        expected = toys.plain_logprobs(*own_tokens(batch, row))
        drawn = ~batch["given"][row, : len(expected)]
        found = batch["sampler_logprob"][row, : len(expected)]
        np.testing.assert_allclose(found[drawn], expected[drawn], atol=1e-4)
