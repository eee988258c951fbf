"""An estimator's state, and the game of `envs.Examples` compiled for one row at a time.

A small model's row takes microseconds, which XLA's dispatch of a hundred arrays would dwarf. So its
state is packed into one vector for each dtype, and its steps are native kernels. A large model's
row is bound by memory, so its arrays stay apart and XLA updates them in place.
"""

import functools
import math
import numbers
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in
from jaxll._core.records import Problem
from jaxll._core.states import is_key, key_words, restore_leaf, stored_shape
from jaxll._core.sums import select
from jaxll._engine.live_steps import compile_for_buffers
from jaxll._game.stepper import Stepper, StepperState
from jaxll.envs._examples.features import Features, Layout
from jaxll.envs._examples.hypotheses import Heads, Hypotheses, Shared
from jaxll.learners import AdaHedge, DecreasingHedge, Guarded, Pooled, every_round

Packed = list[Array | np.ndarray]
_SMALL = 2**19  # entries of the state, with one open task
_OVERWRITTEN = {"learn": (0, 1), "end_task": (0,)}  # the arguments that XLA may update in place
_LARGEST_TARGET = 1e100  # its square must be finite


class OpenEnded(Stepper):
    """A stepper for tasks of any length: a meta level measures each by its own."""

    @property
    def _problem(self) -> Problem:
        return super()._problem.replace(num_rounds=None)


class Lasting(NamedTuple):
    """All that outlasts a task. One learner meets the rows of every task as they come."""

    heads: Shared
    learner: StepperState


class Packing:
    """Converts between pytrees that have the shapes of `like` and a few vectors."""

    def __init__(self, like: PyTree, *, is_flat: bool) -> None:
        self.like, self._is_flat = like, is_flat
        self._leaves, self._structure = jax.tree.flatten(like)
        self._dtypes = [np.dtype(np.uint32) if is_key(x) else x.dtype for x in self._leaves]

    def pack(self, tree: PyTree, xp: ModuleType = jnp) -> Packed:
        leaves, structure = jax.tree.flatten(tree)
        shapes = [leaf.shape for leaf in self._leaves]
        if [structure, *map(jnp.shape, leaves)] != [self._structure, *shapes]:
            raise ValueError("a head's prior and state must keep their structure and shapes")
        arrays = [xp.asarray(key_words(x), d) for x, d in zip(leaves, self._dtypes, strict=True)]
        if not self._is_flat:
            return list(arrays)
        groups = ([x.ravel() for x in arrays if x.dtype == d] for d in dict.fromkeys(self._dtypes))
        return list(map(xp.concatenate, groups))

    def unpack(self, packed: Packed) -> PyTree:
        if self._is_flat:
            vectors = dict(zip(dict.fromkeys(self._dtypes), packed, strict=True))
            starts, packed = dict.fromkeys(vectors, 0), []
            for shape, dtype in zip(map(stored_shape, self._leaves), self._dtypes, strict=True):
                start, starts[dtype] = starts[dtype], starts[dtype] + math.prod(shape)
                packed.append(vectors[dtype][start : starts[dtype]].reshape(shape))
        return jax.tree.unflatten(self._structure, map(restore_leaf, packed, self._leaves))


class Programs:
    """The steps of the game on packed states, with the hyperparameters as constants.

    `call` runs any of the public methods below it, compiled.
    """

    def __init__(self, hypotheses: Hypotheses, stepper: Stepper) -> None:
        self.hypotheses, self.stepper, self.x64 = hypotheses, stepper, bool(jax.enable_x64.value)
        # New functions, or JAX would return a trace from before a user's edit.
        first = jax.eval_shape(lambda: Lasting(hypotheses.init(), stepper.init(0)))
        started = jax.eval_shape(lambda heads: hypotheses.start_task(heads), first.heads)
        self._is_small = sum(leaf.size for leaf in jax.tree.leaves((first, started))) <= _SMALL
        self.lasting, self.task = (Packing(x, is_flat=self._is_small) for x in (first, started))
        self._compiled: dict[str, Callable[..., PyTree]] = {}

    def __reduce__(self) -> tuple[Callable[..., "Programs"], tuple[object, ...]]:
        return _programs_for, (self.hypotheses, self.stepper, self.x64)

    def call(self, step: str, *arguments: PyTree) -> PyTree:
        if self._is_small and step in self._compiled:  # a kernel needs no flag, which takes time
            return self._compiled[step](*arguments)
        with jax.enable_x64(self.x64):
            if step not in self._compiled:
                self._compiled[step] = self._compile(step, arguments)
            return self._compiled[step](*arguments)

    def _compile(self, step: str, arguments: tuple[PyTree, ...]) -> Callable[..., PyTree]:
        if not self._is_small:
            return jax.jit(getattr(self, step), donate_argnums=_OVERWRITTEN.get(step, ()))
        jaxpr, shapes = jax.make_jaxpr(getattr(self, step), return_shape=True)(*arguments)
        bind, (results, structure) = compile_for_buffers(jaxpr), jax.tree.flatten(shapes)

        def run(*given: PyTree) -> PyTree:
            outputs = [np.empty(like.shape, like.dtype) for like in results]
            bind(jax.tree.leaves(given), outputs)()
            return jax.tree.unflatten(structure, outputs)

        return run

    def init(self) -> Packed:
        return self.lasting.pack(Lasting(self.hypotheses.init(), self.stepper.init(0)))

    def start_task(self, lasting: Packed) -> Packed:
        return self.task.pack(self.hypotheses.start_task(self.lasting.unpack(lasting).heads))

    def weights(self, lasting: Packed) -> Float[Array, "G H"]:
        play = self.stepper.play(self.lasting.unpack(lasting).learner)[1]
        return self.stepper.space.probabilities(play)

    def predict(self, lasting: Packed, task: Packed, x: Array) -> Float[Array, " outputs"]:
        heads = self.lasting.unpack(lasting).heads
        forecasts = self.hypotheses.predict(heads, self.task.unpack(task), x)
        return (self.weights(lasting)[..., None] * forecasts).sum((0, 1))

    def learn(self, lasting: Packed, task: Packed, x: Array, y: Array) -> tuple[Packed, Packed]:
        heads, learner = self.lasting.unpack(lasting)
        heads, later, _, losses = self.hypotheses.learn(heads, self.task.unpack(task), x, y)
        learner = self.stepper.update(learner, losses)
        return self.lasting.pack(Lasting(heads, learner)), self.task.pack(later)

    def end_task(self, lasting: Packed, task: Packed) -> Packed:
        heads, learner = self.lasting.unpack(lasting)
        # Interleaved tasks can end one straight after another, with no round between them.
        learner = select(learner.rounds > 0, self.stepper.end_task(learner), learner)
        heads = self.hypotheses.end_task(heads, self.task.unpack(task))
        return self.lasting.pack(Lasting(heads, learner))


def _programs_for(hypotheses: Hypotheses, stepper: Stepper, x64: bool) -> Programs:
    """Share programs between models, unless they hold a user's code, which may have changed."""
    leaves, structure = jax.tree.flatten(parts := (hypotheses, stepper))
    is_shared = is_built_in(parts) and all(isinstance(leaf, Hashable) for leaf in leaves)
    with jax.enable_x64(x64):
        return _shared_programs(x64, structure, *leaves) if is_shared else Programs(*parts)


@functools.lru_cache(maxsize=16, typed=True)
def _shared_programs(x64: bool, structure: jax.tree_util.PyTreeDef, *leaves: Hashable) -> Programs:
    return Programs(*jax.tree.unflatten(structure, leaves))


class Model:
    """All that an estimator has learned. Without `classes` it is a regressor, in float64.

    A classifier keeps the precision with which it began.
    """

    def __init__(
        self, layout: Layout, classes: list[Hashable], heads: Heads, learner: Learner | None
    ) -> None:
        self.layout, self.classes = layout, {label: n for n, label in enumerate(classes)}
        hypotheses = Hypotheses(heads, layout.widths, len(classes) or 1, layout.is_standard)
        if learner is None:
            guarded = Guarded(Pooled(DecreasingHedge()), every_round())
            learner = guarded if classes else Pooled(AdaHedge())
        x64 = bool(jax.enable_x64.value) or not classes
        try:
            with jax.enable_x64(x64):
                stepper = OpenEnded(learner, hypotheses.shape, loss_range=(0, 1))  # type: ignore[call-arg, arg-type]
        except (TypeError, ValueError) as error:
            raise ValueError(
                "an estimator, which knows neither num_rounds nor num_tasks, cannot start "
                f"this {type(learner).__name__}: {error}"
            ) from error
        self.programs = _programs_for(hypotheses, stepper, x64)
        self.dtype = "float64" if x64 else "float32"
        self.lasting: Packed = self.programs.call("init")
        self.open: dict[Hashable, Packed] = {}

    def predict(self, features: Features, task: Hashable) -> Float[np.ndarray, "rows outputs"]:
        state, rows = self._state_of(task), np.ascontiguousarray(features, self.dtype)
        found = [self.programs.call("predict", self.lasting, state, x) for x in rows]
        if not np.isfinite(predictions := np.array(found, float)).all():
            raise ValueError("a head or the learner has given a number that is not finite")
        return predictions

    def learn(self, features: Features, labels: list[Hashable], task: Hashable) -> None:
        """Check every label, and only then learn the rows."""
        targets = [self._target(row, label) for row, label in enumerate(labels)]
        for x, target in zip(np.ascontiguousarray(features, self.dtype), targets, strict=True):
            y = np.arange(len(self.classes)) == target if self.classes else [target]
            given = self.lasting, self._state_of(task), x, np.array(y, self.dtype)
            self.lasting, self.open[task] = self.programs.call("learn", *given)

    def _target(self, row: int, label: Hashable) -> float:
        """Return a class's number, or a regressor's target."""
        if isinstance(label, Hashable) and label in self.classes:
            return self.classes[label]
        value = float(label) if isinstance(label, numbers.Real | np.bool_) else math.nan
        if not self.classes and abs(value) <= _LARGEST_TARGET:
            return value
        number = f"a finite number of at most {_LARGEST_TARGET:g} in size"
        wanted = "among the classes" if self.classes else number
        raise ValueError(f"row {row} of y (counting from 0) is {label!r}, which is not {wanted}")

    def end_task(self, task: Hashable) -> None:
        self.lasting = self.programs.call("end_task", self.lasting, self.open[task])
        del self.open[task]

    def _state_of(self, task: Hashable) -> Packed:
        if task in self.open:
            return self.open[task]
        return self.programs.call("start_task", self.lasting)

    def __getstate__(self) -> dict[str, object]:
        # Copies in NumPy: a step may overwrite its arrays, and JAX unpickles float64 as float32.
        tasks = {task: list(map(np.array, state)) for task, state in self.open.items()}
        return vars(self) | {"lasting": list(map(np.array, self.lasting)), "open": tasks}
