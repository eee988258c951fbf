"""The environment protocol, and the checks of the form of an environment's answers."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import Range, as_pair
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Space
from jaxll._core.traits import trait


class Environment(eqx.Module):
    """A source of losses: an immutable pytree whose arrays are its leaves.

    Give it a `space` and write `step` for one run. The other members have safe defaults;
    override them with a constant, a field or a property.
    """

    @trait
    def space(self) -> Space:
        """The decision space."""
        raise ValueError(f"{type(self).__name__} must have a `space`, such as jaxll.Simplex(2)")

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        """The state before the first task. The key differs for each seed."""
        return None

    def start_task(self, state: PyTree, round: Round) -> PyTree:
        """The state for a task. `round` has the task's number, and random numbers of its own."""
        return state

    def reveal(self, state: PyTree, round: Round) -> Round:
        """Add what the learner may see before it plays, as in `round.replace(hint=...)`."""
        return round

    @abc.abstractmethod
    def step(self, state: PyTree, round: Round, play: PyTree) -> tuple[PyTree, Outcome]:
        """The next state and the round's outcome. `round` is what `reveal` returned."""

    @trait
    def num_rounds(self) -> int | None:
        """Its own number of rounds in a task, if it has one."""
        return None

    @trait
    def num_tasks(self) -> int | None:
        """Its own number of tasks, if it has one."""
        return None

    @trait
    def task_lengths(self) -> PyTree:
        """`[K]` integers if tasks differ in length; `num_rounds` is then the longest."""
        return None

    @trait
    def loss_range(self) -> Range:
        """(low, high) of `Outcome.loss`. Default: (0, 1)."""
        return (0.0, 1.0)

    @trait
    def shown_range(self) -> Range:
        """(low, high) of what the learner is shown. Default: `loss_range`."""
        return self.loss_range

    @trait
    def loss_scale(self) -> float:
        """The unit in which learners set their rates. Default: the width of `loss_range`."""
        return self.loss_range[1] - self.loss_range[0]

    @trait
    def loss_offset(self) -> float:
        """A constant taken off its losses and ranges, lest float32 round their differences away.

        No regret depends on it, and the recorded `loss` has it added back. Default: 0.
        """
        return 0.0

    @trait
    def feedback(self) -> str:
        """`"full"` (the default), or `"bandit"` if only the loss of one drawn expert is seen."""
        return "full"

    @trait
    def oblivious(self) -> bool:
        """True says that its losses ignore the plays. It counts if its traced code agrees."""
        return False

    @trait
    def independent_tasks(self) -> bool:
        """True starts every task from the state of `init`, so oblivious tasks may run side by side.

        False carries the state from task to task. Default: True only if it has no `init`.
        """
        return type(self).init is Environment.init

    @trait
    def stationary(self) -> bool:
        """True says that `Outcome.mean` is constant in a task, which saves work if so traced."""
        return False

    @trait
    def law(self) -> Law | None:
        """What is known of its losses in advance, for `certify` and `run_meta_only`."""
        return None

    @trait
    def names(self) -> tuple[str, ...] | None:
        """The names of its experts, or of its representations."""
        return None

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        """Raise ValueError if it cannot last that long. By default, its own horizon is a limit."""
        limits = (("rounds", num_rounds, self.num_rounds), ("tasks", num_tasks, self.num_tasks))
        for unit, asked, own in limits:
            if own is not None and asked > own:
                raise ValueError(
                    f"num_{unit} is {asked}, but this {type(self).__name__} has only {own}"
                )


def as_environment(name: str, value: object) -> Environment:
    if not isinstance(value, Environment):
        raise ValueError(
            f"{name} must be an Environment, such as envs.Table(losses), got {type(value).__name__}"
        )
    return value


def as_revealed(env: Environment, answer: object, *, is_apart: bool = False) -> Round:
    """Turn what `reveal` returned into the round for `step`, which goes on from its draws."""
    name = author(env, Environment)
    if not isinstance(answer, Round):
        raise ValueError(f"{name}.reveal must return a Round, as round.replace(...) does")
    return answer.replace(**like_loss(name, env.space, awake=answer.awake), _is_apart=is_apart)


def as_outcome(env: Environment, answer: object) -> tuple[PyTree, Outcome]:
    """Check what `step` returned."""
    name = author(env, Environment)
    state, outcome = as_pair(f"{name}.step", "(state, jaxll.Outcome(loss=...))", answer)
    if not isinstance(outcome, Outcome):
        raise ValueError(f"{name}.step must put its loss in a jaxll.Outcome")
    shown = outcome.shown if outcome.incurred is None else None  # or it may be a gradient
    arrays = like_loss(name, env.space, loss=outcome.loss, mean=outcome.mean, shown=shown)
    return state, outcome.replace(**arrays)


def like_loss(source: str, space: Space, **given: ArrayLike | None) -> dict[str, Array]:
    """Return those that are not None as arrays, which must have the shape of a loss."""
    arrays = {}
    for name, value in given.items():
        if value is not None:
            arrays[name] = jnp.asarray(value, bool if name == "awake" else float)
            if arrays[name].shape != space.loss_shape:
                raise ValueError(
                    f"{source} gave `{name}` the shape {list(arrays[name].shape)}, but {name} must "
                    f"have shape {list(space.loss_shape)}, like the losses in its space"
                )
    return arrays
