"""A stage's trained agent, for another agent or an environment to use and not to change."""

import contextlib
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.control import starting
from jaxrl.control.agent import Agent
from jaxrl.control.collection import Act
from jaxrl.control.experiment import ControlExperiment
from jaxrl.control.setting import learned
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.run import stages
from jaxrl.run.checkpoints import by_name
from jaxrl.run.config import Config
from jaxrl.run.parts import Part, Slot


class Frozen(NamedTuple):
    """`act` is its greedy policy on raw observations. `state` has no optimiser worth using."""

    agent: Agent
    state: Any
    act: Act
    spaces: Spaces
    normalises: bool


def load(*, export: str, stage: Config) -> Frozen:
    with jax.core.eval_context(), contextlib.closing(stages.unbuilt(stage)) as experiment:
        if not isinstance(experiment, ControlExperiment):
            raise UserError("A frozen agent comes from a stage of control, and not of language.")
        shapes = learned(experiment._shapes)
        saved = {} if isinstance(export, stages.Untrained) else starting.trained(path=export)
        if saved and (missing := starting.named_weights(shapes).keys() - saved.keys()):
            raise UserError(
                f"The stage in {export} has no {min(missing)}. If its agent's code has changed, "
                "delete that folder to train it again."
            )
        leaves = [
            jnp.asarray(saved[name]) if name in saved else jnp.zeros(own.shape, own.dtype)
            for name, own in by_name(shapes).items()
        ]
        arrays = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
        act = experiment._act(arrays, np.float32(stage.settings.steps), explore=False)
        normalises = bool(jax.tree.leaves(arrays["normalisers"]))
        return Frozen(experiment._agent, arrays["agent"], act, experiment._spaces, normalises)


FrozenPart = Annotated[
    Part,
    Slot(
        after_stage=lambda export, stage: Part(load, {"export": export, "stage": stage}),
        inherits={"seed": "seed"},
    ),
]
