"""The lines of a panel: their styles, and a note of what could not be drawn."""

import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from jaxll._results.captions import Captions
from jaxll._results.estimate import Estimate
from jaxll._results.marked import joined
from jaxll.plot import _style
from jaxll.plot._style import COLOURS, DASHES, MARKERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SERIES = "jaxll-series"
_NOTE = "jaxll-note"
_MOST_NAMED = 3

_slots: "weakref.WeakKeyDictionary[Figure, dict[tuple[str, Hashable], int]]"
_slots = weakref.WeakKeyDictionary()
"""For each figure, the place in the palette of each (kind, name) that it has drawn."""


class Subject(NamedTuple):
    """What a line shows. That decides its colour, in every panel of a figure."""

    kind: Literal["learner", "expert", "cell"]
    """Each kind has the whole palette, so one panel's experts take no colour from the learners."""
    name: Hashable
    rank: int = 0
    """Its place in the palette, if that is free."""


class Series(NamedTuple):
    cell: tuple[int, ...]
    caption: str
    subject: Subject | None
    variant: int | None
    """Which of a learner's lines this is, if it has several."""


def series_of(
    estimate: Estimate, captions: Captions, *, name: Hashable = None, without: str | None = None
) -> Iterator[Series]:
    """Yield one for each cell of the axes other than `without`. `name` is the whole estimate's."""
    axes = estimate.axes if without is None else estimate.axes.without(without)
    ranks = estimate.axes.ranks
    others = [len(labels) for axis, labels in axes.items() if axis != "learner"]
    variants = list(np.ndindex(*others))
    for index in np.ndindex(*axes.shape):
        place = dict(zip(axes, index, strict=True))
        labels = {axis: axes[axis][at] for axis, at in place.items()}
        caption = joined(
            ", ", ("" if name is None else captions.label(name), captions.cell(labels.items()))
        )
        subject, variant = None, None
        if "learner" in axes:
            subject = Subject("learner", labels["learner"], ranks.get(labels["learner"], 0))
            del place["learner"]
            variant = variants.index(tuple(place.values())) if len(variants) > 1 else None
        elif name is None and list(axes) in (["expert"], ["representation"]):
            subject = expert(str(*labels.values()), index[0])
        elif len(variants) > 1 or (axes and len(ranks) != 1):
            subject = Subject("cell", (name, *labels.items()))
        elif len(ranks) == 1:  # the learner was selected
            ((selected, rank),) = ranks.items()
            subject = Subject("learner", selected if name is None else name, rank)
        elif name is not None:
            subject = Subject("learner", name)
        yield Series(index, caption, subject, variant)


def expert(name: str, position: int) -> Subject:
    """One past the palette takes any free colour, as a figure shows few of many experts."""
    return Subject("expert", name, position if position < len(COLOURS) else 0)


def style_of(
    ax: "Axes", subject: Subject | None, variant: int | None = None, *, markers: bool
) -> dict[str, Any]:
    """Give a subject one colour across its figure, and no two lines of a panel the same look."""
    gids = (str(line.get_gid()).split(":") for line in ax.lines)
    drawn = [(int(gid[1]), int(gid[2])) for gid in gids if gid[0] == _SERIES]
    slot = len(drawn)
    if subject is not None:
        slots = _slots.setdefault(ax.figure.figure, {})
        used = {other for (kind, _), other in slots.items() if kind == subject.kind}
        used |= {colour for colour, _ in drawn}
        free = (n for n in itertools.count(subject.rank) if n not in used)
        slot = slots.setdefault((subject.kind, subject.name), next(free))
    colour = slot % len(COLOURS)
    taken = [other for same, other in drawn if same == colour]
    pattern = next(
        n for n in itertools.count(slot if variant is None else variant) if n not in taken
    )
    style = {
        "color": COLOURS[colour],
        "linestyle": DASHES[pattern % len(DASHES)],
        "linewidth": 1.3,
        "gid": f"{_SERIES}:{colour}:{pattern}:{len(drawn)}",
    }
    if markers or any((pattern - other) % len(DASHES) == 0 for other in taken):
        style |= {"marker": MARKERS[pattern % len(MARKERS)], "markersize": 3}
        style |= {} if markers else {"markevery": 0.15}
    return style


def gap_in(value: np.ndarray, low: Any = 0.0, high: Any = 0.0) -> str:
    """What a drawing of these numbers lacks, since matplotlib skips all that is not finite."""
    if not np.isfinite(value).all():
        return "NaN" if np.isnan(value).any() else "infinite"
    if (np.isinf(low) & np.isinf(high)).any():
        return "no interval"
    return "one-sided interval" if (np.isinf(low) | np.isinf(high)).any() else ""


def closed(value: np.ndarray, end: np.ndarray) -> np.ndarray:
    """An interval's end, or the value where it has none, so that its other half is drawn."""
    return np.where(np.isinf(end), value, end)


def note_gaps(ax: "Axes", gaps: Iterable[tuple[str, str]]) -> None:
    """Say so in the corner, from (gap, caption) pairs and below what earlier calls said."""
    captions: dict[str, list[str]] = {}
    for gap, caption in gaps:
        captions.setdefault(gap, []).append(caption)
    captions.pop("", None)
    if not captions:
        return
    lines = []
    for earlier in [text for text in ax.texts if text.get_gid() == _NOTE]:
        lines.append(earlier.get_text())
        earlier.remove()
    for gap, names in captions.items():
        where = joined("; ", names) if len(names) <= _MOST_NAMED else f"{len(names)} lines"
        lines.append(_style.wrapped(joined(": ", (gap, where)), int(18 * _style.inches(ax))))
    ax.text(
        0.99,
        0.02,
        "\n".join(lines),
        transform=ax.transAxes,
        ha="right",
        va="bottom",
        color=_style.RED,
        fontsize=_style.small_font(ax) - 1,
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
        in_layout=False,
        gid=_NOTE,
    )
