"""A learner's parameters, chosen online from a grid."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.arguments import as_several
from jaxll._core.checks import REALS
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Simplex, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.ada_hedge import AdaHedge
from jaxll.learners._experts.hedge import FixedShare
from jaxll.learners._experts.ties import merge_ties, rounding
from jaxll.learners._experts.wrapping import check_inner, full_feedback, uniform_play
from jaxll.learners._forecasting.scorer import among_awake, feedback_for, loss_of

MAX_CANDIDATES = 1000


class _State(eqx.Module):
    candidates: PyTree
    chooser: PyTree
    plays: Play
    trust: Float[Array, " candidates"]
    spreads: Sum  # of each round's losses, and the number of rounds that had any
    space: Space = eqx.field(static=True)


def _of_candidates(trait: str) -> Any:
    """A property that gives this trait, which all the candidates share."""
    return property(lambda tuned: getattr(tuned.candidates[0], trait))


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
    spaces = _of_candidates("spaces")
    loss_range = _of_candidates("loss_range")
    needs_bounded_losses = _of_candidates("needs_bounded_losses")
    supports_sleeping = _of_candidates("supports_sleeping")

    def __init__(
        self,
        candidates: Iterable[Learner],
        *,
        chooser: Learner | None = None,
        scale_free: bool = False,
    ) -> None:
        self.candidates = as_several("candidates", candidates, as_learner, "learner")
        self.chooser = AdaHedge() if chooser is None else as_learner("chooser", chooser)
        self.scale_free = bool(scale_free)
        if len(self.candidates) > MAX_CANDIDATES:
            raise ValueError(f"Tuned takes at most {MAX_CANDIDATES} candidates")
        forms = [jax.tree.flatten(jax.tree.map(jnp.shape, freeze(one))) for one in self.candidates]
        if odd := [number for number, form in enumerate(forms) if form != forms[0]]:
            raise ValueError(
                f"candidates must differ only in their numbers, but candidate {odd[0]} differs "
                "from the first in its class, its shapes or its options"
            )

    @property
    def randomized(self) -> bool:
        return self.candidates[0].randomized or self.chooser.randomized

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.scale_free and not problem.space.is_distribution:
            raise ValueError("scale_free is for the losses of experts")
        shown, choice = self._problems(problem)
        for candidate in self.candidates:
            check_inner(self, candidate, shown)
        check_inner(self, self.chooser, choice)

    def _problems(self, problem: Problem) -> tuple[Problem, Problem]:
        """Return the candidates' problem and the chooser's."""
        unbounded = problem.replace(loss_range=REALS, loss_scale=math.inf)
        choice = unbounded.replace(space=Simplex(len(self.candidates)), sleeping=False)
        return unbounded if self.scale_free else problem, choice

    def _each(self, function: Callable[..., PyTree], *batched: PyTree) -> PyTree:
        """Call `function` on each candidate and its part of `batched`."""
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(freeze, self.candidates))
        count = len(self.candidates)  # which `vmap` cannot see if they have no numbers
        apply = jax.vmap(lambda one, *parts: function(thaw(one), *parts), axis_size=count)
        return apply(stacked, *batched)

    def _start(self, candidates: PyTree, chooser: PyTree, space: Space) -> _State:
        count, shape = len(self.candidates), space.play_shape
        play = uniform_play(space.loss_shape) if space.is_distribution else jnp.zeros(shape)
        plays = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), play)
        trust = jnp.full(count, 1 / count, float)
        return _State(candidates, chooser, plays, trust, Sum.zeros(2), space)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        shown, choice = self._problems(problem)
        chooser = self.chooser.init(choice, jax.random.fold_in(key, 1))
        return self._start(self._each(lambda one: one.init(shown, key)), chooser, problem.space)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        shown, choice = self._problems(problem)
        candidates = self._each(lambda one, own: one.end_task(own, shown, key), state.candidates)
        if isinstance(problem.space, JointSimplex):
            return dataclasses.replace(state, candidates=candidates)
        chooser = self.chooser.end_task(state.chooser, choice, jax.random.fold_in(key, 1))
        return self._start(candidates, chooser, problem.space)

    def play(self, state: _State, round: Round) -> tuple[_State, Play]:
        def play_one(one: Learner, own: PyTree) -> tuple[PyTree, Play]:
            # The candidates share their draws, so that only their parameters differ.
            own, play = one.play(own, round.again())
            return own, among_awake(state.space, play, round)

        candidates, plays = self._each(play_one, state.candidates)
        chooser, trust = self.chooser.play(state.chooser, _for_chooser(round))
        played = _State(candidates, chooser, plays, trust, state.spreads, state.space)
        return played, _mixture(trust, plays)

    def update(self, state: _State, feedback: Feedback) -> _State:
        spread = jnp.ptp(feedback.loss)
        spreads = state.spreads + jnp.stack([spread, (spread > 0).astype(float)])
        (total, count), space = spreads.value, state.space
        per_unit = count / jnp.where(count > 0, total, 1)

        def update_one(one: Learner, own: PyTree, play: Play) -> tuple[PyTree, Array]:
            told = feedback_for(space, play, feedback.replace(round=feedback.round.again()))
            if self.scale_free:
                loss = (told.loss - told.loss.min()) * per_unit
                told = full_feedback(play, loss, told.round, told.label)
            return one.update(own, told), loss_of(space, play, feedback)

        candidates, losses = self._each(update_one, state.candidates, state.plays)
        # Candidates that play alike can differ by rounding, which a chooser would take for a lead.
        losses = merge_ties(losses, rounding(losses, 4), state.trust)
        round = _for_chooser(feedback.round)
        told = Feedback.from_weights(play=state.trust, loss=losses, round=round)
        chooser = self.chooser.update(state.chooser, told)
        return dataclasses.replace(state, candidates=candidates, chooser=chooser, spreads=spreads)


def _for_chooser(round: Round) -> Round:
    return round.replace(awake=None, hint=None).fork(0)


def _mixture(trust: Float[Array, " candidates"], plays: Play) -> Play:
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
