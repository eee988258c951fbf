"""Tables of estimates as plain text, Markdown and LaTeX."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxll._archive.files import PathLike, atomic_file
from jaxll._results.labels import Axes, Captions, find_axis
from jaxll._results.text import joined, latex_text, markdown_text, one_line

AxisNames = str | Sequence[str] | None


def interval_text(value: float, low: float, high: float, *, brackets: bool = False) -> str:
    """Write `12.34 ± 0.56`, rounded to two digits of the interval.

    It is `12.3 [11.9, 13.4]` if it is lopsided, or with `brackets`.
    """
    value, low, high = float(value), float(low), float(high)
    number = f"{value:z.6g}".replace("nan", "NaN")
    reaches = [reach for reach in (value - low, high - value) if math.isfinite(reach)]
    is_rounding = len(reaches) == 2 and max(reaches) < 1e-6 * abs(value)
    if not math.isfinite(value) or low == high or is_rounding:
        return number
    if not reaches:
        return f"{number} {'(-inf, inf)' if brackets else '± inf'}"
    unit = max(sum(reaches) / len(reaches) / 10, abs(value) * 1e-6) or 1
    decimals = max(0, -math.floor(math.log10(unit)))
    form = f"z.{decimals}f" if decimals <= 8 and abs(value) + max(reaches) < 1e15 else ".2e"
    if not brackets and len(reaches) == 2 and min(reaches) > 0.9 * max(reaches):
        return f"{value:{form}} ± {max(reaches):{form}}"
    opening, closing = "[" if math.isfinite(low) else "(", "]" if math.isfinite(high) else ")"
    return f"{value:{form}} {opening}{low:{form}}, {high:{form}}{closing}"


def interval_texts(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Write a table's intervals in one style: if any needs brackets, all get them."""
    entries = np.reshape([value, low, high], (3, -1)).T
    texts = [interval_text(*entry) for entry in entries]
    if any(text.endswith(("]", ")")) for text in texts):
        texts = [interval_text(*entry, brackets=True) for entry in entries]
    return np.array(texts, dtype=object).reshape(np.shape(value))


class Bold(str):
    """A number to set in bold."""


@dataclasses.dataclass(frozen=True)
class TextTable:
    """Rows of text. The first `num_labels` columns are the user's; the rest are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    num_labels: int
    note: str
    group: int | None = None
    """How many rows belong together."""

    def plain(self, limit: int | None = None) -> str:
        rows = self.rows
        if limit is not None and len(rows) > limit:
            rows = [*rows[: limit - 2], ["..."] * len(self.header), rows[-1]]
        lines = ["  ".join(row).rstrip() for row in self._padded(rows, one_line, str)]
        return "\n".join([*lines, one_line(self.note)]).rstrip()

    def markdown(self) -> str:
        header, *rows = self._padded(self.rows, markdown_text, _markdown_number)
        dashes = ["-" * (len(title) + 1) for title in header]
        rule = [f":{one}" if n < self.num_labels else f"{one}:" for n, one in enumerate(dashes)]
        lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
        lines.insert(1, f"|{'|'.join(rule)}|")
        return "\n".join([*lines, "", markdown_text(self.note), ""])

    def latex(self) -> str:
        cells = self._padded(self.rows, latex_text, _latex_number)
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        for start in reversed(range(self.group, len(rows), self.group) if self.group else ()):
            rows.insert(start, r"\addlinespace")
        columns = ("l" * self.num_labels).ljust(len(self.header), "r")
        lines = [f"% {one_line(self.note)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        return "\n".join([*lines, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])

    def _padded(
        self,
        rows: Sequence[Sequence[str]],
        text: Callable[[str], str],
        number: Callable[[str], str],
    ) -> list[tuple[str, ...]]:
        """Escape the header and these rows, and align labels left and numbers right."""
        columns = []
        for n, (title, *cells) in enumerate(zip(self.header, *rows, strict=True)):
            write, pad = (text, str.ljust) if n < self.num_labels else (number, str.rjust)
            column = [text(title), *map(write, cells)]
            width = max(len(column[0]) + 2, *map(len, column))
            columns.append([pad(cell, width) for cell in column])
        return list(zip(*columns, strict=True))


class Pivot:
    """The axes that run down a table, and those that run across; the outermost comes first.

    Every axis gets a place: the others go across if only `rows` is given, and else down.
    """

    def __init__(self, axes: Axes, rows: AxisNames, columns: AxisNames) -> None:
        down, across = ([find_axis(name, axes) for name in as_list(one)] for one in (rows, columns))
        self.axes, self.named = axes, down + across
        if len(set(self.named)) < len(self.named):
            raise ValueError(f"rows and columns name an axis twice: {', '.join(self.named)}")
        others = list(axes.without(*self.named))
        goes_across = down and columns is None
        self.down, self.across = (down, others) if goes_across else (others + down, across)

    def rivals(self) -> str | None:
        """Pick the axis along which entries compete: the learners, their parameter, or the rows."""
        parameters = [name for name in self.named if name.startswith("learner.")]
        candidates = ["learner", *parameters, *self.down[::-1], *self.across[::-1]]
        rivals = next((name for name in candidates if name in self.axes), None)
        return rivals if rivals and len(self.axes[rivals]) > 1 else None

    def table(
        self, titles: Sequence[str], texts: np.ndarray, captions: Captions, note: str
    ) -> TextTable:
        """Lay out `texts`, which has an axis for each of `axes` and then one for the titles."""
        axes, down, across = self.axes, self.down, self.across
        header = [*map(captions.axis, down)]
        titles = [""] if across and len(titles) == 1 else titles
        for labels in itertools.product(*(axes[name] for name in across)):
            cell = captions.cell(zip(across, labels, strict=True))
            header += [joined(", ", cell, title) for title in titles]
        sides = [[*map(captions.label, one)] for one in itertools.product(*(axes[n] for n in down))]
        texts = texts.transpose(*map(list(axes).index, down + across), -1).reshape(len(sides), -1)
        rows = [[*side, *numbers] for side, numbers in zip(sides, texts, strict=True)]
        group = len(axes[down[-1]]) if across and len(down) > 1 else None
        return TextTable(header, rows, len(down), note, group)


def as_list(names: object) -> list[str]:
    """List the names of fields or axes that were given as one, several or None."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str) or not np.iterable(names) else list(names)


def deliver(text: str, path: PathLike | None) -> str:
    """Return the text, having written it to `path` in UTF-8 if there is one."""
    if path is not None:
        with atomic_file(path) as file:
            file.write(text.encode())
    return text


def _markdown_number(number: str) -> str:
    return f"**{number}**" if isinstance(number, Bold) else number


def _latex_number(number: str) -> str:
    text = re.sub(r"e([+-]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", number)
    text = re.sub(r" (?=[\[(])", r"\\ ", text).replace("±", r"\pm")
    text = text.replace("inf", r"\infty").replace("NaN", r"\mathrm{NaN}")
    return rf"$\mathbf{{{text}}}$" if isinstance(number, Bold) else f"${text}$"
