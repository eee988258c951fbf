"""The one test of whether stored numbers still hold."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxll._core.describe import classes_in
from jaxll._core.sameness import UNKNOWN, Identity, difference, identify
from jaxll.learners import Hedge, Lifelong, Squint


def stored(identity):
    return Identity(**json.loads(json.dumps(identity._asdict())))


def of_built_in(learner):
    return identify({"learner": learner}, lambda: pytest.fail("a built-in was traced"))


def of_code(function, argument=0.0):
    return identify({"rule": function, "argument": argument}, lambda: jax.make_jaxpr(function)(1.0))


def test_built_ins_are_told_apart_by_arguments_and_revisions(monkeypatch):
    learner = Lifelong(Hedge(1), Hedge(2))
    before = stored(of_built_in(learner)).up_to_date(classes_in(learner))
    assert difference(before, of_built_in(Lifelong(Hedge(1.0), Hedge(2)))) is None
    other = of_built_in(Lifelong(Hedge(1), Hedge(3)))
    assert difference(before, other, same_code=True) == "its learner.within.rate is 2.0, not 3.0"
    monkeypatch.setattr(Hedge, "_revision", 99, raising=False)
    assert "corrected Hedge" in difference(before, of_built_in(learner), same_code=True)


def test_code_is_told_apart_by_its_trace_unless_the_user_vouches():
    before = stored(of_code(lambda x: jnp.where(x < 1e9, x, 2)))
    assert difference(before, of_code(lambda y: jnp.where(y < 1e9, y, 2))) is None
    edited = of_code(lambda x: jnp.where(x < 1e9, x, 3))
    assert "same_code=True" in difference(before, edited)
    assert difference(before, edited, same_code=True) is None
    unknown = before._replace(fingerprint=UNKNOWN)
    assert "nothing to compare" in difference(unknown, unknown)


def test_a_leaf_counts_where_no_config_reaches_it():
    @jax.tree_util.register_pytree_node_class
    class Box:
        def __init__(self, value):
            self.value = value

        def tree_flatten(self):
            return (self.value,), None

        tree_unflatten = classmethod(lambda cls, _, leaves: cls(*leaves))

    first, again, other = (of_code(jnp.sin, Box(value)) for value in (1.0, 1.0, 2.0))
    assert first.config == other.config
    assert difference(first, again) is None and difference(first, other)


def test_only_a_callback_that_returns_something_cannot_be_compared():
    def asks(x):
        return jax.pure_callback(np.sin, jax.typeof(x), x)

    def tells(x):
        jax.debug.callback(print, x)
        return eqx.error_if(x, (x > 9).any(), "too large")

    assert "calls back" in difference(of_code(asks), of_code(asks))
    assert difference(of_code(tells), of_code(tells)) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x * np.array([1.0, 2.0]), lambda x: x * np.array([1.0, 3.0])),
        (lambda x: x**2, lambda x: x**3),
        (lambda x: (x + 1, x + 2)[0], lambda x: (x + 1, x + 2)[1]),
    ],
    ids=["an array", "a parameter", "the result"],
)
def test_every_part_of_a_program_counts(before, after):
    assert difference(of_code(before), of_code(before)) is None
    assert "your code" in difference(of_code(before), of_code(after))


def test_a_callback_is_not_forgotten_after_a_jitted_helper():
    def asks(x):
        return jax.jit(jnp.cos)(jax.pure_callback(np.sin, jax.typeof(x), x))

    assert "calls back" in difference(of_code(asks), of_code(asks))


def test_numbers_from_a_later_correction_do_not_hold_either():
    now = of_built_in(Squint())
    later = now._replace(revisions=now.revisions | {"Unknown": 1})
    assert "corrected Unknown" in difference(later, now)
