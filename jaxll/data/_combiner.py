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
from jaxll._core.sameness import identify
from jaxll._core.streams import as_key
from jaxll._engine.live_code import check_learner_is
from jaxll._engine.live_state import resuming
from jaxll.data._backtest import score
from jaxll.data._batches import Batch
from jaxll.data._combination import Combination
from jaxll.data._combiner_file import FORMAT, pack, unpack
from jaxll.data._forecasts import wide_sheet
from jaxll.data._history import History
from jaxll.data._method import Method
from jaxll.data._runner import Runner
from jaxll.data._scoring import Loss
from jaxll.data._tables.sheet import Sheet, listed
from jaxll.data._tables.wide import Wide
from jaxll.data._timing import Schedule, Timing, count_below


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
        method = Method.checked(learner, named, gradient, loss_range, rescale, clip, key)
        self._runner, self._history = Runner(learner, method), History()
        self._settings: Header = {
            "target": str(target),
            "loss": loss,
            "quantile": named.quantile,
            "gradient": bool(gradient),
            "loss_range": loss_range and [*method.rules.loss_range],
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
        new = self._read(sheet, target)
        table, limits, widths = history.asking(new)
        if timing := self._runner.method.own_timing:  # a `Delayed` follows the clock too
            whole = history.extended(dataclasses.replace(new, target=new.target * np.nan))
            own = timing.limits(len(whole.target), whole.table(with_times=True)._times)
            limits = np.minimum(limits, own[whole.positions(new)])
        count = len(history.target)
        known = count_below(history.order, np.append(np.arange(count), limits))
        weights = self._runner.recent_weights(table, Schedule.of(history.order, known), widths)
        return (weights * np.nan_to_num(table.forecasts[count:])).sum(axis=1)

    def update(self, frame: object) -> None:
        """Learn from the rows that have a target, and skip those that it has learned from.

        A row without a target is kept, and counts once it comes again with one. A changed target,
        or a new row from before the last, is an error.

        Args:
            frame: a DataFrame or a file, with its rows in the order of time.
        """
        history = self._extended(wide_sheet(frame, target=self._settings["target"]))[1]
        schedule = Timing().schedule(history.order, len(history.target), None)
        self._runner, self._history = self._runner.advanced(history.table(), schedule), history

    def backtest(self, *, delay: int = 0, block: int = 1) -> Combination:
        """`combine` on every row so far, for its weights, its `summary` and plots."""
        history, method = self._history, self._runner.method
        if not (count := len(history.target)):
            raise ValueError("this Combiner has seen no rows yet; call update first")
        table, timing = history.table(with_times=True), method.timing(delay, block)
        schedule = timing.schedule(history.order, count, table._times)
        weights, notes = self._runner.all_weights(table, schedule, history.widths)
        rows = Batch.of(table, [None], [slice(None)], (1, count))
        return score(method.fitted(table.forecasts), rows, weights[None], timing, [notes])[None]

    def save(self, path: PathLike) -> None:
        """Write the state to exactly `path`, atomically, as npz."""
        header, arrays = pack(self._history, self._runner.snapshot)
        if self.names:
            with jax.enable_x64(True):
                header |= self._runner.code(self._history.table()).header()
        else:
            header["identity"] = identify({"learner": self._runner.learner}, tuple)._asdict()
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
            combiner._history, snapshot = unpack(header, arrays)
            combiner._runner = dataclasses.replace(combiner._runner, snapshot=snapshot)
            if combiner.names:  # or else nothing has come of the code yet
                with jax.enable_x64(True):
                    code = combiner._runner.code(combiner._history.table())
                    code.check(path, header, same_code=same_code)
        return combiner

    def __repr__(self) -> str:
        name = type(self._runner.learner).__name__
        return f"Combiner({name}, experts={len(self.names)}, rounds={self.rounds})"

    def _resume(self, path: PathLike, *, same_code: bool) -> None:
        """Take over a saved state, which must have been learning in the same way."""
        saved = self.load(path, self._runner.learner, same_code=same_code)
        for name in sorted(self._settings.keys() - {"experts", "index"}):
            before, now = saved._settings[name], self._settings[name]
            if before != now:
                raise ValueError(
                    f"{path} was saved with {name}={before!r}, and cannot go on with {now!r}"
                )
        self._history, self._runner = saved._history, saved._runner

    def _read(self, sheet: Sheet, target: int | None, *, asleep: bool = True) -> Wide:
        experts, index = self._settings["experts"], self._settings["index"]
        return self._history.read(sheet, target, experts=experts, index=index, asleep=asleep)

    def _extended(self, sheet: Sheet, *, asleep: bool = True) -> tuple[Wide, History]:
        new = self._read(sheet, sheet.find(self._settings["target"]), asleep=asleep)
        history = self._history.extended(new)
        if self._settings["experts"] is None and self._history.names:
            history.refuse_codes(new)
        return new, history


def _key_as_json(key: PRNGKeyArray | int) -> int | Header:
    if isinstance(key, int | np.integer):
        return as_count("key", key, minimum=0)
    typed = as_key(key)
    return {"words": jax.random.key_data(typed).tolist(), "impl": str(jax.random.key_impl(typed))}


def _key_from_json(key: int | Header) -> PRNGKeyArray | int:
    if isinstance(key, int):
        return key
    return jax.random.wrap_key_data(jax.numpy.array(key["words"], np.uint32), impl=key["impl"])
