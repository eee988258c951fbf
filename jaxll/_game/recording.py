"""Folding a run's metrics over its steps."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxll._core.checks import as_choice
from jaxll._core.dataflow import Flow
from jaxll._core.inspection import (
    STREAM,
    Traced,
    blank_stream,
    check_draws,
    used_draws,
)
from jaxll._core.leaves import is_built_in
from jaxll._core.metric import Metric, Step
from jaxll._core.records import Problem
from jaxll._core.streams import Stream
from jaxll._core.sums import settle
from jaxll._game.memory import Footprint, size_in_bytes
from jaxll._game.shapes import fit, widened
from jaxll.metrics._standard import NAMES, ON_REQUEST, Entry, Recordable

FINAL_STATE = "final_state"
Record: TypeAlias = str | Mapping[str, Recordable] | Iterable[str | Mapping[str, Recordable]]
Values = dict[str, Float[Array, "..."]]
States = list[PyTree]


def split_record(record: Record) -> tuple[tuple[str, ...], dict[str, Recordable]]:
    """The strings of a `record` argument, and the user's own metrics."""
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
    entries: list[Entry]

    def init(self, problem: Problem, step: Step) -> States:
        """The states that rounds with the shapes of `step` are folded into."""

        def init(metric: Recordable) -> PyTree:
            if isinstance(metric, Metric):
                return widened(metric.init(problem), lambda *a: settle(metric.update(*a)), step)
            shapes = jax.eval_shape(lambda step: _as_values(metric(step)), step)
            return jax.tree.map(jnp.zeros_like, shapes)

        return self._each(init)

    def init_for_tasks(self, states: States) -> States:
        """A plain number that only `end_task` changes is an array by now, and takes its shape."""

        def init(metric: Recordable, state: PyTree) -> PyTree:
            if not isinstance(metric, Metric):
                return state
            return widened(state, lambda s: settle(metric.end_task(s)), is_loose=True)

        return self._each(init, states)

    def init_for_adding(self, problem: Problem, alone: States, weights: Array) -> States:
        """The states that tasks with the shapes of `alone` are added to."""

        def init(metric: Any, own: PyTree) -> PyTree:
            return widened(
                metric.init(problem), lambda *a: settle(metric.add_task(*a)), own, weights
            )

        return self._each(init, alone)

    def update(self, states: States, step: Step, is_read: ArrayLike) -> States:
        """A function of a step is evaluated only in the rounds after which it may be read."""

        def update(metric: Recordable, state: PyTree) -> PyTree:
            if isinstance(metric, Metric):
                return fit(metric.update(state, step), state)
            if is_read is True:
                return _as_values(metric(step))
            return lax.cond(is_read, lambda: _as_values(metric(step)), lambda: state)

        return self._each(update, states)

    def end_task(self, states: States) -> States:
        return self._each(lambda m, s: fit(m.end_task(s), s) if _folds(m) else s, states)

    def add_task(self, states: States, alone: States, weights: Array) -> States:
        return self._each(lambda m, s, own: fit(m.add_task(s, own, weights), s), states, alone)

    def values(self, states: States) -> Values:
        named: Values = {}
        read = self._each(lambda m, s: _as_values(m.value(s)) if _folds(m) else s, states)
        for (name, _, parts), values in zip(self.entries, read, strict=True):
            for part, value in values.items():
                if parts is None:
                    full = f"{name}.{part}" if part else name
                    if full in named:
                        raise ValueError(f"two metrics in record give the name {full!r}")
                    named[full] = value
                elif part in parts:
                    named[parts[part]] = value
        return named

    def footprint(self, states: States, saves: Values) -> Footprint:
        def saved(entry: Entry) -> list[Array]:
            if entry.parts is not None:
                return [saves[name] for name in entry.parts.values() if name in saves]
            return [saves[name] for name in saves if f"{name}.".startswith(f"{entry.name}.")]

        pairs = zip(self.entries, states, strict=True)
        sizes = ((e.name, size_in_bytes(state), size_in_bytes(saved(e))) for e, state in pairs)
        return Footprint(tuple((f"the metric {name!r}", *size) for name, *size in sizes))  # type: ignore[misc]

    def _each(self, function: Callable[..., PyTree], *columns: States) -> States:
        results = []
        for entry, *states in zip(self.entries, *columns, strict=True):
            with blaming(entry.name):
                results.append(function(entry.metric, *states))
        return results


def vet_metric(metric: Recordable, problem: Problem, step: Step) -> None:
    """Refuse a user's metric that is not pure, or repeats a draw."""

    def one_round(stream: Stream, step: Step) -> PyTree:
        step = dataclasses.replace(step, round=step.round.replace(_stream=stream))
        if isinstance(metric, Metric):
            return metric.update(metric.init(problem), step)
        return _as_values(metric(step))

    if not is_built_in(metric):
        traced = Traced.of(one_round, "it", metric, stream=blank_stream(), step=step)
        results = traced.follow(flow := Flow(), stream=(STREAM,))
        check_draws("it", flow, used_draws(flow, results))


def _folds(metric: Recordable) -> bool:
    return isinstance(metric, Metric)


def _as_values(value: object) -> Values:
    parts = dict(value) if isinstance(value, Mapping) else {"": value}
    for part, array in parts.items():
        is_array = eqx.is_array_like(array) and not jnp.iscomplexobj(array)
        if not (is_array and isinstance(part, str)):
            raise ValueError(
                "it must give a real array, or a dict of them under names, but gives "
                f"{type(array).__name__}" + (part != "") * f" under {part!r}"
            )
    if not parts:
        raise ValueError("it gives an empty dict")
    return {part: jnp.asarray(array, float) for part, array in parts.items()}
