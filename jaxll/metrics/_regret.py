"""Regret in one task and over many, on each view of the losses.

Metrics add up regrets and never losses, so no result is the difference of two large totals.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxll._core.metric import Metric, Step
from jaxll._core.numerics import maximum, mix
from jaxll._core.records import Problem
from jaxll._core.spaces import Ball, JointPlay, JointSimplex, Score, Space, score_weights
from jaxll._core.sums import NOTHING, Sum, select


class View(eqx.Module):
    """The losses on which regret is charged.

    Attributes:
        losses: `"loss"`, `"mean"` or `"shown"`, a field of `Outcome`; or `"chosen"`, to charge
            the loss of the entry drawn.
        is_steady: whether they are constant within a task. The best expert is then known in
            advance, and is the only comparator kept.
    """

    losses: str = eqx.field(static=True, default="loss")
    is_steady: bool = eqx.field(static=True, default=False)

    def score(self, step: Step) -> Score:
        """Score the play; for a `JointPlay`, each representation's own."""
        space, play, awake = step.space, step.play, step.round.awake
        if self.losses in ("loss", "chosen"):
            score = step.outcome.score(space, play, awake)
            if self.losses == "loss" or isinstance(play, JointPlay):
                return score
            return score._replace(regret=_regret_of_draw(step, score.loss, awake))
        losses = getattr(step.outcome, self.losses)
        if not self.is_steady:
            return space.score(play, losses, awake)
        best = losses.min(-1, keepdims=True)
        excess = (weights(step) * (losses - best)).sum(-1, keepdims=True)
        return Score(losses, (best + excess)[..., 0], excess)

    def to_representations(self, step: Step, score: Score) -> Float[Array, " G"]:
        """Return the regret to each representation's own mixture of hypotheses."""
        assert isinstance(step.play, JointPlay)
        awake = None if step.round.awake is None else step.round.awake.any(-1)
        if self.losses == "chosen":
            return _regret_of_draw(step, score.incurred, awake)
        if step.play.meta is None:
            # The weights come later, and only differences between representations matter to them.
            return score.incurred[0] - score.incurred
        return score_weights(step.play.meta, score.incurred, awake).regret


def weights(step: Step) -> Array:
    return step.play.within if isinstance(step.play, JointPlay) else step.play


def _regret_of_draw(step: Step, compared: Array, awake: Array | None) -> Array:
    if step.chosen is None:
        raise ValueError(f"a play in {step.space} is no distribution, so nothing can be drawn")
    regret = jnp.where(step.chosen, step.outcome.loss, 0).sum() - compared
    return regret if awake is None else jnp.where(awake, regret, 0)


def _extend(paths: Sum | None, regret: Float[Array, " M"]) -> Sum | None:
    """Take one step of the dynamic program for switching regret, if that was asked for.

    `paths[m, i]` is the regret to the best sequence with at most m switches that ends at i.
    """
    if paths is None:
        return None
    best = maximum(paths.value)[:, None]
    arriving = jnp.concatenate([best[:1] - jnp.inf, best[:-1]])
    restarted = Sum(arriving, jnp.zeros_like(arriving))
    return select(arriving > paths.value, restarted, paths) + regret[None]


def _switching(paths: Sum | None) -> dict[str, Array]:
    return {} if paths is None else {"switching": maximum(paths.value[-1])}


class Regret(Metric[tuple[Sum, Sum | None]]):
    """Regret in a single task: to the `best` comparator, to each `expert`, and `switching`."""

    space: Space = eqx.field(static=True)
    view: View
    switches: int | None = eqx.field(static=True)

    def init(self, problem: Problem) -> tuple[Sum, Sum | None]:
        switches = self.switches
        return NOTHING, None if switches is None else Sum.zeros((switches + 1, problem.num_experts))

    def update(self, state: tuple[Sum, Sum | None], step: Step) -> tuple[Sum, Sum | None]:
        (total, paths), regret = state, self.view.score(step).regret
        return total + regret, _extend(paths, regret)

    def value(self, state: tuple[Sum, Sum | None]) -> dict[str, Array]:
        best = self.space.best(each := state[0].value)
        return {"best": best, "best_per_task": best, "expert": each} | _switching(state[1])


class OpenTask(NamedTuple):
    """Sums over the rounds of the task under way."""

    within: Sum = NOTHING  # [G, H]: each representation's regret to each of its hypotheses
    meta: Sum = NOTHING  # [G]: the regret to each representation's own mixture
    weighted: Sum = NOTHING  # [G, H]: `within`, with each round times its meta weights
    squares: Sum = NOTHING  # [G]: of the losses incurred, which set the size of rounding errors


class Totals(NamedTuple):
    task: OpenTask
    each: Sum  # [G]: the regret to each representation, with its best hypothesis on each task
    meta: Sum  # [G]
    within: Sum
    best_per_task: Sum
    paths: Sum | None


class LifelongRegret(Metric[Totals]):
    """Regret over tasks, (3.1) of the thesis, split into a meta and a within-task part.

    It is to the best representation of the tasks so far. Other spaces count as G = 1.
    """

    space: Space = eqx.field(static=True)
    view: View
    switches: int | None = eqx.field(static=True)

    def init(self, problem: Problem) -> Totals:
        count = self.space.loss_shape[0] if isinstance(self.space, JointSimplex) else 1
        paths = None if self.switches is None else Sum.zeros((self.switches + 1, count))
        return Totals(OpenTask(), Sum.zeros(count), Sum.zeros(count), NOTHING, NOTHING, paths)

    def update(self, state: Totals, step: Step) -> Totals:
        score, task = self.view.score(step), state.task
        task = task._replace(within=task.within + score.regret)
        if isinstance(step.play, JointPlay):
            task = task._replace(meta=task.meta + self.view.to_representations(step, score))
            if step.play.meta is not None:
                weighted = task.weighted + step.play.meta[:, None] * score.regret
                task = task._replace(weighted=weighted, squares=task.squares + score.incurred**2)
        return state._replace(task=task)

    def end_task(self, state: Totals) -> Totals:
        task = state.task
        best = self.space.best(task.within.value)
        if isinstance(self.space, JointSimplex):
            each, within = task.meta.value + best, _at_best_hypotheses(task, best).sum()
        else:
            each, within = best[None], best
        state = state._replace(task=jax.tree.map(jnp.zeros_like, task))
        return self._enter(state, each, meta=each - within, within=within)

    def add_task(self, state: Totals, alone: Totals, weights: Float[Array, " G"]) -> Totals:
        each = mix(weights, -alone.task.meta.value)[1] + self.space.best(alone.task.within.value)
        within, to_meta = mix(weights, each)
        return self._enter(state, each, meta=-to_meta, within=within)

    def _enter(self, state: Totals, each: Array, *, meta: Array, within: Array) -> Totals:
        sums = state.each + each, state.meta + meta, state.within + within
        best_per_task = state.best_per_task + maximum(each)
        return Totals(state.task, *sums, best_per_task, _extend(state.paths, each))

    def value(self, state: Totals) -> dict[str, Array]:
        each, meta = state.each.value, maximum(state.meta.value)
        parts = {"best": maximum(each), "expert": each, "meta": meta, "within": state.within.value}
        return parts | {"best_per_task": state.best_per_task.value} | _switching(state.paths)


def _at_best_hypotheses(task: OpenTask, best: Float[Array, " G"]) -> Float[Array, " G"]:
    """Return the weighted regret to each representation's best hypothesis, averaged over ties.

    Neither the order of the hypotheses nor a rounding error may pick one of them.
    """
    rounding = jnp.finfo(best.dtype).eps * (32 * jnp.sqrt(task.squares.value) + 4 * abs(best))
    is_best = ~(task.within.value < (best - rounding)[:, None])
    return jnp.where(is_best, task.weighted.value, 0).sum(-1) / is_best.astype(float).sum(-1)


class Running(NamedTuple):
    task: Sum  # to each comparator, in the task under way
    earlier: Sum  # to each representation, in the tasks before it


class RegretByTask(Metric[Running]):
    """Regret to a comparator that each task picks, as it would be if the task ended now."""

    @abc.abstractmethod
    def _pick(self, regrets: Array) -> Array:
        """Return the regret to a task's comparator, from those to each candidate."""

    def init(self, problem: Problem) -> Running:
        space, shape = problem.space, problem.space.loss_shape
        task = Sum.zeros(shape[0] + 1 if isinstance(space, Ball) else shape)
        return Running(task, Sum.zeros(shape[:-1]))

    def update(self, state: Running, step: Step) -> Running:
        regret = (score := View().score(step)).regret
        if isinstance(step.play, JointPlay):
            regret += View().to_representations(step, score)[:, None]
        return state._replace(task=state.task + regret)

    def end_task(self, state: Running) -> Running:
        earlier = state.earlier + self._pick(state.task.value)
        return Running(jax.tree.map(jnp.zeros_like, state.task), earlier)

    def value(self, state: Running) -> Array:
        return maximum(self.end_task(state).earlier.value.ravel())


class RunningRegret(RegretByTask):
    """The usual `regret`, in a form that can be read in the middle of a task."""

    space: Space = eqx.field(static=True)

    def _pick(self, regrets: Array) -> Array:
        return self.space.best(regrets)
