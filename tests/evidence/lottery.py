"""An experiment that compiles nothing: its score is `worth`, less a penalty, plus noise."""

import dataclasses
import os
import time

import jax
import numpy as np

import jaxrl
from jaxrl.run.experiment import Experiment, State


@dataclasses.dataclass
class Lottery(Experiment):
    worth: float = 0.0
    dial: float = 0.0
    fate: str = ""
    bonus: object = None

    def init(self, key):
        return State({"luck": np.asarray(jax.random.normal(key))}, {})

    def abstract_arrays(self):
        return {"luck": jax.ShapeDtypeStruct((), np.float32)}

    def step(self, state):
        if self.fate == "raise":
            raise jaxrl.UserError("bad luck")
        if self.fate == "die":
            os.kill(os.getpid(), 9)
        time.sleep(0.05 * (self.fate == "slow"))
        return state, {"train/used": self.worth}

    def evaluate(self, state, key):
        bonus = self.bonus() if self.bonus else 0
        return {"eval/return": self.worth - self.dial**2 + bonus + state.arrays["luck"]}


def get_config(**changes):
    return jaxrl.new_config(Lottery, **{"steps": 2} | changes)


def get_claim():
    arms = {"plain": get_config(), "rich/er": get_config(worth=9.0)}
    return jaxrl.Claim(
        statement="Worth pays.",
        arms=arms,
        metric="eval/return",
        higher="rich/er",
        seeds=3,
        mechanism="train/used",
    )
