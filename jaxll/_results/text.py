"""Escaping, so that a user's text stays text in a spreadsheet, a document, a plot or a terminal."""

import re
import unicodedata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if letter.isupper() else name


# pdfLaTeX stops at these characters. It knows accents and signs such as ± and €.
_MATH = {
    **{letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"},
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "√": "surd", "ℓ": "ell"},  # noqa: RUF001
}
_LATEX = str.maketrans(
    {
        **{mark: rf"\ensuremath{{\{name}}}" for mark, name in _MATH.items()},
        "\u2212": r"\ensuremath{-}",
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, the line break before it would take these for its options.
        "[": "{[}",
        "*": "{*}",
    }
)
# TeX's fonts join these pairs into a dash, a quotation mark or an inverted mark.
_LIGATURE = re.compile(r"([-,'`])(?=\1)|[!?](?=`)")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def one_line(text: Any) -> str:
    """With line breaks and other control characters turned into spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", str(text))


def csv_text(cell: Any) -> Any:
    """Text that a spreadsheet would take for a formula gains a leading apostrophe."""
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    # The csv module leaves a bare carriage return unquoted, and so lets it start a row.
    cell = re.sub(r"\r\n?", "\n", cell)
    return f"'{cell}" if is_formula else cell


def csv_table(frame: "pd.DataFrame") -> str:
    """A frame's columns, without its index, as CSV in which no cell or header is a formula."""
    # Arrow's strings are of kind U.
    safe = frame.apply(lambda cells: cells.map(csv_text) if cells.dtype.kind in "OU" else cells)
    return safe.rename(columns=csv_text).to_csv(index=False, lineterminator="\n")


def markdown_text(text: Any) -> str:
    # An underscore between two letters or digits has no meaning in Markdown.
    return re.sub(r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(text))


def latex_text(text: Any) -> str:
    # TeX has no combining accents, which is how macOS spells them in file names.
    escaped = unicodedata.normalize("NFC", one_line(text)).translate(_LATEX)
    return _LIGATURE.sub(r"\g<0>\\kern0pt{}", escaped)


def plot_text(text: Any) -> str:
    """For matplotlib, which typesets $...$ and hides labels that start with an underscore."""
    import matplotlib as mpl

    if mpl.rcParams["text.usetex"]:
        return latex_text(text)
    line = one_line(text)
    if mpl.rcParams["text.parse_math"]:
        line = line.replace("$", r"\$")
    return f" {line}" if line.startswith("_") else line
