"""A model, task and config small enough to compile in a moment."""

import dataclasses

import jax
import numpy as np
import optax

import jaxrl
from jaxrl import part
from jaxrl.language.batch import new_batch
from jaxrl.language.policy import Policy
from jaxrl.run import files, folder
from jaxrl.run.config import check
from jaxrl.tasks import Problem
from jaxrl.tasks.rewards import cannot_hang

WORDS = list("abcdefg")


def sharp_params(network, seed=0):
    """Large weights: at the usual start every token is equally likely, which hides faults."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        centre = 1.0 if path[-1].key == "scale" else 0.0
        return rng.normal(centre, 0.25, leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(network.init, jax.random.key(0)))


def model(*, seed=0):
    made = jaxrl.models.from_scratch(
        layers=2, width=16, heads=4, kv_heads=2, mlp_width=24, tied=True, words=WORDS
    )
    return dataclasses.replace(made, load=lambda: sharp_params(made.network, seed))


def policy(micro_batch=None, **changes):
    return dataclasses.replace(
        Policy(model().network, None, "float32", False, micro_batch), **changes
    )


def weights(seed=0):
    return {"params": jax.tree.map(jax.numpy.asarray, model(seed=seed).load())}


def rows():
    return [{"prompt": f"{a} {'b ' * n}c", "answer": a} for a in "defg" for n in range(3)]


@cannot_hang
def count_a(*, completion):
    return completion.split().count("a")


class Echo:
    """Answers with a word for each of the model's, and pays for each `a`. It has a memory."""

    def __init__(self, turns=3):
        self.turns = turns

    def reset(self, seed):
        self.heard = seed % 7
        return f"{WORDS[self.heard]} c"

    def step(self, message):
        self.heard, self.turns = self.heard + len(message.split()) + 1, self.turns - 1
        reply = " ".join([WORDS[self.heard % 7]] * (1 + self.heard % 3 * 5))
        return reply, float(message.split().count("a")), not self.turns


def config(**changes):
    made = jaxrl.new_config(
        jaxrl.language.Reinforcement,
        model=part(model),
        task=part(rows),
        reward=part(count_a),
        optimizer=part(optax.adam, learning_rate=1e-2),
        prompts=2,
        group_size=4,
        max_new_tokens=6,
        steps=3,
        eval_problems=0,
    )
    made.update(changes)
    return made


def experiment(**changes):
    return check(config(**changes)).experiment()


def batch(sizes=(4, 4, 4), seed=0):
    """Groups of these sizes, with ragged prompts and completions, and random advantages."""
    rng, groups = np.random.default_rng(seed), []
    for index, size in enumerate(sizes):
        prompt = rng.integers(0, 8, 2 + 4 * index).tolist()
        length = rng.integers(1, 7, size).astype(np.int32)
        tokens = rng.integers(0, 8, (size, 6)) * (np.arange(6) < length[:, None])
        groups.append(new_batch([Problem(str(prompt))], [prompt], tokens.astype(np.int32), length))
    whole = jaxrl.language.Batch.concatenate(groups)
    return whole.replace(advantage=rng.normal(size=whole.mask.shape).astype(np.float32))


def plain_logprobs(prompt, tokens, temperature=1.0, of=None):
    """One unpadded, unshared, uncached pass with dense logits."""
    ids = np.zeros(32, int)  # one shape; a causal model cannot see the tail
    ids[: len(prompt) + len(tokens)] = [*prompt, *tokens]
    logits = np.asarray((of or model()).logits(ids), np.float64) / temperature
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logprobs[np.arange(len(tokens)) + len(prompt) - 1, list(tokens)]


def timeless(run):
    return [
        {k: v for k, v in line.items() if not k.startswith(("time/", "system/"))}
        for line in run.metrics
    ]


def unpadded(metrics):
    """Without those that say how the work was laid out."""
    return {k: v for k, v in metrics.items() if not k.endswith(("padding", "decode_steps"))}


def saved_arrays(run):
    """The type and checksum of every array in the newest checkpoint."""
    *_, newest = folder.shelf(run.path).whole().values()
    return files.read_json(newest / "commit.json")["arrays"]
