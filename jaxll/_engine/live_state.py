"""The format of `Live.save`, and its older versions. docs/formats.md gives the layout."""

import math
from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.sameness import UNKNOWN, Identity, revisions_in
from jaxll._engine.live_code import shapes_of
from jaxll._game.faults import has_signs
from jaxll._game.stepper import Stepper, StepperState


class FirstStepper(Stepper):
    """For states of version 1, which may have been made with what is now refused."""

    _unstated_horizon = 1000  # 0.1.0 tuned a few learners to it

    def _check_range(self) -> None:
        pass


def _from_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It compared a user's code by the plays of a few rounds, which can only refuse."""
    pending = {name: arrays[name] for name in ("awake", "hint", "context") if name in arrays}
    if parts := {n.partition(".")[2]: arrays[n] for n in arrays if n.startswith("context.")}:
        pending["context"] = parts  # type: ignore[assignment]
    return header | {
        "identity": Identity({"learner": header["learner"]}, {}, UNKNOWN)._asdict(),
        "traced_rounds": [],
        "pending": shapes_of(pending) if header["has_played"] else None,
        "names": header.get("names", {}),
        "from_version_1": True,
        "offset": 0,
        "spread": 0,
        "negative": 1,
    }, arrays


FORMAT = Format("live", (_from_version_1,))


def check_plays(
    name: object, stepper: Stepper, starts: Iterable[StepperState], header: Header, arrays: Arrays
) -> None:
    """Refuse code that plays otherwise in the fixed rounds whose plays 0.2.0 stored."""
    if revisions_in(stepper.learner):
        return  # jaxll has corrected a part of it since
    low, high = stepper.loss_range
    low = low if math.isfinite(low) else min(high, 1) - 1
    width, plays = high - low if math.isfinite(high) else 1, []

    @jax.jit
    def one_round(state: StepperState, given: PyTree) -> tuple[StepperState, PyTree]:
        given |= {n: low + width * given[n] for n in given.keys() & {"loss", "hint", "shown"}}
        state, _ = stepper.play(state, **{n: given.pop(n, None) for n in ("hint", "context")})
        return stepper.update(state, **given), state.move.play  # type: ignore[union-attr]

    for state in starts:
        for turn in range(12):
            given = _filled(header["probe"], turn)
            if has_signs(stepper.space, given.get("label")):
                return  # the label 0 has been corrected since
            state, play = one_round(state, given)
            plays += [np.ravel(part)[:: -(-part.size // 64)] for part in jax.tree.leaves(play)]
            state = stepper.end_task(state) if turn == 5 else state
    stored, now = arrays["probe"], np.concatenate(plays)
    slack = 1e-3 * abs(stored[np.isfinite(stored)]).max(initial=0)
    if not np.allclose(stored, now, rtol=0, atol=slack, equal_nan=True):
        raise ValueError(
            f"{name} was saved from a different learner: it plays otherwise on the same losses. "
            "To go on all the same, pass same_code=True"
        )


def _filled(shapes: PyTree, turn: int) -> PyTree:
    if isinstance(shapes, dict):
        return {name: _filled(part, turn) for name, part in shapes.items()}
    (shape, dtype), golden = shapes, (math.sqrt(5) - 1) / 2
    numbers = (golden * (turn + 2) * (turn + 1 + np.arange(math.prod(shape))) % 1).reshape(shape)
    return (numbers if np.dtype(dtype).kind == "f" else numbers.round()).astype(dtype)
