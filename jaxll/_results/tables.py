"""Tables of estimates as plain text, Markdown and LaTeX."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxll._archive.files import PathLike, atomic_file
from jaxll._results.text import latex_text, markdown_text, one_line

if TYPE_CHECKING:
    from tabulate import TableFormat


def number_text(value: float) -> str:
    return f"{value:z.6g}".replace("nan", "NaN")


def interval_text(value: float, low: float, high: float, *, brackets: bool = False) -> str:
    """Write `12.34 ± 0.56`, rounded to two digits of the interval.

    It is `12.3 [11.9, 13.4]` if it is lopsided, or with `brackets`.
    """
    value, low, high = float(value), float(low), float(high)
    reaches = [reach for reach in (value - low, high - value) if math.isfinite(reach)]
    is_rounding = len(reaches) == 2 and max(reaches) < 1e-6 * abs(value)
    if not math.isfinite(value) or low == high or is_rounding:
        return number_text(value)
    if not reaches:
        return f"{number_text(value)} {'(-inf, inf)' if brackets else '± inf'}"
    unit = max(sum(reaches) / len(reaches) / 10, abs(value) * 1e-6) or 1
    decimals = max(0, -math.floor(math.log10(unit)))
    form = f"z.{decimals}f" if decimals <= 8 and abs(value) + max(reaches) < 1e15 else ".2e"
    if not brackets and len(reaches) == 2 and min(reaches) > 0.9 * max(reaches):
        return f"{value:{form}} ± {max(reaches):{form}}"
    opening, closing = "[" if math.isfinite(low) else "(", "]" if math.isfinite(high) else ")"
    return f"{value:{form}} {opening}{low:{form}}, {high:{form}}{closing}"


def interval_texts(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Write a table's intervals in one style: if any needs brackets, all get them."""
    texts = each(interval_text, value, low, high)
    if any(text.endswith(("]", ")")) for text in texts.flat):
        return each(functools.partial(interval_text, brackets=True), value, low, high)
    return texts


def each(write: Callable[..., str], *arrays: ArrayLike) -> np.ndarray:
    texts = list(map(write, *map(np.ravel, arrays)))
    return np.array(texts, dtype=object).reshape(np.shape(arrays[0]))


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
        table = self
        if limit is not None and len(self.rows) > limit:
            gap = ["..."] * len(self.header)
            table = dataclasses.replace(self, rows=[*self.rows[: limit - 2], gap, self.rows[-1]])
        return f"{table._aligned('plain', one_line, str)}\n{one_line(self.note)}".rstrip()

    def markdown(self) -> str:
        def number(text: str) -> str:
            return f"**{text}**" if isinstance(text, Bold) else text

        return f"{self._aligned('pipe', markdown_text, number)}\n\n{markdown_text(self.note)}\n"

    def latex(self) -> str:
        from tabulate import DataRow, TableFormat

        # tabulate's own booktabs format would escape the mathematics.
        row = DataRow("", " & ", r" \\")
        style = TableFormat(None, None, None, None, row, row, padding=0, with_header_hide=None)
        header, *rows = self._aligned(style, latex_text, _math).split("\n")
        for start in reversed(range(0, len(rows), self.group)[1:] if self.group else ()):
            rows.insert(start, r"\addlinespace")
        columns = "l" * self.num_labels + "r" * (len(self.header) - self.num_labels)
        lines = [f"% {one_line(self.note)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines += [header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        return "\n".join(lines)

    def _aligned(
        self, style: "str | TableFormat", text: Callable[[str], str], number: Callable[[str], str]
    ) -> str:
        from tabulate import tabulate

        split = self.num_labels
        return tabulate(
            [[*map(text, row[:split]), *map(number, row[split:])] for row in self.rows],
            headers=[*map(text, self.header)],
            tablefmt=style,
            colalign=["left"] * split + ["right"] * (len(self.header) - split),
            disable_numparse=True,
        )


def _math(number: str) -> str:
    text = re.sub(r"e([+-]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", number)
    text = re.sub(r" (?=[\[(])", r"\\ ", text).replace("±", r"\pm")
    text = text.replace("inf", r"\infty").replace("NaN", r"\mathrm{NaN}")
    return rf"$\mathbf{{{text}}}$" if isinstance(number, Bold) else f"${text}$"


def deliver(text: str, path: PathLike | None) -> str:
    """Return the text, having written it to `path` in UTF-8 if there is one."""
    if path is not None:
        with atomic_file(path) as file:
            file.write(text.encode())
    return text
