"""The means at the last save, as a frame or a table."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._core.checks import as_choice
from jaxll._results.captions import Captions, Renaming
from jaxll._results.differences import among_best
from jaxll._results.estimate import footnote, interval_columns
from jaxll._results.intervals import as_confidence
from jaxll._results.labels import Axes
from jaxll._results.marked import joined
from jaxll._results.pivot import AxisNames, Pivot, named_axes, pivot_of, pivoted
from jaxll._results.samples import Samples, samples_of
from jaxll._results.statistics import Statistics
from jaxll._results.tables import Bold, TextTable, deliver

if TYPE_CHECKING:
    import pandas as pd

Fields = str | Iterable[str] | None

MAX_QUANTITIES = 10_000
_SIGNS = {"lowest": 1, "highest": -1}


class Summaries(Statistics):
    """The methods of a `Result` that tabulate its final means."""

    def summary(
        self, fields: Fields = None, *, over: str | None = None, confidence: float = 0.95
    ) -> "pd.DataFrame":
        """Means at the last save, with a row for each cell and field; by default every scalar."""
        import pandas as pd

        frames = []
        for name, samples in self._quantities(_as_list(fields) or self._scalars(), over):
            mean = samples.estimate_mean(name, as_confidence(confidence))
            frame = mean.to_pandas().rename(columns={"value": "mean"})
            frame.insert(len(mean.axes) + 1, "field", name)
            frames.append(frame.assign(num_seeds=mean.num_seeds))
        whole = pd.concat(frames, ignore_index=True)
        return whole if over is None else whole.assign(num_instances=mean.num_instances)

    def to_markdown(
        self,
        path: PathLike | None = None,
        *,
        fields: Fields = None,
        rows: AxisNames = None,
        columns: AxisNames = None,
        over: str | None = None,
        labels: Renaming = None,
        best: str | None = "lowest",
        confidence: float = 0.95,
    ) -> str:
        """The table of `to_latex`, in Markdown."""
        table = self._table(fields, confidence, over, rows, columns, labels, best)
        return deliver(table.markdown(), path)

    def to_latex(
        self,
        path: PathLike | None = None,
        *,
        fields: Fields = None,
        rows: AxisNames = None,
        columns: AxisNames = None,
        over: str | None = None,
        labels: Renaming = None,
        best: str | None = "lowest",
        confidence: float = 0.95,
    ) -> str:
        """The means at the last save, as a booktabs `tabular`.

        Args:
            path: where to write the text, which is also returned.
            fields: what to show; by default `regret` in a pivoted table, and else every scalar.
            rows: pivot, with this axis or list of axes down the side.
            columns: likewise across the top. Any other axis groups the rows.
            over: an axis of instances, as in `mean`.
            labels: what to call labels, axes and fields. Names are text unless they are `Math`.
            best: a pivoted table sets in bold the `"lowest"` or `"highest"` mean among the
                learners, and those not significantly worse in a paired test. None sets none.
            confidence: of the intervals and the test.
        """
        table = self._table(fields, confidence, over, rows, columns, labels, best)
        return deliver(table.latex(), path)

    def _table(
        self,
        fields: Fields,
        confidence: float,
        over: str | None = None,
        rows: AxisNames = None,
        columns: AxisNames = None,
        labels: Renaming = None,
        best: str | None = "lowest",
    ) -> TextTable:
        sign = 0 if best is None else _SIGNS[as_choice("best", best, _SIGNS)]
        captions, is_pivoted = Captions(labels), rows is not None or columns is not None
        fields = _as_list(fields) or self._scalars()[: 1 if is_pivoted else None]
        known = samples_of(self, fields[0], over).axes
        named = named_axes(rows, known) + named_axes(columns, known)
        quantities = list(self._quantities(fields, over, named, captions))
        axes, means = quantities[0][1].axes, []
        for name, samples in quantities:
            if samples.axes != axes:
                raise ValueError(f"{name} lacks an axis of {fields[0]}; give it a table of its own")
            means.append(samples.estimate_mean(name, as_confidence(confidence)).final)
        pivot, texts, note = pivot_of(axes, rows, columns), interval_columns(means), footnote(means)
        if pivot.across and len(means) == 1:
            note = joined("", ("Mean ", means[0].name, ". ", note))
        if is_pivoted and sign and (rivals := _rivals(pivot, named, axes)):
            marks = [among_best(one, rivals, confidence, sign=sign) for _, one in quantities]
            for index in map(tuple, np.argwhere(np.stack(marks, -1))):
                texts[index] = Bold(texts[index])
            tested = (
                ", and those that a paired test does not tell from it" * means[0]._has_intervals
            )
            note = joined(" ", (note, f"Bold: the {best} along {rivals}{tested}."))
        return pivoted(axes, [mean.name for mean in means], texts, pivot, captions, note)

    def _quantities(
        self,
        fields: list[str],
        over: str | None,
        kept: Collection[str] = (),
        captions: Captions | None = None,
    ) -> Iterator[tuple[str, Samples]]:
        """Yield the last save of each field, split into its entries except along `kept` axes."""
        captions = captions or Captions()
        for field in fields:
            whole, title = samples_of(self, field, over).final, captions.get(field, field)
            own = {axis: one for axis, one in self._inner_axes(field).items() if axis not in kept}
            if not 0 < (count := np.prod([*map(len, own.values())])) <= MAX_QUANTITIES:
                raise ValueError(
                    f"{field} has {count:,} entries, and a summary takes 1 to {MAX_QUANTITIES:,}; "
                    f"use mean({field!r}).final.to_pandas()"
                )
            for entry in itertools.product(*map(enumerate, own.values())):
                part = whole
                for axis, (index, _) in zip(own, entry, strict=True):
                    part = part.at(axis, index)
                inside = joined(", ", (captions.label(label) for _, label in entry))
                yield joined("", (title, "[", inside, "]")) if entry else title, part


def _as_list(fields: Fields) -> list[str]:
    return [fields] if isinstance(fields, str) else list(fields or ())


def _rivals(pivot: Pivot, named: list[str], axes: Axes) -> str | None:
    """Pick the axis along which entries compete: the learners, their parameter, or the rows."""
    parameters = [name for name in named if name.startswith("learner.")]
    candidates = ["learner", *parameters, *pivot.down[::-1], *pivot.across[::-1]]
    rivals = next((name for name in candidates if name in axes), None)
    return rivals if rivals and len(axes[rivals]) > 1 else None
