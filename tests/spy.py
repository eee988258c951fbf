"""A way to see the losses that an environment draws for given seeds."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxll


class Echo(jaxll.Learner):
    """Plays the losses it saw last, so that recorded weights are the draws."""

    spaces = (jaxll.Simplex, jaxll.JointSimplex)

    def init(self, problem, key):
        return jnp.zeros(problem.space.loss_shape)

    def play(self, state, round):
        return state, state

    def update(self, state, feedback):
        return feedback.loss


# Under jit nothing checks that the plays are distributions.
unchecked_replay = jax.jit(jaxll.replay)


def draws(env, *, seeds, num_rounds, key=0):
    """The losses [seeds, num_rounds - 1, M] of a single task, without its last round."""
    every_round = np.arange(1, num_rounds + 1)
    options = {"seeds": seeds, "num_rounds": num_rounds, "save_at": every_round}
    run = jax.jit(lambda: jaxll.simulate(Echo(), env, key=key, record="weights", **options))
    return np.asarray(run().weights[:, 1:])
