"""Unconstrained learners that bet a fraction of their wealth.

Wealth W can double every round, so only its logarithm is kept, and no bet stakes more than a
ceiling C. The real winnings are then at least psi(W), where psi(W) = W up to C and
C (1 + ln(W/C)) beyond: psi is concave, and its slope min(1, C/W) is the factor on the bet. So each
regret bound still holds against every comparator of norm up to C/T.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.numerics import polynomial
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import dual_exponent
from jaxll._core.sums import Sum
from jaxll.learners._linear.ball import BallLearner, ball_of, largest_loss

# sinh(z)/z as a series in z^2, exact in float64 for |z| <= 1.
_SINH_RATIO = [1 / math.factorial(2 * power + 1) for power in range(9)]


def _stake(wealth: Scalar, log_growth: Array) -> Array:
    """The wealth, up to a ceiling whose square is finite: 2^60 in float32, 2^508 in float64."""
    ceiling = (jnp.finfo(log_growth.dtype).maxexp // 2 - 4) * math.log(2)
    return jnp.exp(jnp.minimum(jnp.log(wealth) + log_growth, ceiling))


def _round_number(round: Round) -> Array:
    return jnp.asarray(round.index + 1, float)


class _Gambler(NamedTuple):
    """Krichevsky-Trofimov betting on losses of norm at most 1."""

    gain: Sum
    log_growth: Sum

    def bet(self, wealth: Scalar, round: Round) -> Array:
        return self.gain.value / _round_number(round) * _stake(wealth, self.log_growth.value)

    def after(self, loss: Array, round: Round) -> "_Gambler":
        lost = (self.gain.value * loss).sum() / _round_number(round)
        # Less than everything is staked, but rounding can hide that after millions of rounds.
        lost = jnp.minimum(lost, 1 - jnp.finfo(lost.dtype).epsneg)
        return _Gambler(self.gain + -loss, self.log_growth + jnp.log1p(-lost))


class _Betting(BallLearner):
    wealth: Scalar = argument(as_number, 1.0, positive=True)
    needs_bounded_losses = True

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if ball_of(problem).constrained:
            name = type(self).__name__
            raise ValueError(f"{name} plays outside the ball, so it needs constrained=False")


class _KTState(NamedTuple):
    gambler: _Gambler
    per_unit: Float[Array, ""]


class KT(_Betting):
    """Krichevsky-Trofimov coin betting: no rate and no radius to tune, in a Hilbert space.

    Round t plays theta W/t, where theta is minus the sum of the earlier losses and W is `wealth`
    minus the learner's own total loss. Regret to every u at once is at most
    wealth + |u| sqrt(T ln(1 + 24 T^2 |u|^2/wealth^2)) (`bounds.kt`). Losses are divided by their
    largest norm, which multiplies the bound. The method is Orabona and Pal's (2016); the
    constants were checked numerically, not against the paper.

    Bets stop growing at C = 2^60 in float32 (2^508 in float64), so nothing overflows, and the
    bound holds for |u| up to C/T.

    Args:
        wealth: the initial wealth, which is the most regret to the origin.

    >>> import jaxll
    >>> env = jaxll.envs.LinearTable([[-1]] * 3, constrained=False)
    >>> jaxll.replay(jaxll.learners.KT(), env).weights[:, 0].round(3).tolist()
    [0.0, 0.5, 1.0]
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> _KTState:
        gambler = _Gambler(Sum.zeros(problem.space.loss_shape), Sum.zeros())
        return _KTState(gambler, 1 / largest_loss(problem))

    def play(self, state: _KTState, round: Round) -> tuple[_KTState, Array]:
        return state, state.gambler.bet(self.wealth, round)

    def update(self, state: _KTState, feedback: Feedback) -> _KTState:
        loss = feedback.loss * state.per_unit
        return state._replace(gambler=state.gambler.after(loss, feedback.round))


class _NormalState(NamedTuple):
    gain: Sum
    per_unit: Float[Array, ""]


class NormalPotential(_Betting):
    """Betting by the potential Phi_t(x) = wealth exp(x^2/(2(t + 1)))/sqrt(t + 1).

    With theta minus the sum of the earlier losses and x its norm, round t plays
    (Phi_t(x + 1) - Phi_t(x - 1))/2 along theta. Regret to every u at once is at most
    wealth + |u| sqrt((T + 1) ln(1 + (T + 1)^2 |u|^2/wealth^2)) (`bounds.normal_potential`). Units
    and the ceiling on bets are as in `KT`. In the style of McMahan and Orabona (2014); the
    potential and the constants are this project's.

    Args:
        wealth: the initial wealth, which is the most regret to the origin.
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> _NormalState:
        return _NormalState(Sum.zeros(problem.space.loss_shape), 1 / largest_loss(problem))

    def play(self, state: _NormalState, round: Round) -> tuple[_NormalState, Array]:
        t, gain = _round_number(round), state.gain.value
        square = (gain**2).sum()
        # The bet is written as a fraction of Phi_{t-1}(x), which has no cancellation at any x.
        drift = jnp.exp((1 - square / t) / (2 * (t + 1))) * jnp.sqrt(t / (t + 1))
        fraction = drift * polynomial(_SINH_RATIO, square / (t + 1) ** 2) / (t + 1)
        return state, gain * fraction * _stake(self.wealth, (square / t - jnp.log(t)) / 2)

    def update(self, state: _NormalState, feedback: Feedback) -> _NormalState:
        return state._replace(gain=state.gain + -feedback.loss * state.per_unit)


def _dual_pair(vector: Array, dual: Array) -> tuple[Array, Array]:
    """The dual norm of a vector, and the point of the unit ball at which that norm is attained."""
    peak = lax.stop_gradient(abs(vector).max())
    is_zero = vector == 0
    # Scaled to at most 1, since the dual exponent is huge for norms near 1.
    sizes = jnp.where(is_zero, 1, abs(vector) / jnp.where(peak > 0, peak, 1))
    # exp and log are a third of a power's work, and exact enough at sizes up to 1.
    powers = jnp.where(is_zero, 0, jnp.exp((dual - 1) * jnp.log(sizes)))
    total = jnp.where(peak > 0, (powers * sizes).sum(), 1)
    return peak * total ** (1 / dual), jnp.sign(vector) * powers * total ** (1 / dual - 1)


class _PNormState(NamedTuple):
    length: _Gambler
    gain: Sum
    squares: Sum
    direction: Float[Array, " d"]
    dual: Float[Array, " d"]
    per_unit: Float[Array, ""]


class PNormBetting(_Betting):
    """Unconstrained learning in a p-norm: `KT` on the length, mirror descent on the direction.

    p is the ball's `norm`, in (1, 2], and losses are measured in the dual norm. The direction z
    minimises <Y, z> + |z|_p^2/(2 rate) over the unit ball, where Y sums the earlier losses, S sums
    their squared norms and rate = sqrt((p - 1)/(2 (1 + S))). The length is the bet of `KT` on the
    losses <y, z>. Regret to every u at once is at most that of `KT` to a point of norm |u|_p, plus
    |u|_p sqrt(2 T/(p - 1)), in any dimension (`bounds.p_norm_betting`). The split into length and
    direction is Cutkosky and Orabona's (2018); the rate and the constants are this project's.

    For sparse comparators and losses bounded in each coordinate, take p = 1 + 1/ln(d).

    Args:
        wealth: the initial wealth, which is the most regret to the origin.
    """

    def _check_norm(self, norm: float) -> None:
        if not 1 < norm <= 2:
            raise ValueError(
                f"norm is {norm:g}, but PNormBetting needs it in (1, 2], where regret need not "
                "grow with the dimension d; in place of 1, take 1 + 1/ln(d)"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> _PNormState:
        ball = ball_of(problem)
        return _PNormState(
            length=_Gambler(Sum.zeros(), Sum.zeros()),
            gain=Sum.zeros(ball.dimension),
            squares=Sum.zeros(),
            direction=jnp.zeros(ball.dimension),
            dual=jnp.asarray(dual_exponent(ball.norm), float),
            per_unit=1 / largest_loss(problem),
        )

    def play(self, state: _PNormState, round: Round) -> tuple[_PNormState, Array]:
        rate = lax.rsqrt(2 * (state.dual - 1) * (1 + state.squares.value))
        size, unit = _dual_pair(state.gain.value, state.dual)
        direction = jnp.minimum(rate * size, 1) * unit
        return state._replace(direction=direction), state.length.bet(self.wealth, round) * direction

    def update(self, state: _PNormState, feedback: Feedback) -> _PNormState:
        loss = feedback.loss * state.per_unit
        return state._replace(
            length=state.length.after((loss * state.direction).sum(), feedback.round),
            gain=state.gain + -loss,
            squares=state.squares + _dual_pair(loss, state.dual)[0] ** 2,
        )
