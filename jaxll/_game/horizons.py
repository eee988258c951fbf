"""Finding out whether a learner reads a horizon or a loss range that nobody gave."""

import contextlib
import math
from typing import Any

import jax

from jaxll._core.checks import REALS
from jaxll._core.learner import Learner
from jaxll._core.records import Problem
from jaxll._core.streams import BLANK_STREAM
from jaxll._game.faults import binary_part
from jaxll.learners._lifelong.lifelong import Lifelong


class Unknown:
    """A number that can be passed on, also as a factor. Any other use raises TypeError."""

    def __mul__(self, other: object) -> "Unknown":
        return self

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "<a num_rounds, num_tasks or loss_range that was not given>"


UNKNOWN: Any = Unknown()


def _begin(learner: Learner, problem: Problem, *, with_end: bool = True) -> None:
    """Trace the only methods that are told the problem."""

    def states() -> object:
        state = learner.init(problem, key := BLANK_STREAM.key(0))
        return state, with_end and learner.end_task(state, problem, key)

    jax.eval_shape(states)


def reads_range(learner: Learner, problem: Problem) -> bool:
    try:
        learner.check(problem.replace(loss_range=REALS, loss_scale=math.inf))
        unknown = problem.replace(loss_range=(UNKNOWN, UNKNOWN), loss_scale=UNKNOWN)
        # `Lifelong.end_task` only pads a short task with the loss nearest 0: 0 in either range.
        _begin(learner, unknown, with_end=not isinstance(learner, Lifelong))
    except (TypeError, ValueError):
        return True
    return binary_part(learner) is not None


def check_unread(learner: Learner, problem: Problem) -> None:
    """Call `learner.check(problem)`, and refuse a learner that reads an unknown horizon."""
    unknown = [name for name in ("num_rounds", "num_tasks") if getattr(problem, name) is UNKNOWN]
    # The first try leaves all of them unknown, and is the only one if the learner reads none. Each
    # later try gives a stand-in for one more, from the last; the one that makes it work was needed.
    for count in range(len(unknown) + 1):
        guessed = problem.replace(**dict.fromkeys(unknown[::-1][:count], 1000))
        # What fails with every horizon given has another cause, which is raised.
        with contextlib.suppress(*(TypeError, ValueError) if count < len(unknown) else ()):
            learner.check(guessed)
            if unknown:
                _begin(learner, guessed)
            break
    if count:
        name = type(learner).__name__
        raise ValueError(f"this {name} needs {unknown[-count]}; give it as an argument")
