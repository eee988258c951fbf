"""`simulate` inside other people's JAX code, and what it compiles to."""

import functools
import re
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll._backends import kernels
from jaxll._backends.lane import PerSeedArgs, SharedArgs
from jaxll._engine.blocks import prepare
from jaxll._game.game import RunInputs
from jaxll._game.plan import make_plan
from jaxll.learners import DecreasingHedge, Hedge, Squint, algorithm5
from tests import thesis_reference as reference

LOSSES = np.random.default_rng(0).random((300, 3))


def hedge_regret(rate, losses):
    return reference.regret(reference.hedge(losses, lambda t: rate), losses)[-1]


def final_regret(rate, losses):
    return jaxll.simulate(Hedge(rate), envs.Table(losses), key=0, save_at=[7, 300]).regret[0, -1]


def test_jit_and_vmap_with_everything_traced():
    rates, tables = np.array([0.1, 2.0]), np.stack([LOSSES, LOSSES[::-1]])
    found = jax.jit(jax.vmap(final_regret))(rates, tables)
    np.testing.assert_allclose(found, list(map(hedge_regret, rates, tables)), rtol=1e-5)


def test_gradient_in_the_rate_and_the_table(x64):
    by_rate, by_table = jax.grad(final_regret, (0, 1))(0.5, LOSSES)
    nudge = 1e-6 * np.random.default_rng(1).normal(size=LOSSES.shape)
    change = hedge_regret(0.5 + 1e-6, LOSSES + nudge) - hedge_regret(0.5 - 1e-6, LOSSES - nudge)
    assert 2 * (1e-6 * by_rate + (by_table * nudge).sum()) == pytest.approx(change, rel=1e-6)


def test_gradient_through_algorithm5(x64):
    def expected(losses):
        return reference.lifelong_regret(*reference.algorithm5(losses), losses)[0][-1]

    losses, nudge = np.random.default_rng(2).random((2, 3, 5, 2, 3))
    found = jax.grad(lambda x: jaxll.simulate(algorithm5(), envs.Table(x), key=0).regret[0, -1])
    change = expected(losses + 1e-6 * nudge) - expected(losses - 1e-6 * nudge)
    assert 2e-6 * (found(losses) * nudge).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("shape", [(2,), (4, 2)])
def test_only_a_gradient_through_a_draw_is_refused(shape):
    def regret(rate, means):
        return jaxll.simulate(Hedge(rate), envs.Bernoulli(means), key=0, num_rounds=4).regret.sum()

    assert jax.eval_shape(jax.grad(regret, 0), 1.0, jnp.full(shape, 0.5)).shape == ()
    with pytest.raises(ValueError, match="loss table"):
        jax.eval_shape(jax.grad(regret, 1), 1.0, jnp.full(shape, 0.5))


class Tilt(jaxll.Learner):
    """A user's learner that normalises nothing about its own fields."""

    tilt: float
    favourite: int = 0

    def init(self, problem, key):
        return 0

    def play(self, state, round):
        logits = jnp.zeros(3).at[list(range(3))[self.favourite]].set(self.tilt)
        return state, jax.nn.softmax(logits)

    def update(self, state, feedback):
        return state + feedback.incurred


@pytest.mark.parametrize("entry", [jaxll.simulate, jaxll.run])
def test_new_values_do_not_recompile(entry, caplog, monkeypatch):
    def regret(tilt, losses):
        return np.asarray(entry(Tilt(tilt), envs.Table(losses), key=0, seeds=1).regret)[0, -1]

    first, tilt = regret(2, LOSSES), jnp.float32(3)
    monkeypatch.setattr("jaxll._backends.native.compiler.emit", None)
    with jax.log_compiles():
        assert regret(2.0, LOSSES.astype(np.float32)) == first
        assert regret(np.float64(2), LOSSES.tolist()) == first
        assert regret(tilt, 1 - LOSSES) != first
    assert "XLA compilation" not in caplog.text


class ReadsAGlobal(Hedge):
    rates: ClassVar = {"now": 0.0}

    def init(self, problem, key):
        return Hedge(self.rates["now"]).init(problem, key)


def live_regret(learner):
    live = jaxll.Live(learner, 3)
    for loss in LOSSES[:40]:
        live.update(loss)
    return live.regret


@pytest.mark.parametrize(
    "regret",
    [
        lambda learner: jaxll.run(learner, envs.Table(LOSSES[:40]), key=0, seeds=1).regret[0, -1],
        lambda learner: jaxll.replay(learner, LOSSES[:40]).regret[-1],
        live_regret,
    ],
    ids=["run", "replay", "live"],
)
def test_a_value_that_the_users_code_reads_is_never_stale(regret, monkeypatch):
    for rate in (0.1, 5.0):
        monkeypatch.setitem(ReadsAGlobal.rates, "now", rate)
        assert regret(ReadsAGlobal(1)) == pytest.approx(hedge_regret(rate, LOSSES[:40]), rel=1e-5)


Count = int


class Counting(Tilt):
    favourite: "Count" = 0


def test_an_alias_of_int_declares_a_count():
    assert jaxll.replay(Counting(9.0, 2), LOSSES[:1]).weights.argmax() == 2


@pytest.fixture
def launches(monkeypatch):
    """The rows of each kernel that runs."""
    rows, launch = [], kernels.launch

    def spy(kernel, inputs, outputs, sources, **options):
        rows.append(len(sources[0]))
        launch(kernel, inputs, outputs, sources, **options)

    monkeypatch.setattr(kernels, "launch", spy)
    return rows


def regrets(scale, key=0, prior=None, backend="tuned", rounds=40):
    learner, env = DecreasingHedge(scale, prior), envs.Bernoulli([0.3, 0.5, 0.6, 0.4, 0.7])
    options = {"seeds": 3, "num_rounds": rounds, "save_at": [7, rounds], "backend": backend}
    return jaxll.simulate(learner, env, key=key, **options).regret


plain_regrets = functools.partial(regrets, backend="plain")
SCALES, KEYS = np.float32([0.5, 1, 2, 4]), np.uint32([1, 2])
TRANSFORMATIONS = {
    "jit": (lambda f: jax.jit(f)(2.0), [3]),
    "jit of constants": (lambda f: jax.jit(lambda: f(2.0))(), [3]),
    "scan": (lambda f: jax.lax.map(f, SCALES), [3] * 4),
    "vmap": (lambda f: jax.vmap(f)(SCALES), [12]),
    "vmap of vmap": (
        lambda f: jax.jit(jax.vmap(jax.vmap(f, (None, 0)), (0, None), 1))(SCALES, KEYS),
        [24],
    ),
    "empty vmap": (lambda f: jax.vmap(f)(SCALES[:0]), []),
    "jvp": (lambda f: jax.jvp(f, (2.0,), (3.0,)), [3]),
    "grad": (lambda f: jax.grad(lambda x: f(x)[:, -1].mean())(2.0), [3]),
    "grad in six numbers": (
        lambda f: jax.jacrev(lambda x, p: f(x, 0, jax.nn.softmax(p)), (0, 1))(2.0, jnp.arange(5.0)),
        [3],
    ),
    "vmap of grad": (lambda f: jax.jit(jax.vmap(jax.grad(lambda x: f(x).sum())))(SCALES), [12]),
    "grad of vmap": (lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum())(SCALES), [12]),
    "hessian": (lambda f: jax.hessian(lambda x: f(x).sum())(2.0), [3]),
    "grad of checkpoint": (lambda f: jax.grad(jax.checkpoint(lambda x: f(x).sum()))(2.0), [3, 3]),
    "export": (
        lambda f: jax.export.export(jax.jit(f))(2.0).call(2.0),
        [],
    ),
}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's kernels")
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformed_run_is_one_kernel_with_the_plain_numbers(name, launches):
    transform, rows = TRANSFORMATIONS[name]
    found = jax.block_until_ready(transform(regrets))
    assert launches == rows
    for pair in zip(*map(jax.tree.leaves, (found, transform(plain_regrets))), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_a_program_for_another_platform_calls_no_kernel():
    lowered = jax.jit(jax.vmap(regrets)).trace(SCALES).lower(lowering_platforms=("cuda",))
    assert "stablehlo.while" in lowered.as_text() and "callback" not in lowered.as_text()


def test_a_gradients_memory_does_not_grow_with_the_horizon():
    def memory(rounds):
        gradient = jax.jit(jax.grad(lambda x: regrets(x, rounds=rounds).sum()))
        return gradient.lower(2.0).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**8) == memory(10**3)


def test_a_new_number_of_seeds_compiles_nothing(monkeypatch):
    run = functools.partial(jaxll.run, Hedge(), envs.Bernoulli([0.3, 0.5]), key=0, num_rounds=9)
    many = run(seeds=500).regret
    monkeypatch.setattr("jaxll._backends.native.compiler.emit", None)
    np.testing.assert_array_equal(run(seeds=333).regret, many[:333])


def test_a_run_ends_early_once_every_seed_has_failed():
    with pytest.raises(ValueError, match="round 0"):
        jaxll.simulate(Tilt(np.nan), envs.Bernoulli([0.5] * 3), key=0, seeds=4000, num_rounds=10**9)


def test_a_quotient_on_a_threshold_rounds_as_the_plain_back_ends():
    def is_ahead(step):
        return (3 + 0 * step.incurred) / (step.round.index + 1) > 0.2

    run = functools.partial(jaxll.run, Hedge(), envs.Bernoulli([0.3, 0.5]), key=0, seeds=64)
    both = (run(num_rounds=20, record={"x": is_ahead}, backend=b) for b in ("tuned", "plain"))
    np.testing.assert_array_equal(*(one.metrics["x"] for one in both))


def kernel_of(learner, env, **horizon):
    arguments = (
        SharedArgs(RunInputs(learner, env, {}), jax.random.key(0)),
        PerSeedArgs(np.uint32(range(32))),
    )
    lane = prepare(make_plan(learner, env, **horizon), *arguments)[1]
    return kernels.lowered_for(lane, lane.per_seed, 32).kernel


def test_squints_weight_is_computed_once_a_round():
    text = kernel_of(Squint(), envs.Bernoulli(np.full(20, 0.5)), num_rounds=100).text
    assert len(re.findall(r"call \S.* @llvm.sqrt", text)) == 1


def test_working_memory_does_not_grow_with_the_horizon():
    env = envs.Bernoulli([0.4, 0.5])
    short, long = (kernel_of(DecreasingHedge(), env, num_rounds=10**n + 100) for n in (5, 9))
    assert long.scratch_bytes == short.scratch_bytes
