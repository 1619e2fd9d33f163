import json

import interface
import pytest


def test_nothing_that_was_released_has_gone_or_changed():
    assert not interface.broken(json.loads(interface.SNAPSHOT.read_text()), interface.facts())


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_adding_passes_and_removing_or_changing_fails(later, breaks):
    old = {"f": interface.parameters(lambda a, b=1, *, c=2: 0)}
    assert bool(interface.broken(old, {"f": interface.parameters(later), "g": []})) == breaks
    assert interface.broken(old, {}) == ["f is gone"]
