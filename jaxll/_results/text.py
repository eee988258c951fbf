"""Escaping, so that a user's text stays text in a spreadsheet, a document, a plot or a terminal."""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

from jaxll._results.marked import pieces

if TYPE_CHECKING:
    import pandas as pd

_LATEX_GUARDS = {
    # At the start of a row, the line break before it would take these for its options.
    "[": "{[}",
    "*": "{*}",
    # TeX's default font has a dash in this place.
    "|": r"\textbar{}",
}
# TeX's fonts join these pairs into a dash, a quotation mark or an inverted mark.
_LIGATURE = re.compile(r"([-,'`])(?=\1)|[!?](?=`)")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def one_line(text: object) -> str:
    """Turn line breaks and other control characters into spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", str(text))


def csv_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    # The csv module leaves a bare carriage return unquoted, and so lets it start a row.
    cell = re.sub(r"\r\n?", "\n", cell)
    return f"'{cell}" if is_formula else cell


def csv_table(frame: "pd.DataFrame", *, nan: str = "") -> str:
    """A frame's columns, without its index, as CSV in which no cell or header is a formula."""
    # Arrow's strings are of kind U.
    safe = frame.apply(lambda cells: cells.map(csv_text) if cells.dtype.kind in "OU" else cells)
    return safe.rename(columns=csv_text).to_csv(index=False, na_rep=nan, lineterminator="\n")


def markdown_text(text: str) -> str:
    def escaped(part: str) -> str:
        # An underscore between two letters or digits has no meaning in Markdown.
        return re.sub(r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", part)

    def formula(part: str) -> str:
        """A bar would end the table's cell."""
        return part.replace(r"\|", r"\Vert{}").replace("|", r"\vert{}")

    return _typeset(text, escaped, formula)


def latex_text(text: str) -> str:
    def escaped(part: str) -> str:
        # TeX has no combining accents, which is how macOS spells them in file names.
        part = unicodedata.normalize("NFC", part).translate(_latex_escapes())
        return _LIGATURE.sub(r"\g<0>\\kern0pt{}", part)

    return _typeset(text, escaped)


def plot_text(text: str) -> str:
    """Escape for matplotlib, which typesets $...$ and hides labels that start with `_`."""
    import matplotlib as mpl

    if mpl.rcParams["text.usetex"]:
        return latex_text(text)
    dollar = r"\$" if mpl.rcParams["text.parse_math"] else "$"
    line = _typeset(text, lambda part: part.replace("$", dollar))
    return f" {line}" if line.startswith("_") else line


def _typeset(text: str, escaped: Callable[[str], str], formula: Callable[[str], str] = str) -> str:
    parts = [one_line(part) for part in pieces(text)]
    parts[::2] = map(escaped, parts[::2])
    parts[1::2] = (f"${formula(part)}$" for part in parts[1::2])
    return "".join(parts)


@functools.cache
def _latex_escapes() -> dict[int, str]:
    """TeX's own signs, and mathematical symbols. Letters are left to the document's fonts."""
    from pylatexenc.latexencode import get_builtin_uni2latex_dict, unicode_to_latex

    macros = get_builtin_uni2latex_dict()
    wanted = (code for code, macro in macros.items() if code < 128 or "ensuremath" in macro)
    return {code: unicode_to_latex(chr(code)) for code in wanted} | str.maketrans(_LATEX_GUARDS)
