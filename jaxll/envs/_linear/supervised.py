"""Supervised data with a convex Lipschitz loss."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Range, Scalar, as_choice, as_number, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Predictions
from jaxll.envs._arguments import as_finite, require
from jaxll.envs._offset import check_resolved

Loss = Callable[[Array, Array], Array]


def _huber(prediction: Array, target: Array) -> Array:
    import optax

    return optax.losses.huber_loss(prediction - target)


_LOSSES: dict[str, Loss] = {
    # Written with the sign so that an exact prediction has slope 0.
    "absolute": lambda prediction, target: jnp.sign(prediction - target) * (prediction - target),
    "huber": _huber,
    "hinge": lambda prediction, target: jax.nn.relu(1 - target * prediction),
    "logistic": lambda prediction, target: jax.nn.softplus(-target * prediction),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionsFromInputs(Predictions):
    """Predictions from inputs `[dimension]`. Data known in advance is there for `Learner.check`."""

    dimension: int
    inputs: Numbers | None = dataclasses.field(default=None, compare=False, repr=False)
    hints: Numbers | None = dataclasses.field(default=None, compare=False, repr=False)


class Supervised(Environment):
    """Inputs and targets: the learner sees x, predicts one number, and pays loss(prediction, y).

    The learner finds the input in `round.context`, the slope of the loss at its prediction in
    `feedback.loss`, and the target in `feedback.label`. Regret is to the best comparator.

    Args:
        inputs: `[T, d]`, or `[T]` for one feature.
        targets: `[T]`; -1 or 1 for the hinge and logistic losses.
        loss: `"absolute"`, `"huber"` (quadratic up to an error of 1), `"hinge"`, `"logistic"`, or
            a JAX function of one prediction and one target that is convex in the prediction.
        comparators: `[T, C]` or `[T]`, the predictions that regret is measured against. By default
            the columns of `inputs`, which suits `learners.FiniteClass`.
        hints: `[T]` guesses at the hypotheses' predictions, shown before each play.
        lipschitz: a bound on the size of the loss's slope. The named losses need 1.
        resample: whether each round draws a row at random, with replacement and separately for
            each seed, in place of the next row. The run then needs `num_rounds`.

    >>> import jaxll
    >>> env = jaxll.envs.Supervised([[0, 1], [1, 0]], [1, 0], loss="absolute")
    >>> round(float(jaxll.replay(jaxll.learners.FiniteClass(), env).regret[0]), 3)
    0.5
    """

    inputs: Numbers
    targets: Numbers
    loss: str | Loss = eqx.field(static=True)
    comparators: Numbers | None
    hints: Numbers | None
    lipschitz: float
    resample: bool = eqx.field(static=True)
    loss_range = REALS

    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        loss: str | Loss = "absolute",
        comparators: ArrayLike | None = None,
        hints: ArrayLike | None = None,
        lipschitz: Scalar = 1.0,
        resample: bool = False,
    ) -> None:
        given = {"inputs": inputs, "targets": targets, "comparators": comparators, "hints": hints}
        check_aligned(given)
        rows = len(inputs := as_finite("inputs", inputs, {2: "[T, d]", 1: "[T]"}))

        def as_rows(name: str, value: ArrayLike, ranks: dict[int, str]) -> Numbers:
            if len(array := as_finite(name, value, ranks)) != rows:
                raise ValueError(f"{name} has {len(array)} rows, but inputs has {rows}")
            return array[:, None] if array.ndim < max(ranks) else array

        self.inputs = inputs[:, None] if inputs.ndim == 1 else inputs
        self.targets, self.comparators = as_rows("targets", targets, {1: "[T]"}), None
        if comparators is not None:
            self.comparators = as_rows("comparators", comparators, {2: "[T, C]", 1: "[T]"})
        self.hints = None if hints is None else as_rows("hints", hints, {1: "[T]"})
        self.loss = loss if callable(loss) else as_choice("loss", loss, _LOSSES)
        least = 0 if callable(loss) else 1
        self.lipschitz = as_number("lipschitz", lipschitz, low=least, positive=True)
        self.resample = bool(resample)
        if loss in ("hinge", "logistic"):
            rule = f"the {loss} loss needs -1 or 1; for labels 0 and 1, pass 2 * targets - 1"
            self.targets = require("targets", self.targets, self.targets**2 == 1, rule)

    @property
    def _comparators(self) -> Numbers:
        return self.inputs if self.comparators is None else self.comparators

    @property
    def space(self) -> Predictions:
        data = self.inputs, self.hints
        inputs, hints = (None, None) if is_traced(data) else data
        count, d = self._comparators.shape[1], self.inputs.shape[1]
        return PredictionsFromInputs(num_comparators=count, dimension=d, inputs=inputs, hints=hints)

    @property
    def num_rounds(self) -> int | None:
        return None if self.resample else len(self.inputs)

    @property
    def num_tasks(self) -> int | None:
        return None if self.resample else 1

    @property
    def shown_range(self) -> Range:
        return (-self.lipschitz, self.lipschitz)

    @property
    def loss_scale(self) -> float:
        return 2 * self.lipschitz

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        check_resolved("the targets and predictions", self.targets, self._comparators)

    def _row(self, round: Round) -> Array:
        return round.integer(len(self.inputs)) if self.resample else round.index

    def reveal(self, state: None, round: Round) -> Round:
        row = self._row(round.again())
        hint = None if self.hints is None else jnp.asarray(self.hints)[row]
        return round.replace(context=jnp.asarray(self.inputs)[row], hint=hint)

    def step(self, state: None, round: Round, play: Array) -> tuple[None, Outcome]:
        loss = _LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
        row = self._row(round.again())
        target = jnp.asarray(self.targets)[row]
        incurred, slope = jax.value_and_grad(loss)(play, target)
        losses = jax.vmap(loss, (0, None))(jnp.asarray(self._comparators)[row], target)
        return None, Outcome(loss=losses, incurred=incurred, shown=slope, label=target)
