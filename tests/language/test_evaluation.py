import numpy as np
import pytest

from jaxrl.language import Batch
from jaxrl.language.batch import objects
from jaxrl.language.evaluation import summarise
from jaxrl.tasks import Problem


def test_being_right_stopping_and_giving_an_answer_are_reported_apart():
    problems = [
        Problem("", {"answer": "4"}, task=name, demonstration="it 4") for name in "xxxxyyyy"
    ]
    columns = {
        "problem": objects(problems),
        "group": np.repeat([0, 1], 4),
        "completion": objects(["4", "4", "4", "5", "5", "hm", "hm", "4"]),
        "correct": np.array([1, 1, 1, 0, 0, 0, 0, np.nan]),
        "stopped": np.array([1, 0, 0, 1, 1, 1, 0, 0], bool),
        "length": np.full(8, 3),
        "tokens": np.zeros((8, 2), int),
        "turn": np.tile([0, -1], (8, 1)),
        "sampler_logprob": np.tile([-0.7, 0], (8, 1)),
    }
    assert summarise(Batch(columns), 4) == pytest.approx(
        {
            "problems": 2,
            "length": 3,
            "entropy": 0.7,
            "distinct": 1 / 2,
            "wordiness": 1 / 2,
            "success": 1 / 8,
            "accuracy": 3 / 8,
            "stopped": 4 / 8,
            "accuracy_when_stopped": 1 / 4,
            "answered": 6 / 8,
            "unchecked": 1 / 8,
            "pass@1": 1 / 8,
            "pass@2": 1 / 4,
            "pass@4": 1 / 2,
            "success/x": 1 / 4,
            "success/y": 0,
        }
    )


def test_only_different_successes_count_as_distinct():
    columns = {
        "problem": objects([Problem("", verify=bool)] * 6),
        "group": np.repeat([0, 1], 3),
        "correct": np.array([1, 1, 1, 1, 0, 0]),
        "tokens": np.array([[1], [1], [2], [1], [3], [4]]),
    }
    ones = {"stopped": np.ones(6, bool), "length": np.ones(6), "turn": np.ones((6, 1))}
    found = summarise(Batch(columns | ones | {"sampler_logprob": np.zeros((6, 1))}), 3)
    assert found["distinct"] == 3 / 2
