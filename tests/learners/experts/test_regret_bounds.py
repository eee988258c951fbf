"""Each stated bound, after every round, against adversaries and against gradient ascent."""

import numpy as np
import pytest

import jaxll
from jaxll import bounds, learners
from tests.learners import bare
from tests.learners.experts import reference
from tests.learners.experts.attacks import EXPERTS, attack, regret_to_each

UNIFORM = np.full(EXPERTS, 1 / EXPERTS)


def of_sizes(bound, **options):
    def of_run(losses, weights):
        rounds = np.arange(1, len(losses) + 1)
        return bound(num_rounds=rounds, num_experts=EXPERTS, **options)

    return of_run


def of_losses(bound, **options):
    return lambda losses, weights: bound(losses=losses, **options)


def of_weights(bound, **options):
    return lambda losses, weights: bound(losses=losses, weights=weights, **options)


def ab_prod_bound(losses, weights):
    """Over a uniform player and Hedge, as a bound on the regret to the best expert."""
    hedge = reference.play(reference.fixed_share(UNIFORM, 1.0, 0), losses)
    pair = np.stack([losses.mean(-1), (hedge * losses).sum(-1)], -1).clip(0, 1)
    allowed = [
        pair[:, side].cumsum() + bounds.ab_prod(losses=pair, rate=0.3, comparator=side)
        for side in (0, 1)
    ]
    return np.min(allowed, 0) - losses.cumsum(0).min(-1)


CASES = {
    "FollowTheLeader": (learners.FollowTheLeader(), of_losses(bounds.follow_the_leader)),
    "AdaHedge": (learners.AdaHedge(), of_weights(bounds.ada_hedge)),
    "FlipFlop": (learners.FlipFlop(), of_losses(bounds.flip_flop)),
    "NormalHedge": (learners.NormalHedge(), of_sizes(bounds.normal_hedge)),
    "AdaNormalHedge": (learners.AdaNormalHedge(), of_weights(bounds.ada_normal_hedge)),
    "Prod": (learners.Prod(0.1), of_losses(bounds.prod, rate=0.1)),
    "MLProd": (learners.MLProd(0.1), of_weights(bounds.ml_prod, rate=0.1)),
    "AdaptMLProd": (learners.AdaptMLProd(), of_weights(bounds.adapt_ml_prod)),
    "ConjugateSquint": (learners.ConjugateSquint(), of_weights(bounds.conjugate_squint)),
    "GridSquint": (learners.GridSquint(), of_weights(bounds.grid_squint)),
    "FixedShare": (
        learners.FixedShare(0.5, 0.01),
        of_sizes(bounds.fixed_share, switches=0, rate=0.5, share=0.01),
    ),
    "ABProd": (learners.ABProd(learners.Hedge(0.0), learners.Hedge(1.0), rate=0.3), ab_prod_bound),
}


def assert_within_bound(name, losses, weights):
    regret, bound = regret_to_each(losses, weights).max(-1), CASES[name][1](losses, weights)
    assert (regret <= bound).all()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_bound_holds_against_adaptive_adversaries(name):
    for losses, weights in zip(*attack(CASES[name][0], num_rounds=500), strict=True):
        assert_within_bound(name, losses[0], weights[0])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_bound_holds_against_gradient_search(name):
    learner = CASES[name][0]
    losses, growth = bare.climb(learner, (60, EXPERTS), num_steps=50)
    # Follow-the-Leader's weights jump, as do FlipFlop's at times, so the gradient leads less far.
    assert growth > {"FollowTheLeader": 0, "FlipFlop": 1}.get(name, 1.5)
    weights = jaxll.replay(learner, losses).weights
    assert_within_bound(name, losses.astype(float), np.asarray(weights, float))


def test_fixed_share_tracks_a_switching_expert():
    losses = 1 - np.repeat(np.eye(EXPERTS)[[0, 1, 2, 0, 1]], 100, axis=0)
    tuned = {"rate": 0.7, "share": 4 / 499}
    weights = jaxll.replay(learners.FixedShare(**tuned), losses).weights
    bound = bounds.fixed_share(num_rounds=500, num_experts=EXPERTS, switches=4, **tuned)
    assert 0 < (weights * losses).sum() <= bound
