"""What a user meets who subclasses a built-in learner, changes one, or reads its signature."""

import dataclasses
import inspect
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import learners
from jaxll.learners import Hedge


class Tempered(Hedge):
    log_prior: jax.Array

    def __init__(self, temperature, prior):
        super().__init__(1 / temperature, prior)
        self.log_prior = jnp.log(self.prior)


def test_a_subclass_reads_checked_arguments_in_its_constructor():
    learner = Tempered(2, [0.25, 0.75])
    np.testing.assert_allclose(learner.log_prior, np.log([0.25, 0.75]), rtol=1e-6)
    weights = jaxll.replay(learner, [[0, 1]] * 2).weights
    assert weights[1, 0] == pytest.approx(1 / (1 + 3 * np.exp(-0.5)))
    with pytest.raises(ValueError, match="prior must sum to 1"):
        Tempered(2, [1, 3])


def test_a_subclass_reads_the_learner_that_none_stands_for():
    class Doubled(learners.LinearPredictor):
        def __init__(self):
            super().__init__(radius=2)
            assert isinstance(self.learner, learners.AdaptiveGradientDescent)

    assert Doubled().radius == 2


def test_a_subclass_takes_over_a_field_that_it_declares_again():
    class Signed(Hedge):
        rate: float = -1.0

    assert Signed().rate == -1
    with pytest.raises(ValueError, match="prior must sum to 1"):
        Signed(prior=[1, 3])


def test_replace_checks_and_tree_at_does_not():
    with pytest.raises(ValueError, match=r"rate is -1\.0"):
        dataclasses.replace(Hedge(1), rate=-1)
    assert eqx.tree_at(lambda one: one.rate, Hedge(1), "a label").rate == "a label"
    with pytest.raises(dataclasses.FrozenInstanceError):
        Hedge(1).rate = 2


def test_signatures_show_real_types():
    assert inspect.signature(learners.Recall).parameters["memory"].annotation is int
    for name in learners.__all__:
        for argument in inspect.signature(getattr(learners, name)).parameters.values():
            assert argument.annotation not in (object, Any, argument.empty), (name, argument)


def test_a_sweep_reaches_the_arguments_of_a_subclass():
    class Slowed(Hedge):
        factor: float = 1.0

        def init(self, problem, key):
            return Hedge(self.rate * self.factor).init(problem, key)

    sweep = {"learner.rate": [1.0, 2.0], "learner.factor": [0.5]}
    result = jaxll.run(Slowed(1), jaxll.envs.Table([[0, 1]] * 2), key=0, seeds=1, sweep=sweep)
    final = np.asarray(result.regret)[..., -1].ravel()
    np.testing.assert_allclose(np.unique(final), 0.5 + 1 / (1 + np.exp([1, 0.5])), rtol=1e-5)
    with pytest.raises(ValueError, match=r"rate is -1\.0"):
        jaxll.run(
            Slowed(1),
            jaxll.envs.Table([[0, 1]] * 2),
            key=0,
            seeds=1,
            sweep={"learner.rate": [-1.0]},
        )
