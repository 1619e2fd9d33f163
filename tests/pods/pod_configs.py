"""Small runs for several processes. Each scale is one of them."""

import dataclasses
import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import toy_envs
import toys

import jaxrl
from jaxrl import part
from jaxrl.run import hosts
from jaxrl.run.experiment import Experiment, State
from jaxrl.tasks.rewards import cannot_hang


def note(name, text):
    with Path(os.environ["SCRATCH"], name).open("a") as file:
        file.write(f"{text}\n")


@dataclasses.dataclass
class Count(Experiment):
    """Each step ends in a collective. From the third on, `trouble` may strike the last host."""

    trouble: str = ""
    pause: float = 0.0
    free_to_change = ("trouble", "pause")

    @property
    def split_over_all(self):
        return jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))

    def init(self, key):
        x = jax.jit(lambda: jnp.arange(4096.0), out_shardings=self.split_over_all)()
        return State({"x": x}, {"step": 0})

    def abstract_arrays(self):
        return {"x": jax.ShapeDtypeStruct((4096,), jnp.float32, sharding=self.split_over_all)}

    def step(self, state):
        step, is_last = state.records["step"] + 1, hosts.index() == hosts.count() - 1
        if step == 3:
            note("underway", hosts.index())
            if self.trouble == "everywhere" or (self.trouble == "raise" and is_last):
                note("raised", time.time())
                raise ZeroDivisionError("the last host's own fault")
        time.sleep(self.pause)
        x = state.arrays["x"] + 1
        return State({"x": x}, {"step": step}), {"train/x": x.max(), "samples": [{"n": step}]}

    def evaluate(self, state, key):
        return {"eval/x": state.arrays["x"].min()}


@cannot_hang
def noted_count_a(*, prompt, completion):
    note(f"scored_{hosts.index()}_of_{hosts.count()}", f"{prompt}|{completion}")
    return completion.split().count("a")


def fixed_batch(state, problems, context):
    fixed = toys.batch()
    return state, context.begin(problems[:1], group_size=12).replace(
        **fixed, reward=fixed.length.astype("float32"), turn=fixed.mask - 1
    )


class NotedEcho(toys.Echo):
    def step(self, message):
        note(f"stepped_{hosts.index()}_of_{hosts.count()}", message)
        return super().step(message)


def unseeded(state, batch, context):
    return state, batch.replace(advantage=batch.reward + os.getpid())


def get_config(scale):
    sgd = part(optax.sgd, learning_rate=0.1)  # whose step shows the gradient
    return {
        "count": lambda: jaxrl.new_config(Count, steps=6, checkpoint_every=2),
        "language": lambda: toys.config(reward=part(noted_count_a), prompts=4, steps=20),
        "asynchronous": lambda: toys.config(
            task=part(NotedEcho),
            reward="correct",
            max_new_tokens=28,
            rollout="partial",
            correction="truncated_importance",
            staleness=1,
            sampler_share=0.5,
        ),
        "fixed": lambda: toys.config(rollout=part(fixed_batch), optimizer=sgd, steps=1),
        "unseeded": lambda: toys.config(advantage=part(unseeded)),
        "control": lambda: toy_envs.config(
            "ppo",
            toy_envs.archery,
            {"optimizer": sgd, "epochs": 1},
            eval_episodes=2,
            normalise=None,
        ),
    }[scale]()
