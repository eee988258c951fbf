"""What must not matter to any learner, in float32.

One compilation serves all of a learner's properties. Its name seeds random cases of its own.
"""

import functools
import zlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxll
from benchmarks.learners import built_in
from jaxll import envs, learners
from jaxll._core.describe import classes_in
from jaxll.learners import AdaHedge, DecreasingHedge, FollowTheLeader, Lifelong
from tests.learners.experts import reference

ROUNDS, EXPERTS = 24, 3
TASKS, LENGTHS = (4, 8, 3, 5), [6, 2, 5, 6]  # so every task is padded
UNIFORM = np.full(EXPERTS, 1 / EXPERTS)


def named(*names):
    return {name: getattr(learners, name)() for name in names}


# These read no loss range, so it must not matter how loose it is.
SCALE_FREE = named("FollowTheLeader", "AdaHedge", "FlipFlop", "NormalHedge", "MLPoly", "BOA")
WITH_A_RATE = {
    "Hedge(1)": learners.Hedge(1.0),
    "FixedShare": learners.FixedShare(1.0, 0.1),
    "OptimisticHedge(1)": learners.OptimisticHedge(1.0),
    "Optax": learners.Optax("sgd", 0.5),
    "OperaMLProd": learners.OperaMLProd(),  # its formula adds 1 to a sum of squares
}
OVER_EXPERTS = {
    **SCALE_FREE,
    **WITH_A_RATE,
    **named("Hedge", "DecreasingHedge", "Squint", "ConjugateSquint", "GridSquint", "Prod"),
    **named("AdaNormalHedge", "MLProd", "AdaptMLProd", "TwoLevelHedge", "MultiScaleProd"),
    **named("FixedVersusBest", "BranchingHedge", "Exp3", "TsallisINF"),
    **named("UCB", "KLUCB", "ThompsonSampling", "Ader", "tuned_fixed_share"),
    "StronglyAdaptive": learners.StronglyAdaptive(AdaHedge()),
    "Delayed": learners.Delayed(AdaHedge(), delay=2),
    "Guarded": learners.Guarded(FollowTheLeader(), DecreasingHedge()),
    "ABProd": learners.ABProd(DecreasingHedge(), FollowTheLeader()),
    "ImportanceWeighted": learners.ImportanceWeighted(AdaHedge()),
}
LIFELONG = {
    **named("algorithm5", "adaptive_lifelong", "bandit_meta", "branching_lifelong"),
    "explore_then_commit": learners.explore_then_commit(num_explore_tasks=2),
    "AdaHedge by round": Lifelong(AdaHedge(), DecreasingHedge(), meta_update="round"),
    "FlipFlop by round": Lifelong(learners.FlipFlop(), AdaHedge(), meta_update="round"),
    "FollowTheLeader by task": Lifelong(FollowTheLeader(), DecreasingHedge(), meta_loss="online"),
    "SkippingLifelong": learners.SkippingLifelong(AdaHedge(), DecreasingHedge(), num_active=2),
    "Pooled": learners.Pooled(AdaHedge()),
    "Alone": learners.Alone(learners.every_round()),
    "LearnedPrior": learners.ewa_ll(learners.LearnedPrior(DecreasingHedge())),
    "transfer_lifelong": learners.transfer_lifelong(),
    "BOA on the ERM": Lifelong(learners.BOA(), DecreasingHedge()),
}
ON_A_BALL = named(
    "AdaptiveGradientDescent",
    "OptimisticGradientDescent",
    "FullMatrixAdaGrad",
    "KT",
    "NormalPotential",
    "PNormBetting",
)
DISTRIBUTIONS = OVER_EXPERTS | LIFELONG
UNDRAWN = [name for name, learner in LIFELONG.items() if not learner.randomized]
DRAWN = [name for name, one in DISTRIBUTIONS.items() if one.randomized or one.feedback == "bandit"]
# The rules of these two measure each loss from 0.
SHIFT_FREE = sorted(DISTRIBUTIONS.keys() - {"Prod", "MultiScaleProd"})
SLEEPING = [name for name, learner in OVER_EXPERTS.items() if learner.supports_sleeping]

ON_PREDICTIONS = {
    name
    for name, learner in built_in().items()
    if jaxll.Predictions in learner.spaces and jaxll.Simplex not in learner.spaces
}

ONE_OF_EACH_KIND = ("Squint", "AdaHedge", "Exp3", "algorithm5", "bandit_meta")

KINDS = ("plain", "tenths", "tenths with sleepers")  # ties between tenths are not exact


def test_every_learner_of_losses_is_here():
    """Those that read inputs and targets have their own tests of units and order."""
    tested = [part for one in (DISTRIBUTIONS | ON_A_BALL).values() for part in classes_in(one)]
    for name, learner in built_in().items():
        assert name in ON_PREDICTIONS or set(classes_in(learner)) <= set(tested), name


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def table(name, kind):
    """Losses and who is awake. Plain losses are multiples of 2^-10, which an offset keeps."""
    rng = np.random.default_rng(zlib.crc32(f"{name} {kind}".encode()))
    losses = rng.random(TASKS if name in LIFELONG else (ROUNDS, EXPERTS))
    awake = rng.random(losses.shape) > ("sleepers" in kind) / 4
    awake[..., 0] |= ~awake.any(-1)
    return losses.round(1) if "tenths" in kind else np.round(losses * 1024) / 1024, awake


def plays(name, losses, awake=None, loss_range=(0, 1)):
    options = {"task_lengths": LENGTHS} if name in LIFELONG else {}
    if name in SLEEPING:
        options["awake"] = np.ones(losses.shape, bool) if awake is None else awake
    played = jaxll.replay(DISTRIBUTIONS[name], losses, loss_range=loss_range, **options)
    return np.asarray(played.meta_weights if name in LIFELONG else played.weights)


@functools.cache
def usual(name, kind):
    return plays(name, *table(name, kind))


def units(rng):
    """Both extremes and one between, in any order."""
    return 10 ** rng.permutation([-15, rng.uniform(-15, 15), 15])


@pytest.mark.parametrize("name", sorted(DISTRIBUTIONS.keys() - WITH_A_RATE.keys()))
def test_units(name, rng):
    for kind, unit in zip(KINDS, units(rng), strict=True):
        losses, awake = table(name, kind)
        assert_allclose(plays(name, unit * losses, awake, (0, unit)), usual(name, kind), atol=5e-4)


@pytest.mark.parametrize("name", [*SCALE_FREE, "adaptive_lifelong"])
@pytest.mark.parametrize("unit", [1e-28, 1e30])
def test_squared_units_without_a_range(name, unit):
    losses, awake = table(name, KINDS[-1])
    scaled = plays(name, unit * losses, awake, (0, np.inf))
    assert_allclose(scaled, usual(name, KINDS[-1]), atol=5e-4)


@pytest.mark.parametrize("name", ON_A_BALL)
def test_units_on_a_ball(name, rng):
    def points(unit):
        losses = unit * (table(name, "plain")[0] - 0.6)
        env = envs.LinearTable(losses, max_norm=2 * unit, constrained=False)
        return jaxll.replay(ON_A_BALL[name], env).weights

    expected = points(1.0)
    for unit in units(rng):
        assert_allclose(points(unit), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", SHIFT_FREE)
def test_an_offset_of_the_losses_and_their_range(name, rng):
    offsets = rng.choice([-1, -0.5, 2, -3], 3, replace=False)
    if name in ONE_OF_EACH_KIND:
        # Float32 would round the losses away. The table takes such an offset off, for any learner.
        offsets[0] = rng.choice([-1, 1]) * 10.0 ** rng.integers(4, 13)
    for kind, offset in zip(KINDS, offsets, strict=True):
        losses, awake = table(name, kind)
        shifted = plays(name, losses + offset, awake, (offset, offset + 1))
        assert_allclose(shifted, usual(name, kind), atol=5e-4)


@pytest.mark.parametrize(
    "name",
    [n for n, one in OVER_EXPERTS.items() if one.feedback == "full" and n != "FixedVersusBest"],
)
def test_the_order_of_experts(name):
    """The experts start tied. A swap and a rotation make up every order."""
    for kind, order in zip(KINDS[1:], ([1, 0, 2], [1, 2, 0]), strict=True):
        losses, awake = table(name, kind)
        losses[:3] = losses[:3, :1]
        reordered = plays(name, losses[:, order], awake[:, order])
        assert_allclose(reordered, plays(name, losses, awake)[:, order], atol=5e-4)


@pytest.mark.parametrize("name", UNDRAWN)
def test_the_order_of_representations_and_of_their_hypotheses(name, rng):
    for kind, order in zip(KINDS, ([2, 1, 0], [1, 0, 2], [1, 2, 0]), strict=True):
        losses = table(name, kind)[0]
        shuffled = np.stack([losses[:, :, g][..., rng.permutation(TASKS[3])] for g in order], 2)
        assert_allclose(plays(name, shuffled), usual(name, kind)[..., order], atol=5e-4)


@pytest.mark.parametrize("name", [*LIFELONG, *SLEEPING])
def test_padding_and_the_losses_of_sleepers(name, rng):
    losses, awake = table(name, KINDS[-1])
    if name in LIFELONG:
        # A table tells any learner only its longest task, and a new shape compiles anew.
        more = rng.integers(1, 10) if name in ONE_OF_EACH_KIND else 0
        losses = np.pad(losses, ((0, 0), (0, more), (0, 0), (0, 0)))
        awake = (np.arange(losses.shape[1]) < np.c_[LENGTHS])[..., None, None]
    filled = np.where(awake, losses, rng.choice([np.nan, -np.inf, 1e30, -7], losses.shape))
    assert_allclose(plays(name, filled, awake), usual(name, KINDS[-1]), rtol=0, atol=0)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_future(name, rng):
    """Other losses from some round or task on leave its first play, and all before it, alone."""
    (losses, awake), expected = table(name, KINDS[-1]), usual(name, KINDS[-1])
    fork = rng.integers(1, len(losses))
    losses[fork:] = rng.random(losses[fork:].shape)
    forked, first = plays(name, losses, awake), (fork, 0) if expected.ndim == 3 else fork
    assert (forked[:fork] == expected[:fork]).all() and (forked[first] == expected[first]).all()


@pytest.mark.parametrize("name", DRAWN)
def test_jaxs_flags_for_random_numbers(name):
    expected = usual(name, "plain")
    with jax.threefry_partitionable(False), jax.default_prng_impl("rbg"):
        assert_allclose(plays(name, *table(name, "plain")), expected, atol=1e-6)


@pytest.mark.parametrize("name", UNDRAWN)
def test_representations_that_list_the_same_hypotheses_stay_tied(name, rng):
    for kind, num_twins, low in zip(KINDS, (3, 2, 3), (0, -0.5, 0), strict=True):
        losses = table(name, kind)[0]
        for twin in range(1, num_twins):
            losses[:, :, twin] = losses[:, :, 0, rng.permutation(TASKS[-1])]
        twins = plays(name, losses + low, loss_range=(low, low + 1))[..., :num_twins]
        assert np.ptp(twins, axis=-1).max() < 1e-4


HUGE_LOSS_RULES = {
    "FollowTheLeader": reference.follow_the_leader,
    "AdaHedge": reference.ada_hedge,
    "FlipFlop": reference.flip_flop,
    "NormalHedge": reference.normal_hedge,
    "MLPoly": reference.ml_poly,
    "BOA": reference.boa,
    "OperaMLProd": reference.opera_ml_prod,
    "FixedShare": lambda prior: reference.fixed_share(prior, 1.0, 0.1),
    "Hedge(1)": lambda prior: reference.fixed_share(prior, 1.0, 0.0),
}


@pytest.mark.parametrize("name", HUGE_LOSS_RULES)
def test_one_huge_loss(name, rng):
    for power in (8, *rng.uniform(8, 36, 3), 36):
        losses = rng.random((ROUNDS, EXPERTS))
        losses[rng.integers(13), rng.integers(EXPERTS)] = 10.0**power
        expected = reference.play(HUGE_LOSS_RULES[name](UNIFORM), losses)
        assert_allclose(plays(name, losses, loss_range=(0, np.inf)), expected, atol=1e-3)


@pytest.mark.parametrize("name", sorted({*SLEEPING} - {"FollowTheLeader"}))
@pytest.mark.parametrize("unit", [1, 1e4])
def test_a_late_joiner_is_not_handed_the_weight(name, unit):
    """The two others take turns to win, and the second a little more often."""
    losses, awake = np.zeros((ROUNDS, EXPERTS)), np.ones((ROUNDS, EXPERTS), bool)
    losses[:4, :2], awake[:4, 2] = [[0.5, 0], [0, 0.25], [0.75, 0], [0, 0.5]], False
    joiner = plays(name, unit * losses, awake, (0, unit))[4, 2]
    assert joiner < 0.5
    if name in ("BOA", "OperaMLProd"):
        assert joiner == pytest.approx(1 / 3)


@pytest.mark.parametrize("name", SLEEPING)
def test_a_late_joiner_does_not_outweigh_an_expert_that_is_ahead(name, rng):
    for joins in rng.integers(4, 13, 2):
        unit = 1 if name in WITH_A_RATE else 10.0 ** rng.integers(-4, 5)
        losses, awake = rng.random((ROUNDS, EXPERTS)), np.ones((ROUNDS, EXPERTS), bool)
        losses[:, 0] /= 2
        losses[0], awake[:joins, 2] = [0, 1, 0], False
        assert plays(name, unit * losses, awake, (0, unit))[joins, 2] < 0.5


@pytest.mark.parametrize("name", sorted({*SLEEPING} | ON_A_BALL.keys()))
def test_no_learner_hides_a_nan(name):
    learner, loss = (OVER_EXPERTS | ON_A_BALL)[name], np.float32([0.5, np.nan, 0])
    space = jaxll.Ball(dimension=3) if name in ON_A_BALL else jaxll.Simplex(3)

    @jax.jit
    def play_once_told(loss):
        rounds = [jaxll.Round(index=t) for t in range(2 + getattr(learner, "delay", 0))]
        state = learner.init(jaxll.Problem(space=space, num_rounds=len(rounds)), jax.random.key(0))
        for round in rounds[:-1]:
            state, play = learner.play(state, round)
            told = jaxll.Feedback.from_weights(play=play, loss=loss, round=round)
            state = learner.update(state, told)
        return learner.play(state, rounds[-1])[1]

    assert np.isnan(play_once_told(loss)).any()


def test_a_slight_but_steady_lead_is_no_tie():
    losses = np.tile(np.float32([1 + 2**-22, 1, 1 + 2**-23]), (ROUNDS, 1))
    assert (plays("FollowTheLeader", losses, loss_range=(0, 2))[1:] == [0, 1, 0]).all()
