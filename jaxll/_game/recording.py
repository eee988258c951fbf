"""Folding a run's metrics over its steps."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxll._core.checks import as_choice
from jaxll._core.inspection import Traced
from jaxll._core.leaves import is_built_in
from jaxll._core.metric import Metric, Step
from jaxll._core.records import Problem, Round
from jaxll._game.shapes import fit, widened
from jaxll.metrics._standard import NAMES, ON_REQUEST, Entry, Recordable

FINAL_STATE = "final_state"
Record: TypeAlias = str | Mapping[str, Recordable] | Iterable[str | Mapping[str, Recordable]]
Values = dict[str, Float[Array, "..."]]
States = list[PyTree]


def split_record(record: Record) -> tuple[tuple[str, ...], dict[str, Recordable]]:
    """Return the strings of a `record` argument, and the user's own metrics."""
    if isinstance(record, str | Mapping) or not isinstance(record, Iterable):
        record = [record]
    strings, own = set(), {}
    for item in record:
        if isinstance(item, Metric) or callable(item):
            raise ValueError("a metric needs a name, as in record={'name': metric}")
        if not isinstance(item, Mapping):
            strings.add(as_choice("record", item, (*ON_REQUEST, FINAL_STATE)))
            continue
        for name, metric in item.items():
            if not isinstance(name, str) or not name:
                raise ValueError(f"the names in record must be text, got {name!r}")
            if name in NAMES or name == FINAL_STATE or name in own:
                raise ValueError(f"record gives a metric the name {name!r}, which is in use")
            if isinstance(metric, type) or not (isinstance(metric, Metric) or callable(metric)):
                raise ValueError(
                    f"the metric {name!r} must be an instance of jaxll.Metric or a function of a "
                    f"Step, got {metric!r}"
                )
            own[name] = metric
    return tuple(sorted(strings)), own


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, IndexError, KeyError) as error:
        raise ValueError(f"the metric {name!r} cannot be recorded: {error}") from error


@dataclasses.dataclass(frozen=True)
class Recorder:
    """A run's metrics, as one. The state of a function of a step is its latest values."""

    entries: list[Entry]

    def init(self, problem: Problem, step: Step, *, ends_tasks: bool) -> States:
        """Return the states that rounds with the shapes of `step` are folded into."""

        def init(metric: Recordable) -> PyTree:
            if not isinstance(metric, Metric):
                shapes = jax.eval_shape(lambda step: _as_values(metric(step)), step)
                return jax.tree.map(jnp.zeros_like, shapes)
            state = widened(metric.init(problem), metric.update, step)
            # A plain number that only `end_task` changes is an array by now, and takes its shape.
            return widened(state, metric.end_task, is_loose=True) if ends_tasks else state

        return self._each(init)

    def init_for_adding(self, problem: Problem, alone: States, weights: Array) -> States:
        """Return the states that tasks with the shapes of `alone` are added to."""
        return self._each(lambda m, own: widened(m.init(problem), m.add_task, own, weights), alone)

    def update(self, states: States, step: Step, is_read: ArrayLike) -> States:
        """Fold a step in. A function is evaluated only in rounds after which it may be read."""

        def update(metric: Recordable, state: PyTree) -> PyTree:
            if isinstance(metric, Metric):
                return fit(metric.update(state, step), state)
            if is_read is True:
                return _as_values(metric(step))
            return jax.lax.cond(is_read, lambda: _as_values(metric(step)), lambda: state)

        return self._each(update, states)

    def end_task(self, states: States) -> States:
        return self._each(lambda m, s: fit(m.end_task(s), s) if _is_fold(m) else s, states)

    def add_task(self, states: States, alone: States, weights: Array) -> States:
        return self._each(lambda m, s, own: fit(m.add_task(s, own, weights), s), states, alone)

    def values(self, states: States) -> list[Values]:
        """Return each metric's values, under the names that a result gives them."""
        read = self._each(lambda m, s: _as_values(m.value(s)) if _is_fold(m) else s, states)
        for place, (name, _, parts) in enumerate(self.entries):
            parts = parts or {part: f"{name}.{part}" if part else name for part in read[place]}
            read[place] = {parts[part]: one for part, one in read[place].items() if part in parts}
        for name, count in Counter(name for own in read for name in own).items():
            if count > 1:
                raise ValueError(f"two metrics in record give the name {name!r}")
        return read

    def _each(self, function: Callable[..., PyTree], *columns: States) -> States:
        results = []
        for entry, *states in zip(self.entries, *columns, strict=True):
            with blaming(entry.name):
                results.append(function(entry.metric, *states))
        return results


def vet_metric(name: str, metric: Recordable, problem: Problem, step: Step) -> Entry:
    """Refuse a user's metric that is not pure, or repeats a draw."""

    def one_round(metric: Recordable, round: Round, key: object, step: Step) -> PyTree:
        step = dataclasses.replace(step, round=step.round.replace(_stream=round._stream))
        if isinstance(metric, Metric):
            return metric.update(metric.init(problem), step)
        return _as_values(metric(step))

    if not is_built_in(metric):
        with blaming(name):
            traced = Traced("it", metric, one_round, step=step)
            traced.check_draws("it", traced.draws())
    return Entry(name, metric)


def _is_fold(metric: Recordable) -> bool:
    return isinstance(metric, Metric)


def _as_values(value: object) -> Values:
    parts = dict(value) if isinstance(value, Mapping) else {"": value}
    for part, array in parts.items():
        if not (eqx.is_array_like(array) and isinstance(part, str)) or jnp.iscomplexobj(array):
            raise ValueError(
                "it must give a real array, or a dict of them under names, but gives "
                f"{type(array).__name__}" + (part != "") * f" under {part!r}"
            )
    if not parts:
        raise ValueError("it gives an empty dict")
    return {part: jnp.asarray(array, float) for part, array in parts.items()}
