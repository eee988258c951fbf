"""Dictionary learning by Metropolis sampling."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import Scalar, as_count, as_number
from jaxll._core.records import Problem
from jaxll._core.streams import decides_a_draw
from jaxll._core.sums import select
from jaxll.learners._dictionary.descent import (
    DictionaryLearner,
    State,
    TaskData,
    as_rate,
    online_loss,
    random_columns,
    unit_columns,
)

# A wide proposal finds the dictionary and a narrow one refines it, so each step draws its width.
_NARROWEST = 1 / 30


class SampledDictionary(DictionaryLearner):
    """EWA-LL over all dictionaries, by the sampler of Alquier, Mai and Pontil (2017).

    Within a task it is `FixedDictionary`. The first D has independent uniform unit columns. After
    each task a Metropolis chain moves D towards the density proportional to exp(-meta_rate S(D)),
    where S sums the mean online loss that D would have paid on each task so far. A proposal adds
    Gaussian noise and rescales the columns. Every proposal replays the stored tasks, so time is
    quadratic in K and memory is K n d. `bounds.ewa_ll_dictionary` does not cover it.

    Args:
        num_atoms: p, the columns of D.
        rate: as in `FixedDictionary`. Their experiment has 0.1.
        meta_rate: the paper's eta. Their theory takes (2/C) sqrt(p d / K) for losses in [0, C];
            the default is this project's, measured on `envs.LinearTasks()`.
        num_steps: Metropolis steps after each task.
        proposal_scale: each proposal's standard deviation is log-uniform between 1/30 of this and
            all of it, which is this project's choice.
    """

    num_atoms: int = eqx.field(static=True)
    meta_rate: float
    num_steps: int = eqx.field(static=True)
    proposal_scale: float
    randomized = True

    def __init__(
        self,
        *,
        num_atoms: int = 2,
        rate: Scalar | None = None,
        meta_rate: Scalar = 300.0,
        num_steps: int = 10,
        proposal_scale: Scalar = 0.5,
    ) -> None:
        self.num_atoms = as_count("num_atoms", num_atoms)
        self.rate, self.meta_rate = as_rate(rate), as_number("meta_rate", meta_rate)
        self.num_steps = as_count("num_steps", num_steps, maximum=10**6)
        self.proposal_scale = as_number("proposal_scale", proposal_scale, positive=True)

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        memory = jnp.zeros((), jnp.int32), TaskData.blank(problem, problem.num_tasks)
        return self._begin(problem, random_columns(key, problem, self.num_atoms), memory)

    def end_task(self, state: State, problem: Problem, key: PRNGKeyArray) -> State:
        assert state.examples is not None
        task, history = state.memory
        history = history.store(task, *state.examples)

        def with_loss(dictionary: Array) -> tuple[Array, Array]:
            loss = online_loss(dictionary, history, self.rate, state.loss).sum()
            # A given rate may diverge in some dictionaries, which must then lose to any other.
            return dictionary, jnp.where(jnp.isnan(loss), jnp.inf, loss)

        def move(current: tuple[Array, Array], draws: tuple[Array, Array]) -> tuple[tuple, None]:
            noise, (width, coin) = draws
            spread = self.proposal_scale * _NARROWEST**width
            proposal = with_loss(unit_columns(current[0] + spread * noise))
            is_accepted = jnp.log(coin) < decides_a_draw(
                self.meta_rate * (current[1] - proposal[1])
            )
            return select(is_accepted, proposal, current), None

        with jax.threefry_partitionable(True):  # the flag would change the draws
            noise_key, uniform_key = jax.random.split(key)
            draws = (
                jax.random.normal(noise_key, (self.num_steps, *state.dictionary.shape)),
                jax.random.uniform(uniform_key, (self.num_steps, 2)),
            )
        (dictionary, _), _ = lax.scan(move, with_loss(state.dictionary), draws)
        return self._begin(problem, dictionary, (task + 1, history))
