"""(A,B)-Prod, which mixes two learners."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Play, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.panel import Panel, Plays, States, advantage
from jaxll.learners._experts.wrapping import check_inner, common_simplices, mix_plays


class _State(NamedTuple):
    inner: States
    plays: Plays
    log_odds: Sum
    rate: Float[Array, ""]


class ABProd(Learner):
    """Nearly all that learner `a` gains over learner `b`, at a constant price against `b`.

    It plays s w_a + (1 - s) w_b with s = u/(u + 1 - rate), where u starts at `rate` and is
    multiplied by 1 + rate (l_b - l_a) after each round. In units of the loss range, it loses at
    most 2 ln 2 more than `b`, and at most ln(1/rate)/rate + rate sum (l_b - l_a)^2 more than `a`
    (`bounds.ab_prod`). The algorithm is Sani, Neu and Lazaric's (2014); these constants are
    derived in this project.

    Over two lifelong learners it mixes their joint distributions, u carries across tasks, and T
    counts the rounds of all tasks. Over one set of experts, u restarts with each task.

    Args:
        a: any learner with full feedback, over experts or lifelong.
        b: the benchmark, of the same kind.
        rate: in (0, 1/2]; by default sqrt(ln(T)/T)/2.

    >>> import jaxll
    >>> from jaxll.learners import ABProd, DecreasingHedge, FollowTheLeader
    >>> played = jaxll.replay(ABProd(DecreasingHedge(), FollowTheLeader()), [[0, 1]] * 100)
    >>> round(float(played.regret[-1]), 2)
    0.56
    """

    a: Learner
    b: Learner
    rate: float | None
    needs_bounded_losses = True

    def __init__(self, a: Learner, b: Learner, *, rate: Scalar | None = None) -> None:
        self.a, self.b = as_learner("a", a), as_learner("b", b)
        self.rate = None if rate is None else as_number("rate", rate, high=0.5, positive=True)
        if not self.spaces:
            raise ValueError(
                f"a and b must both play over experts or both be lifelong learners, got "
                f"{type(a).__name__} and {type(b).__name__}"
            )

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return common_simplices(self.a, self.b)

    @property
    def randomized(self) -> bool:
        return self.a.randomized or self.b.randomized

    @property
    def sensitive_to_ties(self) -> bool:
        return self.a.sensitive_to_ties or self.b.sensitive_to_ties

    @property
    def _panel(self) -> Panel:
        return Panel((self.a, self.b))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        check_inner(self, self.a, problem)
        check_inner(self, self.b, problem)

    def _start(self, inner: States, problem: Problem) -> _State:
        tasks = problem.num_tasks if isinstance(problem.space, JointSimplex) else 1
        horizon = max(tasks * problem.num_rounds, 2)
        rate = math.sqrt(math.log(horizon) / horizon) / 2 if self.rate is None else self.rate
        log_odds = (Sum.zeros() + jnp.log(rate / (1 - rate))).settled()
        blank = self._panel.blank_plays(problem.space.loss_shape)
        return _State(inner, blank, log_odds, jnp.asarray(rate / problem.loss_width))

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._start(self._panel.init(problem, key), problem)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        inner = self._panel.end_task(state.inner, problem, key)
        if isinstance(problem.space, JointSimplex):
            return state._replace(inner=inner)
        return self._start(inner, problem)

    def play(self, state: _State, round: Round) -> tuple[_State, Play]:
        inner, plays = self._panel.play(state.inner, round)
        share = jax.nn.sigmoid(state.log_odds.value)
        return state._replace(inner=inner, plays=plays), mix_plays(share, *plays)

    def update(self, state: _State, feedback: Feedback) -> _State:
        inner = self._panel.update(state.inner, state.plays, feedback)
        log_odds = state.log_odds + jnp.log1p(state.rate * advantage(state.plays, feedback))
        return _State(inner, self._panel.blank_plays(feedback.loss.shape), log_odds, state.rate)
