"""A learner's parameters, chosen online from a grid."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.checks import REALS, Range
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Simplex, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.ada_hedge import AdaHedge
from jaxll.learners._experts.fixed_share import FixedShare
from jaxll.learners._experts.ties import merge_ties, rounding
from jaxll.learners._experts.wrapping import check_inner, full_feedback, uniform_play
from jaxll.learners._forecasting.scorer import among_awake, feedback_for, loss_of

MAX_CANDIDATES = 1000


class _State(eqx.Module):
    candidates: Any
    chooser: Any
    plays: Any
    trust: Float[Array, " candidates"]
    spreads: Sum  # of each round's losses, and the number of rounds that had any
    space: Space = eqx.field(static=True)


class Tuned(Learner):
    """One learner under many parameters at once, mixed by how each has done so far.

    Each candidate runs as it would alone. In `data.combine` it is judged by the loss of its own
    combined forecast, and the gradient trick takes the slope at that forecast, as in opera.

    Args:
        candidates: up to 1,000 learners with full feedback that differ only in their numbers.
        chooser: the learner that weights them; by default `AdaHedge`, whose bound then holds
            against the best candidate. With `FollowTheLeader` the best so far plays, as in opera,
            and rounding may decide between near ties.
        scale_free: show the candidates each round's losses over their mean spread so far, so that
            one grid of rates suits losses in any units. The candidates must need no loss range.

    >>> import jaxll
    >>> from jaxll.learners import FollowTheLeader, Hedge, Tuned
    >>> learner = Tuned([Hedge(rate) for rate in (0.0, 1.0)], chooser=FollowTheLeader())
    >>> round(float(jaxll.replay(learner, [[0, 1]] * 3).weights[2, 0]), 4)  # that of Hedge(1.0)
    0.8808
    """

    candidates: tuple[Learner, ...]
    chooser: Learner
    scale_free: bool = eqx.field(static=True)

    def __init__(
        self,
        candidates: Iterable[Learner],
        *,
        chooser: Learner | None = None,
        scale_free: bool = False,
    ) -> None:
        if not isinstance(candidates, Iterable):
            raise ValueError("candidates must be a list, as in [Hedge(rate) for rate in rates]")
        self.candidates = tuple(as_learner("each candidate", one) for one in candidates)
        self.chooser = AdaHedge() if chooser is None else as_learner("chooser", chooser)
        self.scale_free = bool(scale_free)
        if not 1 <= len(self.candidates) <= MAX_CANDIDATES:
            raise ValueError(f"Tuned takes 1 to {MAX_CANDIDATES} candidates")
        forms = [jax.tree.flatten(jax.tree.map(jnp.shape, freeze(one))) for one in self.candidates]
        if odd := [number for number, form in enumerate(forms) if form != forms[0]]:
            raise ValueError(
                f"candidates must differ only in their numbers, but candidate {odd[0]} differs "
                "from the first in its class, its shapes or its options"
            )

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return self.candidates[0].spaces

    @property
    def loss_range(self) -> Range:
        return self.candidates[0].loss_range

    @property
    def needs_bounded_losses(self) -> bool:
        return self.candidates[0].needs_bounded_losses

    @property
    def supports_sleeping(self) -> bool:
        return self.candidates[0].supports_sleeping

    @property
    def randomized(self) -> bool:
        return self.candidates[0].randomized or self.chooser.randomized

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.scale_free and not problem.space.is_distribution:
            raise ValueError("scale_free is for the losses of experts")
        for candidate in self.candidates:
            check_inner(self, candidate, self._shown(problem))
        check_inner(self, self.chooser, self._choice(problem))

    def _shown(self, problem: Problem) -> Problem:
        return _unbounded(problem) if self.scale_free else problem

    def _choice(self, problem: Problem) -> Problem:
        return _unbounded(problem).replace(space=Simplex(self._count), sleeping=False)

    def _each(self, function: Callable[..., Any], *batched: Any) -> Any:
        """`function` of each candidate and its part of `batched`."""
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(freeze, self.candidates))
        apply = jax.vmap(lambda one, *parts: function(thaw(one), *parts), axis_size=self._count)
        return apply(stacked, *batched)

    @property
    def _count(self) -> int:
        return len(self.candidates)

    def _start(self, candidates: Any, chooser: Any, problem: Problem) -> _State:
        space = problem.space
        play = (
            uniform_play(space.loss_shape) if space.is_distribution else jnp.zeros(space.play_shape)
        )
        plays = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._count, *x.shape)), play)
        trust = jnp.full(self._count, 1 / self._count, float)
        return _State(candidates, chooser, plays, trust, Sum.zeros(2), space)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        candidates = self._each(lambda one: one.init(self._shown(problem), key))
        chooser = self.chooser.init(self._choice(problem), jax.random.fold_in(key, 1))
        return self._start(candidates, chooser, problem)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        shown, choice = self._shown(problem), self._choice(problem)
        candidates = self._each(lambda one, own: one.end_task(own, shown, key), state.candidates)
        if isinstance(problem.space, JointSimplex):
            return dataclasses.replace(state, candidates=candidates)
        chooser = self.chooser.end_task(state.chooser, choice, jax.random.fold_in(key, 1))
        return self._start(candidates, chooser, problem)

    def play(self, state: _State, round: Round) -> tuple[_State, Any]:
        def play_one(one: Learner, own: Any) -> tuple[Any, Any]:
            # The candidates share their draws, so that only their parameters differ.
            own, play = one.play(own, round.again())
            return own, among_awake(state.space, play, round)

        candidates, plays = self._each(play_one, state.candidates)
        chooser, trust = self.chooser.play(state.chooser, _for_chooser(round))
        changes = {"candidates": candidates, "chooser": chooser, "plays": plays, "trust": trust}
        return dataclasses.replace(state, **changes), _mixture(trust, plays)

    def update(self, state: _State, feedback: Feedback) -> _State:
        spread = jnp.ptp(feedback.loss)
        spreads = state.spreads + jnp.stack([spread, (spread > 0).astype(float)])
        total, count = spreads.value
        per_unit = count / jnp.where(count > 0, total, 1)

        def update_one(one: Learner, own: Any, play: Any) -> tuple[Any, Array]:
            told = feedback_for(state.space, play, feedback)
            if self.scale_free:
                loss = (told.loss - told.loss.min()) * per_unit
                told = full_feedback(play, loss, told.round, told.label)
            return one.update(own, told.replace(round=told.round.again())), loss_of(
                state.space, play, feedback
            )

        candidates, losses = self._each(update_one, state.candidates, state.plays)
        # Candidates that play alike can differ by rounding, which a chooser would take for a lead.
        losses = merge_ties(losses, rounding(losses, 4), state.trust)
        round = _for_chooser(feedback.round)
        told = Feedback.from_weights(play=state.trust, loss=losses, round=round)
        chooser = self.chooser.update(state.chooser, told)
        return dataclasses.replace(state, candidates=candidates, chooser=chooser, spreads=spreads)


def _unbounded(problem: Problem) -> Problem:
    return problem.replace(loss_range=REALS, loss_scale=math.inf)


def _for_chooser(round: Round) -> Round:
    return round.replace(awake=None, hint=None).fork(0)


def _mixture(trust: Float[Array, " candidates"], plays: Any) -> Any:
    if not isinstance(plays, JointPlay):
        return (jnp.moveaxis(plays, 0, -1) * trust).sum(-1)
    shares = trust[:, None] * plays.meta
    meta = shares.sum(0)
    given = jnp.where(meta > 0, shares / jnp.where(meta > 0, meta, 1), trust[:, None])
    return JointPlay(meta, (given[..., None] * plays.within).sum(0))


def tuned_fixed_share(*, chooser: Learner | None = None) -> Tuned:
    """`FixedShare` with nothing to set: `Tuned` over 16 rates and 4 shares.

    The rates are 2^-8 to 2^7 over the losses' mean spread. The shares are opera's, 1e-4 to 0.1.

    Args:
        chooser: as in `Tuned`.

    >>> len(tuned_fixed_share().candidates)
    64
    """
    shares = (1e-4, 1e-3, 1e-2, 1e-1)
    grid = [FixedShare(2.0**power, share) for power in range(-8, 8) for share in shares]
    return Tuned(grid, chooser=chooser, scale_free=True)
