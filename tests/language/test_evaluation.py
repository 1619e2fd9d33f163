import numpy as np
import pytest

from jaxrl.language import Batch
from jaxrl.language.batch import objects
from jaxrl.language.evaluation import summarise
from jaxrl.tasks import Problem


def test_being_right_stopping_and_giving_an_answer_are_reported_apart():
    problems = [Problem("", {"answer": "4"}, task=name) for name in "xxxxyyyy"]
    columns = {
        "problem": objects(problems),
        "group": np.repeat([0, 1], 4),
        "completion": objects(["4", "4", "4", "5", "5", "hm", "hm", "4"]),
        "correct": np.array([1, 1, 1, 0, 0, 0, 0, np.nan]),
        "stopped": np.array([1, 0, 0, 1, 1, 1, 0, 0], bool),
        "length": np.full(8, 3),
    }
    assert summarise(Batch(columns), 4) == pytest.approx(
        {
            "problems": 2,
            "length": 3,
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
