"""Wu, Hong and Lu's (2021) learners for experts and representations that branch."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._lifelong.lifelong import Lifelong


def _stand_ins(round: Round, level: str, count: int) -> Array:
    """The living ancestor of each, as `envs.Branching` reveals it. Elsewhere all are alive."""
    if isinstance(round.context, dict) and round.context.get(level) is not None:
        return round.context[level].astype(jnp.int32)
    return jnp.arange(count, dtype=jnp.int32)


def _is_alive(stand_ins: Array) -> Array:
    return stand_ins == jnp.arange(len(stand_ins))


class _HedgeState(NamedTuple):
    regret: Sum
    num_alive: Float[Array, ""]
    branchings: Float[Array, ""]
    per_unit: Float[Array, ""]


class BranchingHedge(Learner):
    """Hedge for experts that branch: Algorithm 1 of Wu, Hong and Lu (2021).

    Among the N_t living experts, w_i is proportional to exp(-sqrt(m ln(N_t)/t) L_i). L_i includes
    the history that i inherited, and m is 1 plus the rounds so far in which experts were born.
    Without branching it is `DecreasingHedge(scale=1)`. See `envs.Branching` and
    `bounds.branching_hedge`.
    """

    needs_bounded_losses = True
    supports_sleeping = False
    _follows_experts = True
    _revision = 1  # m once left out the first stretch

    def init(self, problem: Problem, key: PRNGKeyArray) -> _HedgeState:
        count, per_unit = problem.num_experts, jnp.asarray(1 / problem.loss_width)
        # Starting from the full count keeps the first round from counting as a branching.
        return _HedgeState(Sum.zeros(count), jnp.asarray(count, float), jnp.zeros(()), per_unit)

    def play(self, state: _HedgeState, round: Round) -> tuple[_HedgeState, Array]:
        regret = state.regret.value
        is_alive = _is_alive(_stand_ins(round, "experts", len(regret)))
        num_alive = is_alive.sum(dtype=float)
        branchings = state.branchings + (num_alive > state.num_alive).astype(float)
        time = jnp.asarray(round.index + 1, float)
        rate = jnp.sqrt((branchings + 1) * jnp.log(num_alive) / time)
        weights = softmax(rate * state.per_unit * regret, is_alive)
        return state._replace(num_alive=num_alive, branchings=branchings), weights

    def update(self, state: _HedgeState, feedback: Feedback) -> _HedgeState:
        return state._replace(regret=state.regret + feedback.regret)


class _ProdState(NamedTuple):
    mass: Float[Array, "rates G"]  # 0 for a pair that is not born yet
    stand_ins: Int[Array, " G"]
    per_unit: Float[Array, ""]


def _rates(mass: Array) -> Array:
    return jnp.asarray(0.5 ** np.arange(len(mass)))[:, None]


def _share_with_children(mass: Array, before: Array, after: Array) -> Array:
    is_alive = _is_alive(after)
    family_size = ((before[:, None] == before[None]) & is_alive[None]).sum(-1, dtype=float)
    return jnp.where(is_alive, mass[:, before] / family_size[None], 0)


class BranchingProd(Learner):
    """The meta learner of `branching_lifelong`: Algorithm 2 of Wu, Hong and Lu (2021)."""

    needs_bounded_losses = True
    supports_sleeping = False

    def init(self, problem: Problem, key: PRNGKeyArray) -> _ProdState:
        stand_ins = jnp.arange(problem.num_experts, dtype=jnp.int32)
        mass = jnp.zeros((problem.num_rounds.bit_length(), problem.num_experts))
        return _ProdState(mass, stand_ins, jnp.asarray(1 / problem.loss_width))

    def play(self, state: _ProdState, round: Round) -> tuple[_ProdState, Array]:
        mass, before, per_unit = state
        after = _stand_ins(round, "representations", len(before))
        time = jnp.asarray(round.index + 1, jnp.int32)
        num_rates, row = 32 - lax.clz(time), jnp.arange(len(mass))[:, None]

        share = jnp.asarray(time, float) ** -2
        was_alive = (row < num_rates) & _is_alive(before)[None]
        num_pairs = num_rates.astype(float) * _is_alive(after).sum(dtype=float)
        mass = (1 - share) * mass + jnp.where(was_alive, share / num_pairs, 0)
        has_births = (before != after).any() & (time > 1)
        mass = lax.cond(has_births, _share_with_children, lambda old, *_: old, mass, before, after)
        # At each power of two, the least rate so far shares its mass with a new one.
        is_power, is_pair = (time & (time - 1)) == 0, (row >= num_rates - 2) & (row < num_rates)
        mass = lax.cond(
            is_power, lambda: jnp.where(is_pair, mass[num_rates - 2] / 2, mass), lambda: mass
        )
        mass = jnp.where(time == 1, ((row == 0) & _is_alive(after)[None]).astype(float), mass)
        return _ProdState(mass, after, per_unit), normalise((_rates(mass) * mass).sum(0))

    def update(self, state: _ProdState, feedback: Feedback) -> _ProdState:
        growth = 1 + _rates(state.mass) * feedback.regret[None] * state.per_unit
        return state._replace(mass=state.mass * jnp.maximum(growth, 0))


def branching_lifelong(within: Learner | None = None) -> Lifelong:
    """Algorithm 3 of Wu, Hong and Lu (2021), for representations and hypotheses that may branch.

    The meta level keeps a weight U for each representation g and each rate eta = 2^-j with
    j <= log2(t), plays P(g) proportional to the sum of eta U, and in every round sets
    U <- a/N + (1 - a) U (1 + eta r_g), where r_g is the regret to g's online loss, a = 1/(t + 1)^2
    and N is the next round's number of pairs. A parent then shares U equally with its new
    children; a new rate is the child of twice that rate. See `bounds.branching_lifelong`.
    It runs on `envs.Branching` and on any other lifelong environment.

    Args:
        within: the within-task learner; `BranchingHedge` by default.
    """
    within = BranchingHedge() if within is None else within
    return Lifelong(BranchingProd(), within, meta_update="round")
