"""What an environment claims, or inherits, counts only where its code bears it out."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll._core.claims import claims_of, law_of
from jaxll.learners import Hedge, Lifelong, ThompsonSampling
from tests.entries import WITH_AN_ENV

MEANS = np.array([0.2, 0.8])


class Swapping(envs.Bernoulli):
    def step(self, state, round, play):
        mean = jnp.where(round.index < 10, MEANS, MEANS[::-1])
        return state, jaxll.Outcome(loss=round.uniform((2,)) < mean, mean=mean)


class Spiteful(envs.Bernoulli):
    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=play > 0.5)


class Labelled(envs.Bernoulli):
    def step(self, state, round, play):
        state, outcome = super().step(state, round, play)
        return state, outcome.replace(label=play)


class Tiring(envs.Adversary):
    """The first representation's loss grows by 1/8 with each round of the run."""

    def init(self, problem, key):
        return jnp.zeros(())

    def step(self, state, round, play):
        return state + 0.125, jaxll.Outcome(loss=jnp.array([[1.0], [0.0]]) * state)


@pytest.mark.parametrize("entry", WITH_AN_ENV)
def test_an_inherited_stationary_gives_way_to_means_that_move(entry):
    found = WITH_AN_ENV[entry](Hedge(0), Swapping(MEANS), seeds=2, num_rounds=30)
    # Uniform weights pay 15, and the second expert 10 * 0.8 + 20 * 0.2.
    np.testing.assert_allclose(found.pseudo_regret[:, -1], 3, rtol=1e-5)


@pytest.mark.parametrize("entry", WITH_AN_ENV)
def test_an_inherited_oblivious_does_not_let_an_adversary_see_a_draw(entry):
    with pytest.raises(ValueError, match=r"would see the draw.*its code reads the plays"):
        WITH_AN_ENV[entry](ThompsonSampling(), Spiteful(MEANS), seeds=1, num_rounds=5)


@pytest.mark.parametrize("run", [jaxll.simulate, jaxll.run])
def test_an_inherited_independent_tasks_does_not_drop_a_state(run):
    env = Tiring("coins", num_representations=2, num_hypotheses=1)
    result = run(Lifelong(Hedge(0), Hedge(0)), env, key=0, seeds=1, num_rounds=2, num_tasks=3)
    np.testing.assert_allclose(result.regret[0], np.arange(6).cumsum()[1::2] / 16)


class Claiming(jaxll.Environment):
    """Its state is two numbers. `move` gives the next two, and the first sets the means."""

    move: object = eqx.field(static=True)
    space = jaxll.Simplex(2)
    oblivious = stationary = True

    def init(self, problem, key):
        return jax.random.uniform(key), 0.0

    def step(self, state, round, play):
        mean = MEANS * state[0]
        return self.move(*state, round, play), jaxll.Outcome(loss=round.bernoulli(mean), mean=mean)


@pytest.mark.parametrize(
    ("move", "oblivious", "stationary"),
    [
        (lambda a, b, round, play: (a, b), True, True),
        (lambda a, b, round, play: (a, play[0]), True, True),
        (lambda a, b, round, play: (a / 2, b), True, False),
        (lambda a, b, round, play: (round.uniform(), b), True, False),
        (lambda a, b, round, play: (b, play[0]), False, False),
        (
            lambda a, b, _, play: (jax.lax.cond(play[0] > 0, lambda: a, lambda: a / 2), b),
            False,
            False,
        ),
    ],
)
def test_the_trace_follows_a_state_through_the_rounds(move, oblivious, stationary):
    assert claims_of(envs.Bandit(Claiming(move)))[:2] == (oblivious, stationary)


def test_a_subclass_that_leaves_the_losses_alone_keeps_every_claim():
    assert claims_of(Labelled(MEANS))[:3] == (True, True, True)
    assert law_of(Labelled(MEANS)).noise == "bernoulli"


class Stating(jaxll.Environment):
    stated: tuple = eqx.field(static=True)
    space = jaxll.Simplex(2)
    oblivious = True

    @property
    def law(self):
        return jaxll.Law(means=np.array(self.stated), noise="bernoulli")

    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=round.bernoulli(MEANS), mean=MEANS)


class SwappedTasks(envs.Bernoulli):
    def step(self, state, round, play):
        return super().step(state, round.replace(task=1 - round.task), play)


USES_A_LAW = {
    "certify": lambda env: jaxll.certify(env, num_rounds=30),
    "worst": lambda env: envs.Perturbed(envs.Bandit(env), "worst", epsilon=0.1),
}


@pytest.mark.parametrize("use", USES_A_LAW)
def test_a_stated_law_must_have_the_means_of_the_outcomes(use):
    USES_A_LAW[use](Stating((0.2, 0.8)))
    with pytest.raises(ValueError, match=r"law has means\[1\] = 0.7, but its step gives 0.8"):
        USES_A_LAW[use](Stating((0.2, 0.7)))


def test_a_law_is_not_inherited_with_another_step():
    honest = envs.Bernoulli([MEANS] * 10 + [MEANS[::-1]] * 20)
    found, right = (USES_A_LAW["certify"](env) for env in (Swapping(MEANS), honest))
    assert found.best == right.best == 1
    with pytest.raises(ValueError, match="needs the best expert"):
        USES_A_LAW["worst"](Swapping(MEANS))
    with pytest.raises(ValueError, match="run_meta_only"):
        env = SwappedTasks(np.linspace(0, 1, 8).reshape(2, 2, 2))
        jaxll.run_meta_only(Hedge(), env, key=0, seeds=1, num_rounds=4)


class Far(jaxll.Environment):
    offset: float
    loss_range: tuple = (0, 2e8)
    space = jaxll.Simplex(2)

    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=self.offset * (round.index > 0) + jnp.array([0.0, 1.0]))


@pytest.mark.parametrize("entry", WITH_AN_ENV)
def test_an_offset_that_rounds_the_differences_away_is_refused(entry):
    def regret(offset):
        return WITH_AN_ENV[entry](Hedge(1), Far(offset), seeds=1, num_rounds=10).regret

    for exact in (1e3, 1e5, 1e6):
        assert regret(exact)[0, -1] == pytest.approx(sum(1 / (1 + np.exp(range(10)))), abs=1e-3)
    if entry == "jit":
        assert np.isnan(regret(1e8)).all()
    else:
        with pytest.raises(ValueError, match=r"Far's losses are so large.*x64"):
            regret(1e8)


def test_a_short_run_of_ties_is_no_offset():
    class Fines(Far):
        def step(self, state, round, play):
            return state, jaxll.Outcome(loss=self.offset * round.bernoulli(jnp.full(2, 0.8)))

    large, small = (
        jaxll.simulate(Hedge(0), Fines(fine), key=0, seeds=20, num_rounds=3).regret
        for fine in (1000, 1)
    )
    assert (small == 0).all(1).any()
    np.testing.assert_allclose(large, 1000 * small)


def test_in_float64_that_offset_is_harmless(x64):
    played = jaxll.replay(Hedge(1), Far(1e8, (-np.inf, np.inf)), num_rounds=10)
    assert played.regret[-1] == pytest.approx(0.964, abs=1e-3)


@pytest.mark.parametrize("is_narrow", [False, True])
def test_a_traced_table_comes_rounded_too(is_narrow):
    def regret(offset, gap=1.0):
        ends = (offset, offset + 1) if is_narrow else (0, 2e8)
        replay = jax.jit(lambda losses: jaxll.replay(Hedge(1), losses, loss_range=ends).regret)
        return replay(offset + np.tile([0.0, gap], (10, 1)))

    assert regret(1e5)[-1] == pytest.approx(0.964, abs=1e-3)
    assert np.isnan(regret(1e8)).all()
    assert np.isnan(regret(1e6, gap=0.3)).all()
