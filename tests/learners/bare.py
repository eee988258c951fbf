"""A learner on a table without the engine, whose accounts are most of the cost of a gradient."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxll


def weights(learner, losses, loss_range=(0.0, 1.0)):
    """The learner's weights `[T, M]`."""
    space = jaxll.Simplex(losses.shape[1])
    problem = jaxll.Problem(space=space, num_rounds=len(losses), loss_range=loss_range)

    def one_round(state, row):
        round = jaxll.Round(index=row[0])
        state, play = learner.play(state, round)
        feedback = jaxll.Feedback.from_weights(play=play, loss=row[1], round=round)
        return learner.update(state, feedback), play

    state = learner.init(problem, jax.random.key(0))
    return jax.lax.scan(one_round, state, (jnp.arange(len(losses)), losses))[1]


def regret(learner, losses):
    return (weights(learner, losses) * losses).sum() - losses.sum(0).min()


def climb(learner, shape, num_steps):
    """Adam's ascent on the regret from two random tables.

    Returns the worst table met, and the ratio of its regret to that of the worse start.
    """
    slope = jax.jit(jax.value_and_grad(lambda losses: regret(learner, losses)))
    met = []
    for losses in np.asarray(jax.random.uniform(jax.random.key(0), (2, *shape))):
        mean = square = 0
        for step in range(1, num_steps + 2):
            value, gradient = map(np.asarray, slope(losses))
            assert np.isfinite(value) and np.isfinite(gradient).all()
            met.append((float(value), losses))
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            move = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            losses = (losses + 0.1 * move).clip(0, 1)
    worst, table = max(met, key=lambda pair: pair[0])
    start = max(met[0][0], met[num_steps + 1][0])
    assert start > 0
    return table, worst / start
