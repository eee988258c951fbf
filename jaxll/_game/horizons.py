"""Finding out whether a learner reads a horizon or a loss range that nobody gave."""

import math
from typing import Any

import jax

from jaxll._core.checks import REALS
from jaxll._core.learner import Learner
from jaxll._core.records import Problem
from jaxll._game.faults import binary_part
from jaxll.learners._lifelong.lifelong import Lifelong

_NAMES = ("num_rounds", "num_tasks")


class Unknown:
    """A number that can be passed on, also as a factor. Any other use raises TypeError."""

    def __mul__(self, other: object) -> "Unknown":
        return self

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "<a num_rounds, num_tasks or loss_range that was not given>"


UNKNOWN: Any = Unknown()


def _trace_start(learner: Learner, problem: Problem, *, with_end: bool = True) -> None:
    """Trace the only methods that are told the problem."""

    def states(key: jax.Array) -> object:
        state = learner.init(problem, key)
        return state, with_end and learner.end_task(state, problem, key)

    jax.eval_shape(states, jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32")))


def reads_range(learner: Learner, problem: Problem) -> bool:
    try:
        learner.check(problem.replace(loss_range=REALS, loss_scale=math.inf))
        unknown = problem.replace(loss_range=(UNKNOWN, UNKNOWN), loss_scale=UNKNOWN)
        # `Lifelong.end_task` only pads a short task with the loss nearest 0: 0 in either range.
        _trace_start(learner, unknown, with_end=not isinstance(learner, Lifelong))
    except (TypeError, ValueError):
        return True
    return binary_part(learner) is not None


def check_unread(learner: Learner, problem: Problem) -> None:
    """`learner.check(problem)`, which also refuses a learner that reads an unknown horizon."""

    def begin(problem: Problem) -> None:
        learner.check(problem)
        _trace_start(learner, problem)

    unknown = [name for name in _NAMES if getattr(problem, name) is UNKNOWN]
    if not unknown:
        return learner.check(problem)
    try:
        return begin(problem)
    except (TypeError, ValueError):
        # What fails with any horizon has another cause, which this raises.
        begin(problem.replace(**dict.fromkeys(unknown, 1000)))
    missing = unknown[-1]
    try:
        begin(problem.replace(**dict.fromkeys(unknown[1:], 1000)))
    except (TypeError, ValueError):
        missing = unknown[0]
    raise ValueError(f"this {type(learner).__name__} needs {missing}; give it as an argument")
