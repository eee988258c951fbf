"""A `Combiner`'s learner, which goes on from a snapshot so that a day's cost does not grow."""

import dataclasses
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.learner import Learner
from jaxll._core.sameness import Identity, difference
from jaxll._core.streams import BATCH
from jaxll._engine.live_code import LearnerCode
from jaxll._game.stepper import Stepper
from jaxll.data._batches import Batch, padded_length
from jaxll.data._forecasts import Forecasts
from jaxll.data._method import Method, Progress
from jaxll.data._timing import Schedule

# The snapshot stays this many events behind, and moves in steps of as many, so that a day can be
# forecast again after it was learned. Sums settle in batches, which a step therefore does not cut.
_LAG = 3 * BATCH


class Snapshot(NamedTuple):
    """The learner after its first events. It only saves time: the rows alone give the same."""

    events: int = 0
    progress: Progress = Progress()
    made_by: Header | None = None  # the learner and the problem, which must both be the same


@dataclasses.dataclass(frozen=True)
class Runner:
    learner: Learner  # as the user gave it
    method: Method
    snapshot: Snapshot = dataclasses.field(default_factory=Snapshot)

    def advanced(self, table: Forecasts, schedule: Schedule) -> Self:
        """Play the events after the snapshot, which raises on a bad row, and move it forward."""
        method, start = self._start(table)
        # The events after the last target may yet change.
        settled = int(np.flatnonzero(schedule.learns).max(initial=0)) // _LAG * _LAG - _LAG
        if settled > start.events:
            events = _events(table, schedule, start.events, settled, padded=False)
            weights, progress = method.go_on(events, start.progress)
            method.range_notes(events, weights)
            start = start._replace(events=settled, progress=progress)
        events = _events(table, schedule, start.events, len(schedule.rows))
        method.range_notes(events, method.go_on(events, start.progress)[0])
        return dataclasses.replace(self, snapshot=start)

    def recent_weights(
        self, table: Forecasts, schedule: Schedule, widths: np.ndarray
    ) -> np.ndarray:
        """Return the weights of the table's last rows, each among its first `widths` experts."""
        weights = np.zeros((len(widths), len(table.names)))
        for width in np.unique(widths):
            known, asked = _first(table, width), schedule.asked_at[-len(widths) :][widths == width]
            method, start = self._start(known)
            start = start if start.events <= asked.min() else Snapshot()
            events = _events(known, schedule, start.events, asked.max() + 1)
            played, _ = method.go_on(events, start.progress)
            weights[widths == width, :width] = played[0, asked - start.events]
        return weights

    def all_weights(
        self, table: Forecasts, schedule: Schedule, widths: np.ndarray
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return every row's weights, each among its first `widths` experts, and the notes."""
        weights = np.zeros(table.forecasts.shape)
        for width in np.unique(widths):
            known, asked = _first(table, width), schedule.asked_at[widths == width]
            stop = len(schedule.rows) if width == widths[-1] else asked.max() + 1
            method, events = self._fitted(known), _events(known, schedule, 0, stop)
            played = method.play(events)
            weights[widths == width, :width] = played[0, asked]
        return weights, method.range_notes(events, played)[0]

    def code(self, table: Forecasts) -> LearnerCode:
        """Trace a user's learner on one round of this table. Call it with x64 enabled."""
        rules, zeros = self.method.fitted(table.forecasts).rules, np.zeros(len(table.names))
        problem = rules.problem(len(zeros), None)
        round: dict[str, np.ndarray] = {"loss": zeros, "incurred": np.zeros(())}
        if rules.is_linear:
            round |= {"context": zeros, "label": np.zeros(())}
        else:
            round |= {"shown": zeros} | ({"awake": zeros > 0} if problem.sleeping else {})
        stepper = Stepper(
            self.learner, problem.space, loss_range=rules.shown_range, sleeping=problem.sleeping
        )
        code = LearnerCode(stepper)
        code.add_round(round)
        return code

    def _fitted(self, table: Forecasts) -> Method:
        if self.method.reads_horizon(len(table.names)):
            raise ValueError(
                f"this {type(self.learner).__name__} is tuned to the number of rounds, which a "
                "Combiner cannot know; give it a rate, or use a learner such as MLPoly"
            )
        return self.method.fitted(table.forecasts)

    def _start(self, table: Forecasts) -> tuple[Method, Snapshot]:
        """Fit the method, and take the snapshot if this learner made it on these experts."""
        method, before = self._fitted(table), self.snapshot.made_by
        with jax.enable_x64(True):
            identity = self.code(table).header()["identity"]
        problem = [len(table.names), method.rules.sleeping]
        is_stale = (
            before is None
            or before["problem"] != problem
            or difference(Identity(**before["identity"]), Identity(**identity))
        )
        fresh = Snapshot(made_by={"identity": identity, "problem": problem})
        return method, fresh if is_stale else self.snapshot


def _first(table: Forecasts, width: int) -> Forecasts:
    return dataclasses.replace(
        table, forecasts=table.forecasts[:, :width], names=table.names[:width]
    )


def _events(
    table: Forecasts, schedule: Schedule, start: int, stop: int, *, padded: bool = True
) -> Batch:
    length = padded_length(stop - start) if padded else stop - start
    events = Batch.of(table, [None], [schedule.rows[start:stop]], (1, length))
    events.target[0, np.flatnonzero(~schedule.learns[start:stop])] = np.nan
    return events
