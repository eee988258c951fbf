"""What every wrapper owes the learner inside it, and what bad traced arguments give."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs, learners
from jaxll._experiments.catalogue import built_ins, kinds_among, takes
from jaxll.learners import DecreasingHedge, Exp3, Hedge


class KeepsItsTotals(Hedge):
    def end_task(self, state, problem, key):
        return state


class CountsTasks(jaxll.Learner):
    """Plays the same in any space, and counts in its state the tasks that it is told of."""

    prior: np.ndarray | None = None
    spaces = (jaxll.Simplex, jaxll.Ball, jaxll.Predictions)

    def init(self, problem, key):
        return {"tasks": jnp.zeros(())}

    def play(self, state, round):
        raise NotImplementedError

    def update(self, state, feedback):
        raise NotImplementedError

    def end_task(self, state, problem, key):
        return {"tasks": state["tasks"] + 1}


class Loses(jaxll.Learner):
    """A meta learner whose weights are no distribution."""

    feedback: str = "full"

    def init(self, problem, key):
        return None

    def play(self, state, round):
        return state, jnp.array([0.2, 0.2])

    def update(self, state, feedback):
        return state


EXPERTS = jaxll.Simplex(2)
JOINT = jaxll.JointSimplex(num_representations=1, num_hypotheses=2)
PREDICTIONS = jaxll.Predictions(num_comparators=2)
WRAPPERS = {
    "ABProd": (lambda inner: learners.ABProd(inner, inner), EXPERTS),
    "BanditLifelong": (lambda inner: learners.BanditLifelong(Exp3(), inner), JOINT),
    "Arbiter": (lambda inner: learners.Arbiter([inner, inner]), EXPERTS),
    "Delayed": (lambda inner: learners.Delayed(inner, delay=1), EXPERTS),
    "Guarded": (lambda inner: learners.Guarded(inner, inner), EXPERTS),
    "LearnedPrior": (learners.LearnedPrior, EXPERTS),
    "Tuned": (lambda inner: learners.Tuned([inner, inner]), EXPERTS),
    "ImportanceWeighted": (learners.ImportanceWeighted, EXPERTS),
    "Lifelong": (lambda inner: learners.Lifelong(Hedge(), inner), JOINT),
    "LinearPredictor": (learners.LinearPredictor, PREDICTIONS),
    "ModelSelection": (learners.ModelSelection, PREDICTIONS),
    "SkippingLifelong": (lambda inner: learners.SkippingLifelong(Hedge(), inner), JOINT),
}


def test_every_wrapper_is_here():
    """`Alone` and `Pooled` exist to replace `end_task`, and `StronglyAdaptive` is tested below."""
    wrappers = {
        maker.__name__
        for maker in built_ins("learner").values()
        if isinstance(maker, type)
        for argument in inspect.signature(maker).parameters.values()
        if "learner" in kinds_among(takes(maker, argument))
    }
    assert wrappers == {*WRAPPERS, "Alone", "Pooled", "StronglyAdaptive"}


def test_a_learner_that_keeps_its_totals_cannot_be_restarted_within_tasks():
    learner = learners.StronglyAdaptive(KeepsItsTotals(1.0))
    with pytest.raises(ValueError, match=r"KeepsItsTotals\.end_task keeps"):
        jaxll.replay(learner, np.zeros((2, 4, 1, 2)))


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_passes_on_the_end_of_each_task(name):
    make, space = WRAPPERS[name]
    wrapper, problem = make(CountsTasks()), jaxll.Problem(space=space, num_rounds=4, num_tasks=3)

    @jax.jit
    def after_a_task(key):
        return wrapper.end_task(wrapper.init(problem, key), problem, key)

    leaves = jax.tree.leaves_with_path(after_a_task(jax.random.key(0)))
    counts = [leaf for path, leaf in leaves if "'tasks'" in jax.tree_util.keystr(path)]
    assert counts
    assert all((count == 1).all() for count in counts)


@pytest.mark.parametrize("name", ["BanditLifelong", "SkippingLifelong"])
def test_a_learner_that_keeps_its_totals_cannot_skip_tasks(name):
    make, losses = WRAPPERS[name][0], np.zeros((5, 10, 1, 1)) + np.array([0, 1])
    regret = jaxll.replay(make(KeepsItsTotals(1.0)), losses).regret[-1]
    assert regret == pytest.approx(sum(1 / (1 + np.exp(t)) for t in range(50)), abs=1e-5)
    with pytest.raises(ValueError, match=r"KeepsItsTotals\.end_task keeps"):
        jaxll.replay(make(KeepsItsTotals(1.0)), losses.repeat(2, axis=2))
    restarts = learners.ABProd(DecreasingHedge(), Hedge())
    jax.eval_shape(lambda: jaxll.replay(make(restarts), losses.repeat(2, axis=2)).regret)


@pytest.mark.parametrize(
    "learner",
    [
        learners.SkippingLifelong(Loses(), Hedge()),
        learners.BanditLifelong(Loses("bandit"), Hedge()),
    ],
    ids=["skipping", "bandit"],
)
def test_a_draw_hides_no_bad_meta_weights(learner):
    regret = jax.jit(lambda losses: jaxll.replay(learner, losses).regret)(np.zeros((1, 1, 2, 2)))
    assert np.isnan(regret).all()


COINS = [[0, 1], [1, 0], [0, 1]]
INPUTS = envs.Supervised([[0.6, 0.8]] * 3, [1, 1, 1])


@pytest.mark.parametrize(
    ("make", "losses", "good", "bad"),
    [
        (Hedge, COINS, 1, -1),
        (learners.Prod, COINS, 0.5, 0.6),
        (lambda rate: learners.MLProd(rate * jnp.ones(2)), COINS, 0.5, 0),
        (lambda mass: learners.FollowTheLeader(mass * jnp.ones(2)), COINS, 0.5, 0.7),
        (lambda most: learners.MultiScaleProd(max_deviation=most), COINS, 1, 0.1),
        (lambda share: learners.ImportanceWeighted(Hedge(), exploration=share), COINS, 0.1, 0),
        (
            lambda most: learners.LinearPredictor(learners.KT(), constrained=False, max_norm=most),
            INPUTS,
            1,
            0.5,
        ),
    ],
    ids=["rate", "large rate", "zero rate", "prior", "deviation", "exploration", "norm"],
)
def test_a_bad_traced_argument_gives_nan(make, losses, good, bad):
    regret = jax.jit(lambda value: jaxll.replay(make(value), losses).regret[-1])
    assert np.isfinite(regret(float(good)))
    assert np.isnan(regret(float(bad)))


class CountsInPython(jaxll.Learner):
    def init(self, problem, key):
        return 0.0

    def play(self, state, round):
        return state, jnp.array([0.25, 0.75])

    def update(self, state, feedback):
        return state + 1


def test_copies_may_start_from_a_python_number():
    played = jaxll.replay(learners.StronglyAdaptive(CountsInPython()), COINS)
    np.testing.assert_allclose(played.weights, [[0.25, 0.75]] * 3, rtol=1e-6)
