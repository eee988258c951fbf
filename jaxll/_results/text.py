"""Escaping, so that a user's text stays text in a spreadsheet, a document, a plot or a terminal."""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pandas as pd

_DOLLAR = re.compile(r"(?<!\\)\$")
# At the start of a row, the line break before it would take [ and * for its options. TeX's default
# font has a dash in the place of the bar.
_LATEX_GUARDS = {"[": "{[}", "*": "{*}", "|": r"\textbar{}"}
# TeX's fonts join these pairs into a dash, a quotation mark or an inverted mark.
_LIGATURE = re.compile(r"([-,'`])(?=\1)|[!?](?=`)")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Math(str):
    r"""A name whose `$...$` parts are typeset in tables and figures. Other names stay text.

    What lies outside the dollars is still text, in which `\$` is a dollar sign. Without any
    dollars, the whole is mathematics. Give it in `labels=`, since a saved result keeps only text.

    >>> import jaxll
    >>> labels = {"env.tau": jaxll.Math(r"\tau^*"), "fast": jaxll.Math(r"Hedge, $\eta = 1$")}
    """

    def __new__(cls, text: str) -> Self:
        if not isinstance(text, str):
            raise ValueError(f"Math takes a string of TeX, got {type(text).__name__}")
        if len(_DOLLAR.findall(text)) % 2:
            raise ValueError(f"Math({text!r}) has a $ without its partner; a dollar sign is \\$")
        return super().__new__(cls, text if "$" in text or not text else f"${text}$")


def joined(separator: str, *texts: str) -> str:
    """Join the texts that are not empty, keeping apart what is mathematics and what is not."""
    if not any(isinstance(text, Math) for text in texts if text):
        return separator.join(filter(None, texts))
    marked = (text if isinstance(text, Math) else text.replace("$", r"\$") for text in texts)
    return Math(separator.join(filter(None, marked)))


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
    """Write a frame's columns, without its index, as CSV in which nothing is a formula."""
    # Arrow's strings are of kind U.
    safe = frame.apply(lambda cells: cells.map(csv_text) if cells.dtype.kind in "OU" else cells)
    return safe.rename(columns=csv_text).to_csv(index=False, na_rep=nan, lineterminator="\n")


def markdown_text(text: str) -> str:
    # An underscore between two letters or digits has no meaning. A bar would end a table's cell.
    return typeset(
        text,
        lambda part: re.sub(r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", part),
        lambda formula: formula.replace(r"\|", r"\Vert{}").replace("|", r"\vert{}"),
    )


def latex_text(text: str) -> str:
    def escaped(part: str) -> str:
        # TeX has no combining accents, which is how macOS spells them in file names.
        part = unicodedata.normalize("NFC", part).translate(_latex_escapes())
        return _LIGATURE.sub(r"\g<0>\\kern0pt{}", part)

    return typeset(text, escaped)


def typeset(text: str, escaped: Callable[[str], str], formula: Callable[[str], str] = str) -> str:
    """Put text on one line and escape it, except for the formulas of a `Math`."""
    if not isinstance(text, Math):
        return escaped(one_line(text))
    parts = _DOLLAR.split(one_line(text))
    parts[::2] = (escaped(part.replace(r"\$", "$")) for part in parts[::2])
    parts[1::2] = (f"${formula(part)}$" for part in parts[1::2])
    return "".join(parts)


@functools.cache
def _latex_escapes() -> dict[int, str]:
    """Map TeX's own signs and mathematical symbols. Letters are left to the document's fonts."""
    from pylatexenc.latexencode import get_builtin_uni2latex_dict, unicode_to_latex

    macros = get_builtin_uni2latex_dict()
    wanted = (code for code, macro in macros.items() if code < 128 or "ensuremath" in macro)
    return {code: unicode_to_latex(chr(code)) for code in wanted} | str.maketrans(_LATEX_GUARDS)
