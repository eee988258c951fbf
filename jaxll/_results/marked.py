"""Text in which the user has marked some parts as mathematics."""

import re
from collections.abc import Iterable
from typing import Self

_FORMULA = re.compile(r"(?<!\\)\$(.+?)(?<!\\)\$", re.DOTALL)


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
        if len(re.findall(r"(?<!\\)\$", text)) % 2:
            raise ValueError(f"Math({text!r}) has a $ without its partner; a dollar sign is \\$")
        return super().__new__(cls, text if "$" in text or not text else f"${text}$")


def pieces(text: str) -> list[str]:
    """Split it into text and formulas in turn, starting with text."""
    if not isinstance(text, Math):
        return [text]
    parts = _FORMULA.split(text)
    parts[::2] = [part.replace(r"\$", "$") for part in parts[::2]]
    return parts


def joined(separator: str, texts: Iterable[str]) -> str:
    """Join the texts that are not empty, keeping apart what is mathematics and what is not."""
    texts = [text for text in texts if text]
    if not any(isinstance(text, Math) for text in texts):
        return separator.join(texts)
    marked = (text if isinstance(text, Math) else text.replace("$", r"\$") for text in texts)
    return Math(separator.join(marked))
