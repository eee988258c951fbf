"""The lines of a panel: what they show, how they look, and a note of what could not be drawn."""

import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxll._engine.replay import Replay
from jaxll._results.estimate import Estimate
from jaxll._results.labels import Captions
from jaxll._results.result import Result
from jaxll._results.text import joined
from jaxll.plot import _style

# Okabe and Ito's palette for colour-blind readers, with olive for its yellow, which is too pale.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1)), (0, (8, 1.5)))
MARKERS = "osD^vP*X<"
MAX_SERIES = 40
_SERIES, _NOTE = "jaxll-series", "jaxll-note"

# For each figure, the place in the palette of each (kind, name) that it has drawn.
_slots = weakref.WeakKeyDictionary[Figure, dict[tuple[str, Hashable], int]]()


class Subject(NamedTuple):
    """What a line shows. That decides its colour, in every panel of a figure."""

    kind: Literal["learner", "expert", "cell"]
    """Each kind has the whole palette, so one panel's experts take no colour from the learners."""
    name: Hashable
    """None takes the panel's next colour."""
    rank: int = 0
    """Its place in the palette, if that is free."""
    has_several_lines: bool = False


def as_result(source: Result | Replay) -> Result:
    """Give a replay one seed, and a save after every round or task."""
    if not isinstance(source, Replay):
        return source
    if np.ndim(source.regret) != 1:
        raise ValueError("a plot shows one replay, but this is a batch of them")
    split = {"meta_regret": source.meta_regret, "within_regret": source.within_regret}
    arrays = {"regret": source.regret, **split, **source.metrics}
    return Result._from_arrays(
        {name: np.asarray(array)[None] for name, array in arrays.items() if array is not None},
        seeds=np.zeros(1, np.uint32),
        save_at=np.arange(1, len(source.regret) + 1),
        by_task=source.meta_regret is not None,
        names=source.names,
    )


def as_estimate(source: object, field: str, over: str | None, confidence: float = 0.95) -> Estimate:
    if isinstance(source, Result | Replay):
        return as_result(source).mean(field, over=over, confidence=confidence)
    if not isinstance(source, Estimate):
        raise ValueError(f"expected a Result or an Estimate to plot, got {type(source).__name__}")
    if over is not None and not f".{source.over}".endswith(f".{over}"):
        raise ValueError(f"the {source.name} is estimated already; pass over= where it is made")
    return source


def check_count(count: int, limit: int = MAX_SERIES) -> None:
    if count > limit:
        raise ValueError(
            f"{count} series are too many to tell apart, and the limit is {limit}; "
            "select() fewer, or spread them over panels with row= or col="
        )


def series_of(
    estimate: Estimate, captions: Captions, name: Hashable = None
) -> Iterator[tuple[tuple[int, ...], str, Subject]]:
    """Yield each cell's index, caption and subject. `name` is the whole estimate's."""
    axes, ranks = estimate.axes, estimate.axes.ranks
    for index in np.ndindex(axes.shape):
        labels = {axis: axes[axis][at] for axis, at in zip(axes, index, strict=True)}
        if "learner" in axes:
            learner, has_several = labels["learner"], axes.size > len(axes["learner"])
            subject = Subject("learner", learner, ranks.get(learner, 0), has_several)
        elif name is None and list(axes) in (["expert"], ["representation"]):
            subject = expert(str(*labels.values()), *index)
        elif axes.size > 1 or (axes and len(ranks) != 1):
            subject = Subject("cell", (name, *labels.items()))
        else:  # one line, perhaps of a learner that was selected
            learner, rank = next(iter(ranks.items())) if len(ranks) == 1 else (None, 0)
            subject = Subject("learner", learner if name is None else name, rank)
        own = "" if name is None else captions.label(name)
        yield index, joined(", ", own, captions.cell(labels.items())), subject


def expert(name: str, position: int) -> Subject:
    """Let an expert past the palette take any free colour, as a figure shows few of many."""
    return Subject("expert", name, position if position < len(COLOURS) else 0)


def style_of(ax: Axes, subject: Subject, *, markers: bool) -> dict[str, Any]:
    """Give a subject one colour across its figure, and no two lines of a panel the same look."""
    # Each line's gid records its look, for the calls that draw on these axes later.
    gids = (str(line.get_gid()).split(":") for line in ax.lines)
    drawn = [(int(gid[1]), int(gid[2])) for gid in gids if gid[0] == _SERIES]
    slot = len(drawn)
    if subject.name is not None:
        slots = _slots.setdefault(ax.figure.figure, {})
        used = [other for (kind, _), other in slots.items() if kind == subject.kind]
        free = _first_free(subject.rank, used + [colour for colour, _ in drawn])
        slot = slots.setdefault((subject.kind, subject.name), free)
    colour = slot % len(COLOURS)
    taken = [other for same, other in drawn if same == colour]
    pattern = _first_free(0 if subject.has_several_lines else slot, taken)
    style = {"color": COLOURS[colour], "linestyle": DASHES[pattern % len(DASHES)], "linewidth": 1.3}
    if markers or any((pattern - other) % len(DASHES) == 0 for other in taken):
        style |= {"marker": MARKERS[pattern % len(MARKERS)], "markersize": 3}
        style |= {} if markers else {"markevery": 0.15}
    return style | {"gid": f"{_SERIES}:{colour}:{pattern}:{len(drawn)}"}


def _first_free(start: int, taken: list[int]) -> int:
    return next(number for number in itertools.count(start) if number not in taken)


def gap_in(value: np.ndarray, low: ArrayLike = 0.0, high: ArrayLike = 0.0) -> str:
    """Say what a drawing of these numbers lacks, since matplotlib skips what is not finite."""
    if not np.isfinite(value).all():
        return "NaN" if np.isnan(value).any() else "infinite"
    if (np.isinf(low) & np.isinf(high)).any():
        return "no interval"
    return "one-sided interval" if (np.isinf(low) | np.isinf(high)).any() else ""


def closed(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each infinite end of an interval to the value, so that its other half is drawn."""
    return np.where(np.isinf(low), value, low), np.where(np.isinf(high), value, high)


def note_gaps(ax: Axes, gaps: Iterable[tuple[str, str]]) -> None:
    """List (gap, caption) pairs in the corner, below what earlier calls listed."""
    captions: dict[str, list[str]] = {}
    for gap, caption in gaps:
        if gap:
            captions.setdefault(gap, []).append(caption)
    for gap, names in captions.items():
        where = joined("; ", *names) if len(names) <= 3 else f"{len(names)} lines"
        line = _style.wrapped(joined(": ", gap, where), int(18 * _style.inches(ax)))
        if note := next((text for text in ax.texts if text.get_gid() == _NOTE), None):
            note.set_text(f"{note.get_text()}\n{line}")
        else:
            note = ax.text(0.99, 0.02, line, transform=ax.transAxes, ha="right", va="bottom")
            note.set(color=_style.RED, size=_style.small_font(ax) - 1, in_layout=False, gid=_NOTE)
            note.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1})
