"""A learner in use, one round at a time. Each step is a compiled method of `Stepper`."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Header, blaming
from jaxll._core.checks import Range, as_range
from jaxll._core.labelled import Names
from jaxll._core.learner import Learner, as_learner
from jaxll._core.spaces import Ball, JointSimplex, Predictions, Simplex, Space
from jaxll._core.states import decode, encode
from jaxll._core.streams import as_key
from jaxll._core.sums import Sum
from jaxll._engine.live_code import REVEALED, LearnerCode, check_learner_is, shapes_of, zeros_of
from jaxll._engine.live_inputs import Inputs
from jaxll._engine.live_state import FORMAT, FirstStepper, check_plays
from jaxll._engine.live_steps import Buffers, Function, States, Steps
from jaxll._game.player import Move
from jaxll._game.stepper import Stepper, StepperState, as_space
from jaxll.envs._offset import offset_of, shift_range
from jaxll.metrics._regret import Running

_SPACES = {kind.__name__: kind for kind in (Simplex, JointSimplex, Ball, Predictions)}
_OPTIONS = ("num_rounds", "num_tasks", "sleeping")
_COUNTS = ("rounds", "tasks", "spread", "negative")  # the numbers of a state that its header holds


def _play(stepper: Stepper, state: StepperState, **given: PyTree) -> Move | None:
    return stepper.play(state, **given)[0].move


def _update(stepper: Stepper, state: StepperState, move: Move, **given: PyTree) -> StepperState:
    # `Inputs` has seen the losses before they were rounded, so the margin has nothing to add.
    return stepper.update(state._replace(move=move), **given)._replace(margin=state.margin)


def _note_round(code: LearnerCode, function: Function, states: States, given: PyTree) -> None:
    """Trace a user's learner when a kind of round is compiled, so both see the same code."""
    if function in (_play, _update):
        code.add_round(given | (_revealed_in(states[1].tree) if function is _update else {}))


class Live:
    """Any learner, fed one round at a time. Its plays and regret are those of `replay`.

    A call that raises leaves the object as it was. A pandas Series or DataFrame is matched by its
    labels to the first that was given.

    Args:
        learner: any `Learner`.
        space: the number of experts M; or a pair (G, H) of representations and hypotheses; or a
            decision space such as `Ball`.
        loss_range: (low, high). A loss outside it is refused.
        num_rounds: the most rounds in a task. Needed only by learners that read it, such as a
            horizon-tuned `Hedge` and `Lifelong`.
        num_tasks: the most tasks, likewise.
        sleeping: whether `predict` may be given `awake`.
        key: for bandit draws and learners that randomize.

    >>> import jaxll
    >>> live = jaxll.Live(jaxll.learners.Hedge(1.0), 2)
    >>> live.predict().tolist()
    [0.5, 0.5]
    >>> live.update([0, 1])
    >>> round(float(live.predict()[0]), 4), live.regret
    (0.7311, 0.5)
    """

    def __init__(
        self,
        learner: Learner,
        space: int | tuple[int, int] | Space,
        *,
        loss_range: Range = (0, 1),
        num_rounds: int | None = None,
        num_tasks: int | None = None,
        sleeping: bool = False,
        key: PRNGKeyArray | int = 0,
    ) -> None:
        space, loss_range = as_space(space), as_range("loss_range", loss_range)
        # As in a table, a range far from 0 is moved there, before float32 rounds the losses.
        shifted = shift_range(loss_range, [np.array(loss_range)])
        offset = offset_of(shifted) if space.is_distribution else 0.0
        options = {"num_rounds": num_rounds, "num_tasks": num_tasks, "sleeping": sleeping}
        self._start(Stepper, learner, Inputs(space, loss_range, offset), as_key(key), options)

    def _start(
        self, kind: type[Stepper], learner: Learner, inputs: Inputs, key: PyTree, options: Header
    ) -> None:
        low, high = (end - inputs.offset for end in inputs.loss_range)
        self._stepper = kind(learner, inputs.space, loss_range=(low, high), **options)
        self._code = LearnerCode(self._stepper)
        self._steps = Steps(self._stepper, functools.partial(_note_round, self._code))
        self._state = self._steps.call(Stepper.init, (Buffers.of(key),), {})
        self._move: Buffers | None = None  # a play that awaits its losses
        self._inputs, self._key, self._names = inputs, key, Names()
        self._shape = inputs.space.loss_shape

    @property
    def names(self) -> tuple[str, ...] | None:
        """The experts, or representations, in the order of the plays; None until one is named."""
        return self._names.experts[0] if self._names.experts else None

    @property
    def rounds(self) -> int:
        """Rounds completed in this task."""
        return int(self._state.tree.rounds)

    @property
    def tasks(self) -> int:
        """Tasks completed."""
        return int(self._state.tree.tasks)

    @property
    def regret(self) -> float | None:
        """Cumulative regret so far; None once an update has had only the drawn entry's loss."""
        regret = float(self._steps.call(Stepper.regret, (self._state,), {}).tree)
        return None if math.isnan(regret) else regret

    @property
    def chosen(self) -> int | tuple[int, ...] | None:
        """After `predict`, the expert or (g, h) drawn for a bandit learner; otherwise None."""
        if self._move is None or (chosen := self._move.tree.chosen) is None:
            return None
        place = int(chosen.argmax())
        return place if chosen.ndim == 1 else divmod(place, chosen.shape[1])

    def predict(
        self,
        *,
        awake: ArrayLike | None = None,
        hint: ArrayLike | None = None,
        context: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """This round's play as NumPy: weights `[M]`, or a `JointPlay` over (G, H).

        Asking again before `update` replaces the play and changes nothing else.

        Args:
            awake: booleans in the loss's shape; by default all are awake.
            hint: a guess at the coming loss.
            context: side information such as an input x: an array, or a dict of arrays.
        """
        names = self._names
        given: dict[str, PyTree] = {}
        if awake is not None or hint is not None or context is not None:
            arguments = {"awake": awake, "hint": hint, "context": context}
            names, given = names.match(arguments, self._shape, self._stepper.learner)
            self._inputs.prepare(given)
        self._move, self._names = self._next_move(given), names
        play = self._move.tree.play
        return play.copy() if type(play) is np.ndarray else jax.tree.map(np.ndarray.copy, play)

    def update(
        self,
        loss: ArrayLike,
        *,
        incurred: float | None = None,
        shown: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> None:
        """End the round. Without a `predict` before it, the learner plays as `predict()` would.

        Args:
            loss: `[M]` or `[G, H]`; a sleeping expert's may be NaN. A bandit learner also takes
                one number, the loss of `chosen`.
            incurred: as in `Outcome`, where the learner's loss is not linear in its play.
            shown: as in `Outcome`: what the learner sees in place of `loss`, such as a gradient.
            label: as in `Outcome`: an array, such as a target y. Under the logistic loss, 0 and 1
                or -1 and 1.
        """
        move = self._move or self._next_move({})
        arguments = {"loss": loss, "incurred": incurred, "shown": shown, "label": label}
        names, given = self._names.match(arguments, self._shape, self._stepper.learner)
        given.setdefault("loss")  # so that None is refused
        self._inputs.prepare(given, move.tree.round.awake, self._state.tree.spread)
        state = self._steps.call(_update, (self._state, move), given)
        if state.tree.fault:
            self._stepper._raise(state.tree.fault, self._state.tree)
        self._state, self._move, self._names = state, None, names

    def end_task(self) -> None:
        """Start the next task. Within-task learners restart, and a meta learner learns."""
        if self.rounds == 0:
            raise ValueError("this task has had no rounds; call update before end_task")
        self._state, self._move = self._steps.call(Stepper.end_task, (self._state,), {}), None

    def save(self, path: PathLike) -> None:
        """Write the state to exactly `path`, atomically, as npz, at any point of a round."""
        FORMAT.write(path, *self._snapshot())

    @classmethod
    def load(cls, path: PathLike, learner: Learner, *, same_code: bool = False) -> Self:
        """Go on from `save`. A file holds no code, so give the same learner; another is refused.

        Args:
            path: a file that `save` wrote.
            learner: as it was built then.
            same_code: vouches that your own code computes what it did, after a rewrite or an
                upgrade, or if it calls back into Python. Its arguments must still be the same.
        """
        return cls._restore(learner, *FORMAT.read(path), same_code, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code cannot be pickled, so a pickle holds the learner and a snapshot."""
        return type(self)._restore, (self._stepper.learner, *self._snapshot())

    def __repr__(self) -> str:
        name, space = type(self._stepper.learner).__name__, self._stepper.space
        return f"Live({name} on {space}, tasks={self.tasks}, rounds={self.rounds})"

    def _next_move(self, given: dict[str, PyTree]) -> Buffers:
        move = self._steps.call(_play, (self._state,), given, self._move)
        if move.tree.fault:
            self._stepper._raise(move.tree.fault, self._state.read(), move.read())
        return move

    def _snapshot(self) -> tuple[Header, Arrays]:
        stepper, state, space = self._stepper, self._state.tree, self._stepper.space
        if type(space) not in _SPACES.values():
            raise ValueError(f"only a learner on {', '.join(_SPACES)} can be saved")
        pending = {} if self._move is None else _revealed_in(self._move.tree)
        task, earlier = (sum(map(np.float64, jax.tree.leaves(part))) for part in state.regret)
        with jax.enable_x64(self._steps.x64):
            header = self._code.header() | {"pending": self._move and shapes_of(pending)}
        header |= {
            "space": {"type": type(space).__name__, **vars(space)},
            **{name: getattr(stepper, name) for name in _OPTIONS},
            "dtype": "float64" if self._steps.x64 else "float32",
            "key_type": str(jax.random.key_impl(self._key)),
            **{name: getattr(state, name).item() for name in _COUNTS},
            "names": dict(self._names.known),
            "from_version_1": isinstance(stepper, FirstStepper),
            "offset": self._inputs.offset,
        }
        arrays: PyTree = {"task_regret": task, "earlier_regret": earlier}
        arrays["loss_range"] = self._inputs.loss_range
        for name, value in ({"state": state.learner, "key": self._key} | pending).items():
            arrays |= encode(value, name)
        return header, {name: np.array(array) for name, array in arrays.items()}

    @classmethod
    def _restore(
        cls,
        learner: Learner,
        header: Header,
        arrays: Arrays,
        same_code: bool = True,
        name: object = "the state",
    ) -> Self:
        """Undo `_snapshot`. Errors blame the file called `name`."""
        live, learner = cls.__new__(cls), as_learner("learner", learner)
        with blaming(name, "cannot be resumed"), jax.enable_x64(header["dtype"] == "float64"):
            check_learner_is(name, header, learner)
            sizes, loss_range = dict(header["space"]), as_range("loss_range", arrays["loss_range"])
            inputs = Inputs(_SPACES[sizes.pop("type")](**sizes), loss_range, header["offset"])
            words = jax.numpy.asarray(arrays["key"])
            key = jax.random.wrap_key_data(words, impl=header["key_type"])
            kind = FirstStepper if header["from_version_1"] else Stepper
            live._start(kind, learner, inputs, key, {option: header[option] for option in _OPTIONS})
            live._code.check(name, header, same_code=same_code)
            blank, totals = live._state, (arrays["task_regret"], arrays["earlier_regret"])
            state = blank.tree._replace(
                learner=decode((live._code.state or blank.like).learner, arrays),
                regret=Running(*map(_as_sum, totals, blank.tree.regret)),
                **{n: getattr(blank.tree, n).dtype.type(header[n]) for n in _COUNTS},
            )
            if header.get("probe") and not same_code:
                check_plays(name, live._stepper, (blank.read(), state), header, arrays)
            live._state, known = Buffers.of(state), header["names"].items()
            live._names = Names(tuple((n, tuple(map(tuple, axes))) for n, axes in known))
            if header["pending"] is not None:
                pending = zeros_of(header["pending"]).items()
                live._move = live._next_move({n: decode(like, arrays, n) for n, like in pending})
        return live


def _revealed_in(move: Move) -> dict[str, PyTree]:
    return {name: value for name in REVEALED if (value := getattr(move.round, name)) is not None}


def _as_sum(total: np.ndarray, like: Sum) -> Sum:
    """Split a float64 total into two parts of the working precision."""
    blank = jax.tree.leaves(like)[0]
    high = np.broadcast_to(total, blank.shape).astype(blank.dtype)
    return Sum(high, np.asarray(total - high, blank.dtype))  # type: ignore[arg-type]
