"""Every draw of a user's code is independent, unless it asks for a repeat, or it is an error."""

import functools
import itertools
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax import random as jr
from scipy import stats

import jaxll
from jaxll import envs, learners
from jaxll._core import inspection
from jaxll._game.plan import make_plan
from tests.entries import LOSSES, WITH_A_LEARNER, WITH_AN_ENV

TWO, RNG, COUNTER = jnp.arange(2), np.random.default_rng(0), itertools.count()


class Coins(jaxll.Environment):
    """Shows `first(round)`, and charges the experts whose `second(round)` is below a half."""

    first: object = eqx.field(static=True)
    second: object = eqx.field(static=True)
    space = jaxll.Simplex(2)

    def reveal(self, state, round):
        return round.replace(context=self.first(round))

    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=self.second(round) < 0.5)


class Reader(jaxll.Learner):
    """Follows the larger context, which loses a quarter of the rounds if it is the coin itself."""

    def init(self, problem, key):
        return ()

    def play(self, state, round):
        return state, jax.nn.one_hot(round.context.argmax(), 2)

    def update(self, state, feedback):
        return state


class Drawing(jaxll.Learner):
    """Perturbs its totals by `first(round)` as it plays, and by `second(round)` as it learns."""

    first: object = eqx.field(static=True)
    second: object = eqx.field(static=True, default=lambda round: 0.0)
    randomized = True

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jax.nn.softmax(jnp.sum(self.first(round)) * jnp.ones_like(state) - state)

    def update(self, state, feedback):
        return state + feedback.loss + jnp.sum(self.second(feedback.round))


def uniform(round):
    return round.uniform((2,))


def from_key(round):
    return jr.uniform(round.key, (2,))


WAYS = {
    "uniform": uniform,
    "key": from_key,
    "split key": lambda round: jr.uniform(jr.split(round.key)[0], (2,)),
    "fork": lambda round: uniform(round.fork(3)),
    "traced fork": lambda round: jax.vmap(lambda i: round.fork(i).uniform())(TWO),
    "other index": lambda round: uniform(round.replace(index=round.index + 5)),
    "through jit": jax.jit(uniform),
}


def share_lost(entry, env):
    return float(WITH_AN_ENV[entry](Reader(), env, seeds=1, num_rounds=1600).loss[0, -1]) / 1600


@pytest.mark.parametrize(
    ("entry", "way"),
    [(entry, "key") for entry in WITH_AN_ENV] + [("simulate", way) for way in WAYS if way != "key"],
)
def test_step_does_not_meet_the_draws_of_reveal(entry, way):
    assert share_lost(entry, Coins(WAYS[way], WAYS[way])) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("way", ["uniform", "key", "fork"])
def test_again_repeats_them_on_purpose(way):
    env = Coins(WAYS[way], lambda round: WAYS[way](round.again()))
    assert share_lost("simulate", env) == pytest.approx(0.25, abs=0.05)


def coins_of(first, second):
    record = {"coins": lambda step: step.outcome.loss}
    played = jaxll.replay(Reader(), Coins(first, second), num_rounds=12, record=record)
    return "".join(str(int(coin)) for coin in played.metrics["coins"].ravel())


def half(side):
    return lambda round: jr.uniform(jr.split(round.key)[side], (2,))


@pytest.mark.parametrize(
    ("first", "second", "as_released"),
    [
        (from_key, uniform, "000011101111111110000100"),
        (uniform, from_key, "000010110111100011011001"),
        (half(0), half(1), "110010101000101001000000"),
        (lambda round: uniform(round.fork(0)), WAYS["fork"], "101001001111011101010000"),
    ],
)
def test_code_that_was_right_keeps_the_bits_of_0_2_0(first, second, as_released):
    assert coins_of(first, second) == as_released


def test_step_goes_on_where_reveal_stopped():
    assert coins_of(uniform, uniform) == coins_of(from_key, lambda r: (uniform(r), uniform(r))[1])


def looped(draw):
    return lambda round: lax.fori_loop(0, 3, lambda i, total: total + draw(round, i), jnp.zeros(2))


JITTED = jax.jit(lambda: RNG.random(2))
HOST, TWICE = "numpy.random or random", "same random numbers twice"
MISTAKES = {
    "vmap": ("throughout a vmap", lambda round: jax.vmap(lambda _: round.uniform())(TWO)),
    "key in vmap": ("a vmap", lambda round: jax.vmap(lambda _: jr.normal(round.key))(TWO)),
    "fixed fork": ("a vmap", lambda round: jax.vmap(lambda _: round.fork(1).uniform())(TWO)),
    "outer vmap": ("a vmap", lambda r: jax.vmap(lambda _: WAYS["traced fork"](r)[0])(TWO)),
    "fori_loop": ("throughout a loop", looped(lambda round, i: uniform(round))),
    "key in loop": ("a loop", looped(lambda round, i: from_key(round))),
    "map": ("a loop", lambda round: lax.map(lambda _: round.integer(9), TWO)),
    "while": (
        "a loop",
        lambda r: lax.while_loop(lambda x: x.sum() < 3, lambda x: x + uniform(r), jnp.zeros(2)),
    ),
    "carried round": (
        "a loop",
        lambda r: lax.scan(lambda r, _: (r, r.bernoulli(jnp.array(0.5))), r, length=2)[1],
    ),
    "key twice": (TWICE, lambda round: from_key(round) + jr.normal(round.key)),
    "fork twice": (TWICE, lambda round: uniform(round.fork(0)) + uniform(round.fork(0))),
    "jit twice": (TWICE, lambda round: uniform(round) + WAYS["through jit"](round)),
    "generator": (HOST, lambda round: RNG.random(2) < 1e-9),
    "global": (HOST, lambda round: np.random.rand(2) < 1e-9),  # noqa: NPY002
    "unseeded": (HOST, lambda round: np.random.default_rng().random(2) < 0.5),
    "python": (HOST, lambda round: jnp.full(2, random.random() < 1e-9)),
    "scipy": (HOST, lambda round: stats.bernoulli.rvs(1e-9, size=2)),
    "key as words": (TWICE, lambda round: from_key(round) + jr.normal(jr.key_data(round.key))),
    "behind jit": (HOST, lambda round: JITTED()),
    "gradients": ("a vmap", lambda round: jax.vmap(jax.grad(noisy(round)))(jnp.eye(2))[0]),
    "two gradients": (TWICE, lambda r: sum(jax.grad(noisy(r))(jnp.ones(2)) for _ in range(2))),
    "iterator": (HOST, lambda round: jnp.full(2, next(COUNTER))),
}
CAUSES = ["vmap", "key twice", "generator"]


def table(entries):
    others = [("simulate", mistake) for mistake in MISTAKES if mistake not in CAUSES]
    return pytest.mark.parametrize(
        ("entry", "mistake"), [*itertools.product(entries, CAUSES), *others]
    )


@table(WITH_AN_ENV)
def test_an_environments_repeat_is_refused(entry, mistake):
    message, draw = MISTAKES[mistake]
    with pytest.raises(ValueError, match=f"Coins .*{message}"):
        share_lost(entry, Coins(lambda round: TWO, draw))


@table(WITH_A_LEARNER)
def test_a_learners_repeat_is_refused(entry, mistake):
    message, draw = MISTAKES[mistake]
    with pytest.raises(ValueError, match=f"Drawing.*{message}"):
        WITH_A_LEARNER[entry](Drawing(draw))


@pytest.mark.parametrize("mistake", CAUSES)
def test_a_metrics_or_a_rules_repeat_is_refused(mistake):
    message, draw = MISTAKES[mistake]
    with pytest.raises(ValueError, match=f"'noisy'.*{message}"):
        jaxll.replay(learners.Hedge(1), LOSSES, record={"noisy": lambda step: draw(step.round)})
    env = envs.Perturbed(envs.Table(LOSSES), lambda round, *_: draw(round), epsilon=1)
    with pytest.raises(ValueError, match=message):
        jaxll.replay(learners.Hedge(1), env)


def test_the_error_quotes_the_line_that_drew():
    with pytest.raises(ValueError, match=r'test_draws.py", line \d+\n +"key in vmap"'):
        jaxll.replay(Drawing(MISTAKES["key in vmap"][1]), LOSSES)


def test_losses_from_a_key_that_never_changes_are_refused():
    with pytest.raises(ValueError, match="a key that never changes"):
        share_lost("simulate", Coins(uniform, lambda round: jr.uniform(jr.key(0), (2,))))


def test_a_kept_key_must_not_be_shared_by_a_vmap_either():
    def shared(key):
        return jax.vmap(lambda _: jr.uniform(key))(TWO)

    class Keeping(Coins):
        def init(self, problem, key):
            return key

        def step(self, key, round, play):
            return jr.split(key)[0], jaxll.Outcome(loss=shared(key))

    class Starting(Drawing):
        def init(self, problem, key):
            return shared(key)

    class Holding(Drawing):
        def init(self, problem, key):
            return key

        def play(self, key, round):
            return self.first(key), jax.nn.softmax(shared(key))

        def update(self, key, feedback):
            return key

    advancing, table = Holding(lambda key: jr.split(key)[0]), envs.Table(LOSSES)
    for sides in (Reader(), Keeping(uniform, None)), (Starting(uniform), table), (advancing, table):
        with pytest.raises(ValueError, match="throughout a vmap"):
            make_plan(*sides, num_rounds=4)
    # A key that stays as it is gives fixed features on purpose.
    make_plan(Holding(lambda key: key), table)


def test_update_may_repeat_a_draw_of_play_but_not_make_another_of_it():
    make_plan(Drawing(uniform, uniform), envs.Table(LOSSES))
    with pytest.raises(ValueError, match=r"Drawing.update makes a new draw.*fork"):
        make_plan(Drawing(uniform, lambda round: round.integer(2)), envs.Table(LOSSES))


def noisy(round):
    return lambda point: ((point + from_key(round)) ** 3).sum()


@functools.cache
def features():
    return RNG.random(2)


def reseeded():
    random.seed(0)
    return random.random()


SOUND = {
    "jacfwd": lambda round: jax.jacfwd(noisy(round))(jnp.ones(2)),
    "hessian": lambda round: jax.hessian(noisy(round))(jnp.ones(2))[0],
    "Newton": lambda r: jax.grad(noisy(r))(jnp.ones(2)) / jax.hessian(noisy(r))(jnp.ones(2))[0],
    "checkpoint": lambda r: sum(jax.value_and_grad(jax.checkpoint(noisy(r)))(jnp.ones(2))),
    "cached": lambda round: features() * uniform(round),
    "reseeded": lambda round: reseeded() * uniform(round),
    "printed count": lambda round: (jax.debug.print(f"{next(COUNTER)}"), uniform(round))[1],
    "forked loop": looped(lambda round, i: uniform(round.fork(i))),
    "folded loop": looped(lambda round, i: jr.uniform(jr.fold_in(round.key, i))),
    "split keys": lambda round: jax.vmap(jr.normal)(jr.split(round.key)),
    "again in vmap": lambda round: jax.vmap(lambda _: round.again().uniform())(TWO),
    "again in loop": looped(lambda round, i: from_key(round.again())),
    "branches": lambda r: lax.cond(r.index < 3, lambda: from_key(r), lambda: 1 - from_key(r)),
    "where": lambda r: jnp.where(r.index < 3, from_key(r), jr.normal(r.key, (2,))),
    "fixed matrix": lambda round: np.random.default_rng(0).random(2) * uniform(round),
    "own key": lambda round: jr.normal(jr.key(1), (2,)) * uniform(round),
    "callback": lambda round: (jax.debug.print("{}", round.index), uniform(round))[1],
    "beta": lambda round: jr.beta(round.key, 1.0, jnp.ones(2)),
    "binomial": lambda round: jr.binomial(round.key, 5, jnp.full(2, 0.5)),
    "choice": lambda round: jr.choice(round.key, 5, (2,), replace=False),
    "dirichlet": lambda round: jr.dirichlet(round.key, jnp.ones(2)),
    "multinomial": lambda round: jr.multinomial(round.key, 5, jnp.full(2, 0.5)),
    "poisson": lambda round: jr.poisson(round.key, jnp.ones(2)),
    "randint": lambda round: jr.randint(round.key, (2,), 0, 5),
    "t": lambda round: jr.t(round.key, 3.0, (2,)),
}
TASKS = envs.Table(np.zeros((2, 4, 2, 2)))


@pytest.mark.parametrize("way", SOUND)
def test_sound_draws_are_accepted_also_in_a_copy_for_each_representation(way):
    env = Coins(SOUND[way], uniform)
    assert not make_plan(Reader(), env, num_rounds=4).draws_apart
    make_plan(learners.Lifelong(learners.Hedge(1), Drawing(SOUND[way])), TASKS)


WRAPPERS = {
    "ABProd": lambda own: learners.ABProd(own, own),
    "Delayed": lambda own: learners.Delayed(own, delay=1),
    "ImportanceWeighted": learners.ImportanceWeighted,
    "StronglyAdaptive": learners.StronglyAdaptive,
    "Tuned": lambda own: learners.Tuned([own, own], chooser=own),
    "Lifelong": lambda own: learners.Lifelong(own, own),
    "Lifelong by round": lambda own: learners.Lifelong(own, own, meta_update="round"),
    "SkippingLifelong": lambda own: learners.SkippingLifelong(own, own, select="heaviest"),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_our_wrappers_repeat_no_draw_unasked(wrapper):
    both = lambda round: uniform(round) + from_key(round)  # noqa: E731
    env = TASKS if "Lifelong" in wrapper else envs.Table(LOSSES)
    assert make_plan(WRAPPERS[wrapper](Drawing(both, both)), env).oblivious


def test_built_ins_are_not_inspected_and_a_sweep_is_inspected_once(monkeypatch):
    traced, trace = [], inspection.trace_purely
    monkeypatch.setattr(inspection, "trace_purely", lambda *a: traced.append(a[0]) or trace(*a))
    env = envs.Perturbed(envs.FreshTasks(TASKS), "sign", epsilon=0.1)
    jaxll.simulate(learners.algorithm5(), env, key=0, record="loss")
    assert not traced

    class Own(learners.Hedge):
        pass

    jaxll.run(Own(1), envs.Table(LOSSES), key=0, seeds=1, sweep={"learner.rate": [1, 2, 3]})
    assert traced.count("Own") == 1
