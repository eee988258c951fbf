import dataclasses
import functools

import numpy as np
import pytest

from jaxll._core.describe import describe, first_difference, updated
from jaxll.envs import Table
from jaxll.learners import Hedge


def table(last):
    return Table(np.append(np.zeros(999), last).reshape(500, 2))


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (Hedge, 0.5, 0.5000001),
        (table, 0.0, 1e-9),
        (lambda dtype: np.ones(40, np.int32).view(dtype), np.int32, np.float32),
        (lambda bound: functools.partial(min, bound), 1, 2),
    ],
)
def test_descriptions_differ_exactly_when_the_objects_do(make, first, second):
    assert first_difference(describe(make(first)), describe(make(first))) is None
    assert first_difference(describe(make(first)), describe(make(second)))


def test_a_field_added_by_a_later_release_is_no_difference():
    stored = {"learner": {"type": "Hedge", "rate": 1.0}}
    assert first_difference(stored, {"learner": describe(Hedge(1))}) is None
    assert (
        first_difference(stored, {"learner": describe(Hedge(2))}) == "learner.rate is 1.0, not 2.0"
    )
    assert first_difference(stored, stored | {"sweep": 1})


def test_a_field_that_was_not_stored_had_its_default():
    @dataclasses.dataclass
    class Later:
        rate: float
        floor: float = 0.0

    stored = updated({"type": "Later", "rate": 1.0}, {"Later": Later})
    assert first_difference(stored, describe(Later(1.0))) is None
    assert first_difference(stored, describe(Later(1.0, 0.5))) == "floor is 0.0, not 0.5"
