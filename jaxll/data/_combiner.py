"""Forecasts combined day by day, with a state that can be saved."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Header
from jaxll._core.checks import as_count
from jaxll._core.learner import Learner
from jaxll._core.sameness import Identity, difference, identify
from jaxll._core.streams import BATCH, as_key
from jaxll._engine.live_code import LearnerCode, check_learner_is
from jaxll._engine.live_state import resuming
from jaxll._game.stepper import Stepper
from jaxll.data._backtest import score
from jaxll.data._batches import Batch, padded_length
from jaxll.data._combination import Combination
from jaxll.data._combiner_file import FORMAT, Snapshot, pack, unpack
from jaxll.data._forecasts import Forecasts, wide_sheet
from jaxll.data._history import History
from jaxll.data._method import Method
from jaxll.data._scoring import Loss
from jaxll.data._tables.sheet import Sheet, listed
from jaxll.data._tables.wide import Wide
from jaxll.data._timing import Schedule, Timing, count_below

# The snapshot stays this many events behind, and moves in steps of as many, so that a day can be
# forecast again after it was learned. Sums settle in batches, which a step therefore does not cut.
_LAG = 3 * BATCH


class Combiner:
    """`combine` in operation: it learns from rows as their targets come, and forecasts the next.

    It knows experts by their columns' names and rows by their dates, or else by a DataFrame's
    index. An expert whose cell is blank, or whose column is absent, sits the row out. Its forecasts
    are those of `combine` on the table so far, but a late expert or target changes no past one.
    A call that raises leaves it as it was.

    The arguments are those of `combine` and `read_forecasts`.

    >>> import jaxll, pandas as pd
    >>> combiner = jaxll.data.Combiner(jaxll.learners.MLPoly(), target="y")
    >>> combiner.update(pd.DataFrame({"date": ["2025-01-06"], "y": 5.0, "a": 5.5, "b": 7.0}))
    >>> combiner.predict(pd.DataFrame({"date": ["2025-01-07"], "b": 8.0, "a": 6.5})).tolist()
    [6.5]
    """

    def __init__(
        self,
        learner: Learner,
        *,
        target: str,
        loss: str = "square",
        quantile: float | None = None,
        gradient: bool = False,
        loss_range: tuple[float, float] | None = None,
        rescale: bool = False,
        clip: bool = False,
        experts: Sequence[str] | None = None,
        index: str | Sequence[str] | None = None,
        key: PRNGKeyArray | int = 0,
    ) -> None:
        named = Loss.named(loss, quantile)
        self._method = Method.checked(learner, named, gradient, loss_range, rescale, clip, key)
        self._learner, self._history, self._snapshot = learner, History(), Snapshot()
        self._settings: Header = {
            "target": str(target),
            "loss": loss,
            "quantile": named.quantile,
            "gradient": bool(gradient),
            "loss_range": loss_range and [*self._method.rules.loss_range],
            "rescale": bool(rescale),
            "clip": bool(clip),
            "experts": None if experts is None else listed(experts),
            "index": None if index is None else listed(index),
            "key": _key_as_json(key),
        }

    @property
    def names(self) -> tuple[str, ...]:
        """The experts, in the order in which they first came."""
        return self._history.names

    @property
    def rounds(self) -> int:
        """How many rows it has learned from."""
        return len(self._history.order)

    def predict(self, frame: object) -> Float[np.ndarray, " rows"]:
        """The combined forecast of each row, all issued at once. Nothing is learned.

        Rows that it has already learned from are forecast as they were before the first of them,
        so a job that runs twice gives the same forecasts. No row uses a target after its `cutoff`.

        Args:
            frame: a DataFrame or a file, with or without the target.
        """
        name, history = self._settings["target"], self._history
        sheet = wide_sheet(frame, target=name)
        target = sheet.find(name) if sheet.matching(name) or not sheet.has_header else None
        new, count = self._read(sheet, target), len(history.target)
        (names, old, given), at = history.aligned(new), history.positions(new)
        is_past, widths = history.are_past(at, given), np.full(len(given), len(names))
        given[is_past], widths[is_past] = old[at[is_past]], history.widths[at[is_past]]
        limits = np.where(is_past, at[is_past].min(initial=count), count)
        limits = np.minimum(limits, history.before_cutoffs(new))
        if timing := self._method.own_timing:
            whole = history.extended(dataclasses.replace(new, target=new.target * np.nan))
            own = timing.limits(len(whole.target), whole.table(with_times=True)._times)
            limits = np.minimum(limits, own[whole.positions(new)])

        def place(row: int, column: int) -> str:
            if row < count:
                return history.place(row, column)
            line = f"{sheet.source}, {sheet.unit} {sheet.cells.index[row - count]}"
            return f"{line}, column {names[column]!r}"

        # The rows to be forecast follow the stored ones, as rows that never get a target.
        table = Forecasts(
            forecasts=np.concatenate([old, given]),
            target=np.append(history.target, np.full(len(given), np.nan)),
            names=names,
            _place=place,
        )
        known = count_below(history.order, np.append(np.arange(count), limits))
        asked = np.arange(count, count + len(given))
        weights, _ = self._weights(table, Schedule.of(history.order, known), asked, widths)
        return (weights * np.nan_to_num(given)).sum(axis=1)

    def update(self, frame: object) -> None:
        """Learn from the rows that have a target, and skip those that it has learned from.

        A row without a target is kept, and counts once it comes again with one. A changed target,
        or a new row from before the last, is an error.

        Args:
            frame: a DataFrame or a file, with its rows in the order of time.
        """
        history = self._extended(wide_sheet(frame, target=self._settings["target"]))[1]
        table, count = history.table(), len(history.target)
        schedule = Timing().schedule(history.order, count, None)
        method, start, made_by = self._start(table)
        # Only rows that the learner can play are kept. Those after the last target may change.
        settled = int(np.flatnonzero(schedule.learns).max(initial=0)) // _LAG * _LAG - _LAG
        if settled > start.events:
            events = _events(table, schedule, start.events, settled, padded=False)
            weights, progress = method.go_on(events, start.progress)
            method.range_notes(events, weights)
            start = Snapshot(settled, progress, made_by)
        events = _events(table, schedule, start.events, len(schedule.rows))
        method.range_notes(events, method.go_on(events, start.progress)[0])
        self._history, self._snapshot = history, start

    def backtest(self, *, delay: int = 0, block: int = 1) -> Combination:
        """`combine` on every row so far, for its weights, its `summary` and plots."""
        history, timing = self._history, self._method.timing(delay, block)
        if not (count := len(history.target)):
            raise ValueError("this Combiner has seen no rows yet; call update first")
        table = history.table(with_times=True)
        schedule = timing.schedule(history.order, count, table._times)
        weights, notes = self._weights(
            table, schedule, np.arange(count), history.widths, whole=True
        )
        rows = Batch.of(table, [None], [slice(None)], (1, count))
        return score(self._method.fitted(table.forecasts), rows, weights[None], timing, [notes])[
            None
        ]

    def save(self, path: PathLike) -> None:
        """Write the state to exactly `path`, atomically, as npz."""
        header, arrays = pack(self._history, self._snapshot)
        if self.names:
            with jax.enable_x64(True):
                header |= self._code(self._history.table()).header()
        else:
            header["identity"] = identify({"learner": self._learner}, tuple)._asdict()
        FORMAT.write(path, header | {"settings": self._settings}, arrays)

    @classmethod
    def load(cls, path: PathLike, learner: Learner, *, same_code: bool = False) -> Self:
        """Go on from `save`. A file holds no code, so give the same learner; another is refused.

        Args:
            path: from `save`.
            learner: with the same class, arguments and code.
            same_code: vouch that your own learner computes the same, though its code differs.
        """
        header, arrays = FORMAT.read(path)
        with resuming(path):
            check_learner_is(path, header, learner)
            settings = header["settings"]
            combiner = cls(learner, **settings | {"key": _key_from_json(settings["key"])})
            combiner._history, combiner._snapshot = unpack(header, arrays)
            if combiner.names:  # or else nothing has come of the code yet
                with jax.enable_x64(True):
                    code = combiner._code(combiner._history.table())
                    code.check(path, header, same_code=same_code)
        return combiner

    def __repr__(self) -> str:
        name = type(self._learner).__name__
        return f"Combiner({name}, experts={len(self.names)}, rounds={self.rounds})"

    def _resume(self, path: PathLike, *, same_code: bool) -> None:
        """Take over a saved state, which must have been learning in the same way."""
        saved = self.load(path, self._learner, same_code=same_code)
        for name in sorted(self._settings.keys() - {"experts", "index"}):
            before, now = saved._settings[name], self._settings[name]
            if before != now:
                raise ValueError(
                    f"{path} was saved with {name}={before!r}, and cannot go on with {now!r}"
                )
        self._history, self._snapshot = saved._history, saved._snapshot

    def _read(self, sheet: Sheet, target: int | None, *, asleep: bool = True) -> Wide:
        experts, index = self._settings["experts"], self._settings["index"]
        return self._history.read(sheet, target, experts=experts, index=index, asleep=asleep)

    def _extended(self, sheet: Sheet, *, asleep: bool = True) -> tuple[Wide, History]:
        new = self._read(sheet, sheet.find(self._settings["target"]), asleep=asleep)
        history = self._history.extended(new)
        if self._settings["experts"] is None and self._history.names:
            history.refuse_codes(new)
        return new, history

    def _fitted(self, table: Forecasts) -> Method:
        if self._method.reads_horizon(len(table.names)):
            raise ValueError(
                f"this {type(self._learner).__name__} is tuned to the number of rounds, which a "
                "Combiner cannot know; give it a rate, or use a learner such as MLPoly"
            )
        return self._method.fitted(table.forecasts)

    def _start(self, table: Forecasts) -> tuple[Method, Snapshot, Header]:
        """Fit the method, and take the snapshot if this learner made it on these experts."""
        method, before = self._fitted(table), self._snapshot.made_by
        with jax.enable_x64(True):
            identity = self._code(table).header()["identity"]
        now = {"identity": identity, "problem": [len(table.names), method.rules.sleeping]}
        is_usable = (
            before is not None
            and before["problem"] == now["problem"]
            and not difference(Identity(**before["identity"]), Identity(**now["identity"]))
        )
        return method, self._snapshot if is_usable else Snapshot(), now

    def _weights(
        self,
        table: Forecasts,
        schedule: Schedule,
        rows: np.ndarray,
        widths: np.ndarray,
        *,
        whole: bool = False,
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the weights of `rows`, each among the experts that had joined by then.

        With `whole`, every event is played, and not only those after the snapshot.
        """
        weights = np.zeros((len(rows), len(table.names)))
        notes: tuple[str, ...] = ()
        for width in np.unique(widths):
            known = dataclasses.replace(
                table, forecasts=table.forecasts[:, :width], names=table.names[:width]
            )
            asked = schedule.asked_at[rows[widths == width]]
            if whole:
                stop = len(schedule.rows) if width == widths[-1] else asked.max() + 1
                method, events = self._fitted(known), _events(known, schedule, 0, stop)
                played = method.play(events)
                notes = method.range_notes(events, played)[0]
            else:
                method, start, _ = self._start(known)
                start = start if start.events <= asked.min() else Snapshot()
                events = _events(known, schedule, start.events, asked.max() + 1)
                played, asked = method.go_on(events, start.progress)[0], asked - start.events
            weights[widths == width, :width] = played[0, asked]
        return weights, notes

    def _code(self, table: Forecasts) -> LearnerCode:
        """Trace a user's learner on one round of this table."""
        rules, zeros = self._method.fitted(table.forecasts).rules, np.zeros(len(table.names))
        problem = rules.problem(len(zeros), None)
        round: dict[str, np.ndarray] = {"loss": zeros, "incurred": np.zeros(())}
        if rules.is_linear:
            round |= {"context": zeros, "label": np.zeros(())}
        else:
            round |= {"shown": zeros} | ({"awake": zeros > 0} if problem.sleeping else {})
        stepper = Stepper(
            self._learner, problem.space, loss_range=rules.shown_range, sleeping=problem.sleeping
        )
        code = LearnerCode(stepper)
        code.add_round(round)
        return code


def _events(
    table: Forecasts, schedule: Schedule, start: int, stop: int, *, padded: bool = True
) -> Batch:
    length = padded_length(stop - start) if padded else stop - start
    events = Batch.of(table, [None], [schedule.rows[start:stop]], (1, length))
    events.target[0, np.flatnonzero(~schedule.learns[start:stop])] = np.nan
    return events


def _key_as_json(key: PRNGKeyArray | int) -> int | Header:
    if isinstance(key, int | np.integer):
        return as_count("key", key, minimum=0)
    typed = as_key(key)
    return {"words": jax.random.key_data(typed).tolist(), "impl": str(jax.random.key_impl(typed))}


def _key_from_json(key: int | Header) -> PRNGKeyArray | int:
    if isinstance(key, int):
        return key
    return jax.random.wrap_key_data(jax.numpy.array(key["words"], np.uint32), impl=key["impl"])
