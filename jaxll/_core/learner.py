"""The learner protocol."""

import abc
import math

from jaxtyping import PRNGKeyArray, PyTree

from jaxll._core.arguments import Checked
from jaxll._core.checks import REALS, Range, is_traced
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Simplex, Space
from jaxll._core.traits import trait


class Learner(Checked):
    """An online learner: an immutable pytree whose float hyperparameters are its leaves.

    Write `init`, `play` and `update` for one run; the engine adds the batch axes. The other
    members declare what the learner can face. Override them with a constant or a property.
    """

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        """The state before the first round: any pytree of arrays."""

    @abc.abstractmethod
    def play(self, state: PyTree, round: Round) -> tuple[PyTree, PyTree]:
        """The next state and this round's play."""

    @abc.abstractmethod
    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """The state after seeing the round's feedback."""

    def end_task(self, state: PyTree, problem: Problem, key: PRNGKeyArray) -> PyTree:
        """The state for the next task. By default the learner starts afresh."""
        return self.init(problem, key)

    @trait
    def spaces(self) -> tuple[type[Space], ...]:
        """The kinds of decision space that it plays in. Default: `(Simplex,)`."""
        return (Simplex,)

    @trait
    def feedback(self) -> str:
        """`"full"` (the default), or `"bandit"` to see only the loss of one drawn expert."""
        return "full"

    @trait
    def loss_range(self) -> Range:
        """The widest range of losses that it accepts. Default: any."""
        return REALS

    @trait
    def needs_bounded_losses(self) -> bool:
        """Whether it reads the width of the loss range, which must then be finite."""
        return False

    @trait
    def needs_binary_losses(self) -> bool:
        """Whether the run must refuse a loss between the ends of the range, also in a wrapper."""
        return False

    @trait
    def supports_sleeping(self) -> bool:
        """Whether experts may sleep. By default they may under full feedback.

        The engine conditions the play on the awake experts and gives each sleeping one the
        learner's own loss, which turns a regret bound into the same bound on sleeping regret.
        """
        return self.feedback == "full"

    @trait
    def randomized(self) -> bool:
        """Whether its plays depend on its own draws, which an adaptive adversary would see."""
        return False

    @trait
    def sensitive_to_ties(self) -> bool:
        """Whether the slightest difference of losses can move its play, as with Follow-the-Leader.

        As a meta learner it is then given equal losses where computed ones differ by rounding.
        Default: unless it needs bounded losses, which give it a scale.
        """
        return not self.needs_bounded_losses

    @trait
    def _stages(self) -> tuple[PyTree, "Learner"] | None:
        """Its meta and within-task levels, if every task can be run before the meta level moves."""
        return None

    def check(self, problem: Problem) -> None:
        """Raise ValueError if it cannot run on `problem`. A wrapper also checks what it wraps."""
        name = type(self).__name__
        if not isinstance(problem.space, self.spaces):
            kinds = " or ".join(space.__name__ for space in self.spaces)
            raise ValueError(f"{name} plays in a {kinds}, not in {problem.space}")
        if self.feedback == "full" and problem.feedback != "full":
            raise ValueError(
                f"{name} needs full feedback, but is given {problem.feedback} feedback"
            )
        if problem.sleeping and not self.supports_sleeping:
            raise ValueError(f"{name} does not support sleeping experts")
        if self.randomized and not problem.oblivious:
            raise ValueError(
                f"{name} draws at random before it plays, and an adaptive environment would see "
                "the draw; use an oblivious environment. If your own ignores the plays, give it "
                "`oblivious = True`"
            )
        prior: PyTree = getattr(self, "prior", None)
        is_over_experts = hasattr(prior, "shape") and isinstance(problem.space, Simplex)
        if is_over_experts and (shape := [*prior.shape]) != [count := problem.num_experts]:
            raise ValueError(f"{name}'s prior has shape {shape}, but there are {count} experts")
        if is_traced(problem.loss_range, self.loss_range):
            return
        low, high = problem.loss_range
        given = f"is given losses in [{low:g}, {high:g}]"
        if low < self.loss_range[0] or high > self.loss_range[1]:
            raise ValueError(f"{name} accepts losses in {list(self.loss_range)}, but {given}")
        if self.needs_bounded_losses and math.isinf(high - low):
            raise ValueError(f"{name} needs a finite loss_range, but {given}")


def as_learner(name: str, value: object) -> Learner:
    if not isinstance(value, Learner):
        raise ValueError(f"{name} must be a Learner, such as learners.Squint(), got {value!r}")
    return value
