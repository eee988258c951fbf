import jax
import numpy as np
import pytest

import jaxll
from jaxll import learners

LOSSES = [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learners.FixedShare(1.0, 1.5), r"share is 1.5.*\[0, 1\]"),
        (lambda: learners.FixedShare(-1.0, 0.5), "rate is -1"),
        (lambda: learners.Prod(0.0), "rate must be positive"),
        (lambda: learners.Prod(0.6), r"at most 0.5 for losses in \[0, 1\]"),
        (lambda: learners.MLProd([0.1, 0.6]), "rate is 0.6, but must be at most 0.5"),
        (lambda: learners.MLProd([0.1, 0.0]), "positive for every expert"),
        (lambda: learners.MLProd([0.1, np.nan]), r"rate\[1\] is nan"),
        (lambda: learners.MLProd([0.1] * 3), "rate has 3 entries, but there are 2 experts"),
        (lambda: learners.BOA([0.5, 0.6]), "prior must sum to 1"),
        (lambda: learners.AdaHedge([0.5, 0.25, 0.25]), "there are 2 experts"),
        (lambda: learners.ConjugateSquint(linear=500), "linear is 500"),
        (lambda: learners.ConjugateSquint(quadratic=-1), "quadratic is -1"),
        (lambda: learners.ABProd(learners.BOA(), learners.BOA(), rate=0.6), "rate is 0.6"),
        (lambda: learners.ABProd(learners.BOA, learners.BOA()), "a must be a Learner"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(make(), LOSSES)


@pytest.mark.parametrize(
    "name", ["AdaNormalHedge", "AdaptMLProd", "ConjugateSquint", "GridSquint", "Prod", "MLProd"]
)
def test_learners_that_rescale_refuse_an_unbounded_range(name):
    with pytest.raises(ValueError, match=f"{name} needs a finite loss_range"):
        jaxll.replay(getattr(learners, name)(), LOSSES, loss_range=(0, np.inf))


class WithBonus(learners.Hedge):
    bonus: float

    def __init__(self, bonus, rate):
        super().__init__(rate, [1, 0])
        self.bonus = bonus


def test_a_subclass_with_its_own_constructor_keeps_the_checks():
    learner = WithBonus(0.5, 2)
    assert (learner.bonus, repr(learner.rate), learner.prior.tolist()) == (0.5, "2.0", [1, 0])
    with pytest.raises(ValueError, match="rate is -1"):
        WithBonus(0.5, -1)


@pytest.mark.parametrize("name", ["resolution", "lipschitz"])
def test_an_argument_that_sets_a_shape_cannot_be_traced(name):
    with pytest.raises(ValueError, match=f"{name} sets a shape"):
        jax.jit(lambda value: learners.LipschitzCover(**{name: value}).num_cells)(0.25)


def test_none_is_refused_where_it_is_not_the_default():
    with pytest.raises(ValueError, match="scale must be real numbers"):
        learners.DecreasingHedge(None)
