import dataclasses
import random

import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs

from jaxrl import UserError
from jaxrl.envs import Box, Step, check_environment

SEEN = np.zeros(1, np.float32)


def stepping(fn):
    return {"step": lambda key, state, action, params: fn(state, action)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_steps": None}, "max_steps must be"),
        ({"action_space": 2}, "action_space must be"),
        ({"reset": lambda key: (0, SEEN)}, r"reset\(key, params\)"),
        ({"reset": lambda key, params: SEEN}, r"reset must return \(state, observation\)"),
        ({"reset": lambda key, params: (SEEN, 0)}, r"reset gives the observation int32\[\]"),
        ({"reset": lambda key, params: (0, SEEN + random.random())}, "same key gave different"),
        ({"observation_space": Box(0, 1, (1,))}, r"observation\[0\] reaches 2"),
        ({"observation_space": Box(0, 9, (1,), dtype=int)}, "would round"),
        (stepping(lambda s, a: (s, SEEN, 0.0, False)), "must return a jaxrl.envs.Step"),
        (stepping(lambda s, a: Step(s, SEEN, 1.0 if a else 0.0, False)), "Use jnp.where"),
        (stepping(lambda s, a: Step(s, SEEN, np.sin(a), False)), "Use jax.numpy"),
        (
            stepping(lambda s, a: Step(s + 0.5, SEEN, 0.0, False)),
            r"int32\[\], but step gives float32",
        ),
        (stepping(lambda s, a: Step(s, SEEN, SEEN, False)), "reward must be one value"),
        (stepping(lambda s, a: Step(s, SEEN, False, 1.0)), "terminated must be a bool"),
        (
            stepping(lambda s, a: Step(s + 1, SEEN, jnp.log(2 - s), False)),
            "reward is not finite at step 3",
        ),
    ],
)
def test_each_fault_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        check_environment(dataclasses.replace(toy_envs.counter(), **changes))
