"""`check_learner` on everything in `jaxll.learners`, so that a new built-in cannot be missed."""

import pytest

from jaxll import Ball, JointSimplex, learners
from jaxll.learners import DecreasingHedge, FollowTheLeader
from jaxll.testing import check_learner

PRIOR = [0.0, 0.5, 0.2, 0.3]

# The rules' own tests run these with priors, so most run without one here.
ARGUMENTS = {
    "ABProd": lambda make: make(DecreasingHedge(), FollowTheLeader()),
    "AdaNormalHedge": lambda make: make(prior=PRIOR),
    "Alone": lambda make: make(DecreasingHedge()),
    "Delayed": lambda make: make(DecreasingHedge(), delay=3, block=2),
    "FixedShare": lambda make: make(1.0, 1e-3),
    "GridSquint": lambda make: make(prior=PRIOR),
    "Guarded": lambda make: make(FollowTheLeader(), DecreasingHedge()),
    "Hedge": lambda make: make(0.5, prior=PRIOR),
    "ImportanceWeighted": lambda make: make(DecreasingHedge()),
    "LearnedPrior": lambda make: make(DecreasingHedge()),
    "MLProd": lambda make: make([0.1, 0.2, 0.3, 0.4]),
    "Optax": lambda make: make("adam", 0.1),
    "Pooled": lambda make: make(DecreasingHedge()),
    "StronglyAdaptive": lambda make: make(DecreasingHedge()),
    "SkippingLifelong": lambda make: make(DecreasingHedge(), DecreasingHedge(), num_active=2),
    "Tuned": lambda make: make([learners.Hedge(rate) for rate in (0.1, 1.0)]),
}

OPTIONS = {
    # A chosen expert is special by design.
    "FixedVersusBest": {"skip": ("symmetry", "ties")},
    # On a simplex Adam fails "long_run": its float32 regret is 1% from float64's.
    "Optax": {"space": Ball(dimension=4)},
    "Pooled": {"space": JointSimplex(num_representations=3, num_hypotheses=4)},
    # Each solves an equation in every round, so the default horizon takes too long.
    "FullMatrixAdaGrad": {"num_rounds": 500},
    "PNormBetting": {"num_rounds": 500},
    # Each does much work in a round, or after a task.
    "ChainedCover": {"num_rounds": 500},
    "LipschitzCover": {"num_rounds": 500},
    "ModelSelection": {"num_rounds": 2000},
    "SampledDictionary": {"num_tasks": 10},
    "tuned_fixed_share": {"num_rounds": 500},
}

NOT_LEARNERS = {"squint_weight"}
CHECKED_AS_PRESET = {"Lifelong": "algorithm5", "BanditLifelong": "bandit_meta"}
PARTS_OF_TRANSFER_LIFELONG = {"Arbiter", "Recall"}
LEFT_OUT = {*NOT_LEARNERS, *CHECKED_AS_PRESET, *PARTS_OF_TRANSFER_LIFELONG}


def build(name):
    make = getattr(learners, name)
    return ARGUMENTS[name](make) if name in ARGUMENTS else make()


@pytest.mark.parametrize("name", sorted({*learners.__all__} - LEFT_OUT))
def test_built_in_learner_conforms(name):
    check_learner(build(name), **OPTIONS.get(name, {}))


def test_the_lists_are_complete_and_current():
    public = set(learners.__all__)
    assert {*ARGUMENTS, *OPTIONS, *LEFT_OUT} <= public
    assert all(type(build(preset)).__name__ == name for name, preset in CHECKED_AS_PRESET.items())
    assert not any(isinstance(getattr(learners, name), type) for name in NOT_LEARNERS)
