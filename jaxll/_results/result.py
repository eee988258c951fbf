"""The result of a simulation, with its statistics and tables."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxll._archive.files import PathLike
from jaxll._core.checks import as_array, as_choice, check_within, is_traced
from jaxll._results import storage
from jaxll._results.arrays import LabelledArrays
from jaxll._results.estimate import REPR_ROWS, Estimate, written
from jaxll._results.labels import Axes, Captions, Pair, Renaming, find_axis, find_labels, listed
from jaxll._results.samples import Samples, samples_of
from jaxll._results.tables import AxisNames, Bold, Pivot, TextTable, as_list, deliver
from jaxll._results.text import csv_table, joined, one_line

if TYPE_CHECKING:
    import pandas as pd

Fields = str | Iterable[str] | None

MAX_ENTRIES = 10_000
_HEADLINES = ("regret", "pseudo_regret", "meta_regret", "within_regret")
_SIGNS = {"lowest": 1, "highest": -1}


class Result(LabelledArrays):
    """What a run recorded: `metrics` maps each name to an array `[..., seeds, saves, ...]`.

    The built-in metrics are attributes too, which are None where the run cannot know one.
    A result is a pytree, so it passes through `jit` and `vmap`. Its statistics, tables and files
    are made on the host, outside those.

    Attributes:
        regret: conditional expected regret, (3.1) of the thesis.
        pseudo_regret: the same on the losses' means.
        meta_regret: the meta part of (5.4); 0 for a single task.
        within_regret: the within-task part of (5.4).
        meta_pseudo_regret: (5.3).
        within_pseudo_regret: (5.2).
        perturbed_regret: regret on the perturbed losses that the learner saw.
        realized_regret: regret of plays drawn from the weights (Algorithm 2); on request.
        switching_regret: against the best sequence with at most `switches` switches; on request.
        best_per_task_regret: against the best representation of each task; on request.
        loss: the learner's cumulative loss; on request.
        expert_regret: `[..., seeds, saves, M]`, to each expert or representation; on request.
        expert_pseudo_regret: the same on the means; on request.
        weights: `[..., seeds, saves, *play]`, the last play before each save; on request.
        meta_weights: `[..., seeds, saves, G]`, averaged over the last task; on request.
        final_state: where each seed's learner stopped, to pass as `state=`; on request.
        seeds: the seeds' ids.
        by_task: whether `save_at` counts tasks rather than rounds.
        names: the experts' or representations' names, if the environment has them.

    >>> import jaxll
    >>> env = jaxll.envs.Bernoulli([0.3, 0.5])
    >>> result = jaxll.simulate(jaxll.learners.Hedge(), env, key=0, seeds=4, num_rounds=50)
    >>> result.select(save_at=[10, 50]).mean("pseudo_regret").value.shape
    (2,)
    """

    def mean(
        self, field: str = "regret", *, over: str | None = None, confidence: float = 0.95
    ) -> Estimate:
        """The mean over seeds, `[..., saves]`, with an interval that allows for skew at each save.

        The mean of `regret` estimates the expected regret. A field with an entry for each expert
        gains that axis before the saves. `over` names an axis of instances, such as `"env.key"`:
        the mean and its interval are then over that axis's values, each averaged over its seeds.
        """
        return samples_of(self, field, over, confidence).mean()

    def quantile(
        self, q: ArrayLike, field: str = "regret", *, confidence: float = 0.95
    ) -> Estimate:
        """The q-quantile over seeds; a list of levels adds a first axis.

        The interval lies between two order statistics, and covers with at least the stated
        probability for any distribution. An end is infinite if the seeds are too few.
        """
        levels = as_array("q", q, shapes={0: "[] (one level)", 1: "[levels]"})
        check_within("q", levels, (0, 1))
        return samples_of(self, field, None, confidence).quantile(levels)

    def differences(
        self,
        field: str = "regret",
        *,
        baseline: object = None,
        axis: str | None = None,
        over: str | None = None,
        confidence: float = 0.95,
        correction: str | None = "bonferroni",
    ) -> Estimate:
        """Mean differences paired by seed, with intervals and p-values.

        The first axis, `pair`, replaces `axis`. Its label "a - b" is negative where a has less.
        A difference within rounding is never significant. Across horizons the cells are compared
        save by save, and `save_at` is a's.

        Args:
            field: what to compare.
            baseline: a label along `axis`, to subtract from each of the others; or a `Result` of
                the same key and seeds, to subtract cell by cell. By default, all pairs. Only
                `run` records its key, so that of `simulate` cannot be checked.
            axis: `"learner"` by default, or else the first.
            over: an axis of instances, as in `mean`; the differences are paired by instance too.
            confidence: the probability that all intervals at one save hold together.
            correction: `"bonferroni"` counts every pair in every cell. None corrects nothing.
        """
        samples = samples_of(self, field, over, confidence)
        if correction is not None:
            as_choice("correction", correction, ("bonferroni",))
        if not isinstance(baseline, Result):
            pairs, axes = _pairs_along(samples, axis, baseline)
        elif axis is not None:
            raise ValueError("axis does not apply when the baseline is another Result")
        else:
            self._check_paired(baseline)
            other = samples_of(baseline, field, over if baseline.axes else None)
            pairs, axes = [(samples, other)], samples.axes
        return samples.differences(pairs, axes, family=axes.size if correction else 1)

    def slope(
        self,
        field: str = "regret",
        *,
        against: str = "save_at",
        log_x: bool = True,
        log_y: bool = True,
        over: str | None = None,
        confidence: float = 0.95,
    ) -> Estimate:
        """The least-squares slope of the mean, by default on log-log axes: a growth exponent.

        `against` is `"save_at"`, or a swept axis, along which the last save is used; `select` the
        range first. The interval (the delta method, over seeds) is for Monte Carlo error, and does
        not say that the curve is straight. A log slope of a mean that is not positive is refused.
        """
        return samples_of(self, field, over, confidence).slope(against, log_x=log_x, log_y=log_y)

    def summary(
        self, fields: Fields = None, *, over: str | None = None, confidence: float = 0.95
    ) -> "pd.DataFrame":
        """Means at the last save, with a row for each cell and field; by default every scalar."""
        import pandas as pd

        frames = []
        for field in as_list(fields) or self._scalars():
            samples = samples_of(self, field, over, confidence)
            for entry in _entries(samples, self._inner_axes(field), Captions()):
                frame = (mean := entry.final.mean()).to_pandas().rename(columns={"value": "mean"})
                frame.insert(len(mean.axes) + 1, "field", mean.name)
                frames.append(frame)
        whole = pd.concat(frames, ignore_index=True).assign(num_seeds=mean.num_seeds)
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

    def to_csv(self, path: PathLike | None = None) -> str:
        """`to_pandas()` as CSV. The text is returned, and also written to `path` if given."""
        return deliver(csv_table(self.to_pandas(), nan="NaN"), path)

    def save(self, path: PathLike) -> None:
        """Write everything to exactly `path`, atomically, as npz. `jaxll.load` reads it."""
        storage.write(self, path)

    def __repr__(self) -> str:
        arrays = self.metrics
        are_arrays = all(isinstance(array, np.ndarray | jax.Array) for array in arrays.values())
        if is_traced(arrays) or not are_arrays or len(shape := self._shape) < 2 or 0 in shape:
            return f"Result({', '.join(f'{name}={value!r}' for name, value in arrays.items())})"
        ends = listed(np.unique(np.array(self._save_at)[..., -1]).tolist())
        unit = "task" if self.by_task else "round"
        lines = [f"Result of shape {list(shape)}: {shape[-2]:,} seeds, saved up to {unit} {ends}"]
        lines += [f"  {name}: {one_line(listed(labels))}" for name, labels in self.axes.items()]
        lines.append(f"  fields: {one_line(', '.join(arrays))}")
        shown = [name for name in self._scalars() if name in _HEADLINES]
        return "\n".join([*lines, self._table(shown, 0.95).plain(REPR_ROWS)])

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
        fields = as_list(fields) or self._scalars()[: 1 if is_pivoted else None]
        wholes = [samples_of(self, field, over, confidence) for field in fields]
        # A metric's own axes give a column for each entry, unless the table is pivoted on them.
        named = Pivot(wholes[0].axes, rows, columns).named
        entries: list[Samples] = []
        for whole in wholes:
            own = [axis for axis in self._inner_axes(whole.name) if axis not in named]
            entries += _entries(whole, own, captions)
            if entries[-1].axes != entries[0].axes:
                raise ValueError(f"{whole.name} lacks an axis of {fields[0]}; tabulate it alone")
        pivot = Pivot(entries[0].axes, rows, columns)
        means = [entry.final.mean().final for entry in entries]
        texts, note = written(means)
        if pivot.across and len(means) == 1:
            note = joined("", "Mean ", means[0].name, ". ", note)
        if is_pivoted and sign and (rivals := pivot.rivals()):
            is_best = np.stack([entry.among_best(rivals, sign) for entry in entries], -1)
            texts[is_best] = np.array([*map(Bold, texts[is_best])], dtype=object)
            tied = ", and those that a paired test does not tell from it" * means[0]._has_intervals
            note = joined(" ", note, f"Bold: the {best} along {rivals}{tied}.")
        return pivot.table([mean.name for mean in means], texts, captions, note)

    def _check_paired(self, other: "Result") -> None:
        keys = [one.info["key"] for one in (self, other) if "key" in one.info]
        agreements = {
            "seeds": np.array_equal(self._seed_ids(), other._seed_ids()),
            "save_at": np.array_equal(self.save_at, other.save_at),
            "axes": not other.axes or list(other.axes.items()) == list(self.axes.items()),
            "key": len(keys) < 2 or keys[0] == keys[1],
        }
        for name, agrees in agreements.items():
            if not agrees:
                raise ValueError(f"the baseline differs in its {name}, so the runs are not paired")


def _pairs_along(
    samples: Samples, axis: str | None, baseline: object
) -> tuple[list[tuple[Samples, Samples]], Axes]:
    """Pair each label of an axis with the baseline, or with each later one, and name the pairs."""
    if not (axes := samples.axes):
        raise ValueError("differences need a dict of learners, a sweep, or a Result as baseline")
    axis = find_axis(axis or ("learner" if "learner" in axes else next(iter(axes))), axes)
    if len(labels := axes[axis]) < 2:
        raise ValueError(f"differences need at least two labels along {axis}, but it has one")
    indices = list(itertools.combinations(range(len(labels)), 2))
    if baseline is not None:
        if not isinstance(base := find_labels(axis, labels, baseline), int):
            raise ValueError(f"baseline must be one label of {axis}, got {baseline!r}")
        indices = [(index, base) for index in range(len(labels)) if index != base]
    names = tuple(Pair.of(labels[a], labels[b]) for a, b in indices)
    pairs = [(samples.at(axis, a), samples.at(axis, b)) for a, b in indices]
    return pairs, Axes({"pair": names, **axes.without(axis)}, axes.ranks)


def _entries(whole: Samples, axes: Iterable[str], captions: Captions) -> Iterator[Samples]:
    """Split samples along these axes, into entries with names such as `weights[good]`."""
    own, title = Axes({axis: whole.axes[axis] for axis in axes}), captions.label(whole.name)
    if not 0 < own.size <= MAX_ENTRIES:
        raise ValueError(
            f"{whole.name} has {own.size:,} entries, and a summary takes 1 to {MAX_ENTRIES:,}; "
            f"use mean({whole.name!r}).final.to_pandas()"
        )
    for index in np.ndindex(own.shape):
        entry, labels = whole, []
        for axis, position in zip(own, index, strict=True):
            entry = entry.at(axis, position)
            labels.append(captions.label(own[axis][position]))
        name = joined("", title, "[", joined(", ", *labels), "]") if own else title
        yield dataclasses.replace(entry, name=name)
