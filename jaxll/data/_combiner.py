"""Forecasts combined day by day, with a state that can be saved."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Format, Header, blaming
from jaxll._core.checks import as_count
from jaxll._core.final_state import FinalState
from jaxll._core.learner import Learner
from jaxll._core.sameness import UNKNOWN, Identity, difference, identify
from jaxll._core.streams import BATCH, as_key
from jaxll._engine.live_code import LearnerCode, check_learner_is
from jaxll._game.stepper import Stepper
from jaxll.data._combination import Combination, score
from jaxll.data._forecasts import Forecasts, wide_sheet
from jaxll.data._history import History, NewRows
from jaxll.data._method import Method, Progress, problem_under
from jaxll.data._scoring import Notes, Rules
from jaxll.data._stamps import Stamps
from jaxll.data._tables.sheet import Options, listed
from jaxll.data._timing import Schedule, count_below

# A day's work starts from a snapshot of the learner, which only saves time: the rows alone give the
# same. It stays this many events behind, and moves in steps of as many, so that a day can be
# forecast again after it was learned. Sums settle in batches, which a step therefore does not cut.
_LAG = 3 * BATCH

# In the file: the prefix of the snapshot's arrays, the history's arrays, and the stamps' settings.
_STATE = "state/"
_ROWS = ("forecasts", "target", "widths", "order")
_CLOCKS = ("clocks", "has_zone", "is_timed")


def _to_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 had only the rows, and did not say when a target or an expert came."""
    target, identity = arrays["target"], Identity({"learner": header["learner"]}, {}, UNKNOWN)
    header = header | {"identity": identity._asdict(), "traced_rounds": [], "snapshot": None}
    header |= {"has_zone": None, "is_timed": True}
    try:
        if len(target):
            Stamps(header["clocks"], arrays["stamps"]).parse()
    except ValueError:
        header["is_timed"] = False
    return header, arrays | {
        "offsets": np.zeros(len(target), np.int64),
        "widths": np.full(len(target), len(header["names"])),
        "order": np.flatnonzero(~np.isnan(target)),
    }


FORMAT = Format("combiner", (_to_version_2,))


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
        rules = Rules.checked(loss, quantile, gradient, loss_range, rescale, clip)
        self._learner, self._method = learner, Method.checked(learner, rules, key)
        self._history, self._snapshot = History(), Progress()
        self._settings: Header = {
            "target": str(target),
            "loss": loss,
            "quantile": rules.loss.quantile,
            "gradient": bool(gradient),
            "loss_range": None if loss_range is None else [*rules.loss_range],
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
        history, new = self._history, self._read(frame, needs_target=False)
        table, limits, widths = history.asking(new)
        if timing := self._method.own_timing:  # a `Delayed` follows the clock too
            blank = new.wide._replace(target=np.full(len(new.at), np.nan))
            whole = history.extended(new._replace(wide=blank)).table(with_times=True)
            limits = np.minimum(limits, timing.limits(len(whole.target), whole._times)[new.at])
        count = len(history.target)
        known = count_below(history.order, np.append(np.arange(count), limits))
        weights, _ = self._weights(table, Schedule.of(history.order, known), widths, self._snapshot)
        return (weights * np.nan_to_num(table.forecasts[count:])).sum(axis=1)

    def update(self, frame: object) -> None:
        """Learn from the rows that have a target, and skip those that it has learned from.

        A row without a target is kept, and counts once it comes again with one. A changed target,
        or a new row from before the last, is an error.

        Args:
            frame: a DataFrame or a file, with its rows in the order of time.
        """
        history = self._extended(self._read(frame))
        table, order = history.table(), history.order
        schedule = Schedule.of(order, count_below(order, np.arange(len(table.target))))
        method, start = self._start(table, self._snapshot)
        # The events after the last target may yet change.
        settled = int(np.flatnonzero(schedule.learns).max(initial=0)) // _LAG * _LAG - _LAG
        if settled > start.events:
            start = method.advanced(schedule.events(table, start.events, settled), start)
        method.play(schedule.events(table, start.events), start)  # which raises on a bad row
        self._history, self._snapshot = history, start

    def backtest(self, *, delay: int = 0, block: int = 1) -> Combination:
        """`combine` on every row so far, for its weights, its `summary` and plots."""
        if not self.names:
            raise ValueError("this Combiner has seen no rows yet; call update first")
        table, order = self._history.table(with_times=True), self._history.order
        method, timing = self._method.fitted(table), self._method.timing(delay, block)
        known = timing.known(order, len(table.target), table._times)
        schedule = Schedule.of(order, known, method.asks_each_row)
        weights, notes = self._weights(table, schedule, self._history.widths, Progress())
        return score(table, weights, method.rules, timing, notes)[None]

    def save(self, path: PathLike) -> None:
        """Write the state to exactly `path`, atomically, as npz."""
        history, stamps, snapshot = self._history, self._history.stamps, self._snapshot._asdict()
        header = self._identity(history.table()) | {key: getattr(stamps, key) for key in _CLOCKS}
        header |= {"settings": self._settings, "names": history.names, "snapshot": None}
        arrays = {name: getattr(history, name) for name in _ROWS}
        if (state := snapshot.pop("state")) is not None:
            header["snapshot"] = snapshot
            arrays |= {_STATE + name: array for name, array in state.to_arrays().items()}
        FORMAT.write(path, header, arrays | {"stamps": stamps.texts, "offsets": stamps.offsets})

    @classmethod
    def load(cls, path: PathLike, learner: Learner, *, same_code: bool = False) -> Self:
        """Go on from `save`. A file holds no code, so give the same learner; another is refused.

        Args:
            path: from `save`.
            learner: with the same class, arguments and code.
            same_code: vouch that your own learner computes the same, though its code differs.
        """
        header, arrays = FORMAT.read(path)
        with blaming(path, "cannot be resumed"), jax.enable_x64(True):
            check_learner_is(path, header, learner)
            settings = header["settings"]
            combiner = cls(learner, **settings | {"key": _key_from_json(settings["key"])})
            clocks = {key: header[key] for key in _CLOCKS}
            stamps = Stamps(texts=arrays["stamps"], offsets=arrays["offsets"], **clocks)
            combiner._history = History((*header["names"],), stamps, *(arrays[n] for n in _ROWS))
            if snapshot := header["snapshot"]:
                state = {n.removeprefix(_STATE): arrays[n] for n in arrays if n.startswith(_STATE)}
                combiner._snapshot = Progress(**snapshot, state=FinalState.from_arrays(state))
            if combiner.names:  # or else nothing has come of the code yet
                combiner._code(combiner._history.table()).check(path, header, same_code=same_code)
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
                raise ValueError(f"{path} was saved with {name}={before!r}, and not with {now!r}")
        self._history, self._snapshot = saved._history, saved._snapshot

    def _add(self, source: object, **reading: Any) -> NewRows:
        """Add a file's rows without playing them, which leaves their checks to `backtest`."""
        self._history = self._extended(new := self._read(source, **reading))
        return new

    def _read(self, source: object, *, needs_target: bool = True, **reading: Any) -> NewRows:
        options = Options(**{"blanks": "asleep", "target": self._settings["target"]} | reading)
        sheet = wide_sheet(source, options)
        if not needs_target and sheet.has_header and not sheet.matching(self._settings["target"]):
            options = options._replace(target=None)
        roles = {role: self._settings[role] for role in ("experts", "index")}
        return self._history.read(sheet, options._replace(**roles))

    def _extended(self, new: NewRows) -> History:
        history = self._history.extended(new)
        if self._settings["experts"] is None and self.names:
            history.refuse_codes(new)
        return history

    def _weights(
        self, table: Forecasts, schedule: Schedule, widths: np.ndarray, snapshot: Progress
    ) -> tuple[np.ndarray, Notes]:
        """Return the last rows' weights, each among its first `widths` experts, and the notes."""
        weights = np.zeros((len(widths), len(table.names)))
        for width in np.unique(widths):
            forecasts, names = table.forecasts[:, :width], table.names[:width]
            joined = dataclasses.replace(table, forecasts=forecasts, names=names)
            asked = schedule.asked_at[-len(widths) :][widths == width]
            is_in_time = snapshot.events <= asked.min()
            method, start = self._start(joined, snapshot if is_in_time else Progress())
            # Later rows may have none of the first experts. A backtest checks every target.
            is_to_the_end = len(widths) == len(table.target) and width == widths[-1]
            stop = None if is_to_the_end else asked.max() + 1
            played, notes = method.play(schedule.events(joined, start.events, stop), start)
            weights[widths == width, :width] = played[asked - start.events]
        return weights, notes

    def _start(self, table: Forecasts, snapshot: Progress) -> tuple[Method, Progress]:
        """Fit the method, and take the snapshot only if this learner made it on these experts."""
        if self._method.reads_horizon(len(table.names)):
            raise ValueError(
                f"this {type(self._learner).__name__} is tuned to the number of rounds, which a "
                "Combiner cannot know; give it a rate, or use a learner such as MLPoly"
            )
        method, identity = self._method.fitted(table), self._identity(table)["identity"]
        problem, before = [len(table.names), method.rules.sleeping], snapshot.made_by or {}
        is_stale = not before or difference(Identity(**before["identity"]), Identity(**identity))
        if is_stale or before["problem"] != problem:
            snapshot = Progress(made_by={"identity": identity, "problem": problem})
        return method, snapshot

    def _identity(self, table: Forecasts) -> Header:
        if not table.names:
            return {"identity": identify({"learner": self._learner}, tuple)._asdict()}
        with jax.enable_x64(True):
            return self._code(table).header()

    def _code(self, table: Forecasts) -> LearnerCode:
        """Trace a user's learner on one round of this table. Call it with x64 enabled."""
        rules, zeros = self._method.fitted(table).rules, np.zeros(len(table.names))
        problem = problem_under(rules, len(zeros))
        space, sleeping = problem.space, problem.sleeping
        round = {"context": zeros, "label": np.zeros(())} if rules.is_linear else {"shown": zeros}
        awake = {"awake": zeros > 0} if sleeping else {}
        stepper = Stepper(self._learner, space, loss_range=rules.shown_range, sleeping=sleeping)
        code = LearnerCode(stepper)
        code.add_round({**round, **awake, "loss": zeros, "incurred": np.zeros(())})
        return code


def _key_as_json(key: PRNGKeyArray | int) -> int | Header:
    if isinstance(key, int | np.integer):
        return as_count("key", key, minimum=0)
    typed = as_key(key)
    return {"words": jax.random.key_data(typed).tolist(), "impl": str(jax.random.key_impl(typed))}


def _key_from_json(key: int | Header) -> PRNGKeyArray | int:
    if isinstance(key, int):
        return key
    return jax.random.wrap_key_data(jax.numpy.array(key["words"], np.uint32), impl=key["impl"])
