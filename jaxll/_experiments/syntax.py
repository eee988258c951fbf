"""Text into plain values: TOML, and calls such as `hedge(rate=0.5)`. Nothing is evaluated."""

import ast
import re
import tomllib
from itertools import accumulate
from typing import Any

MAX_DEPTH = 32
BACKSLASH_ADVICE = "; TOML takes a backslash in double quotes for an escape, so write paths with /"

_TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"
_CAUSES = {
    "\xa0": "; it has a non-breaking space",
    "\u201c\u201d\u2018\u2019": "; it has curly quotes",
    "\\": BACKSLASH_ADVICE,
}
# No part of these can backtrack, so they take linear time on any text.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_STRING_OR_IMPORT_PATH = re.compile(
    rf"{_STRING_OR_COMMENT.pattern}|(?<=[(\[=,]) *+(?P<path>[\w.]++:[A-Za-z_][\w.]*+)", re.DOTALL
)
_LONG_DOTTED_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MAX_DEPTH - 1}}}")


def parse_toml(text: str) -> dict[str, Any]:
    # tomllib's memory grows as the square of a dotted key's length, so those are refused first.
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if found := _LONG_DOTTED_KEY.search(bare):
        line = bare.count("\n", 0, found.start()) + 1
        raise ValueError(f"the key in line {line} {_TOO_DEEP}")
    try:
        table = tomllib.loads(text)
        _descend(table, MAX_DEPTH)
    except RecursionError:
        raise ValueError(f"the file {_TOO_DEEP}") from None
    except ValueError as error:
        raise ValueError(f"this is not valid TOML: {error}{_culprit(text, error)}") from None
    return table


def _descend(node: object, levels: int) -> None:
    """Raise as tomllib does when it runs out of stack. Headings, dots and brackets add up."""
    if isinstance(node, dict | list):
        if levels < 0:
            raise RecursionError
        for inner in node.values() if isinstance(node, dict) else node:
            _descend(inner, levels - 1)


def parse_call(text: str, where: str) -> tuple[str, list[object], dict[str, object]]:
    """Split `name(arguments)`. An argument is a literal, or else the text of a description."""
    name, bracket, rest = text.partition("(")
    rest = bracket + rest
    brackets = re.findall(r"[][(){}]", _STRING_OR_COMMENT.sub("", rest))
    if max(accumulate(1 if mark in "([{" else -1 for mark in brackets), default=0) > MAX_DEPTH:
        raise ValueError(f"{where} {_TOO_DEEP}")
    if "{" not in rest:  # in braces, a colon follows a key
        rest = _STRING_OR_IMPORT_PATH.sub(_dotted, rest)
    try:
        match ast.parse(f"f{rest or '()'}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=positional, keywords=keywords):
                values = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
                if len(values) == len(keywords):
                    return name.strip(), [_literal(node) for node in positional], values
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass  # the last two are how Python's parser refuses a chain of operators
    raise ValueError(f"{where}: cannot read {text!r}; an example is 'hedge(rate=0.5)'")


def _dotted(found: re.Match[str]) -> str:
    """Rewrite `module:Name` in the spelling that Python's parser reads."""
    return found["path"].replace(".py:", ":").replace(":", ".") if found["path"] else found[0]


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except (TypeError, ValueError):
        text = ast.unparse(node).replace(" - ", "-")
        return {"true": True, "false": False}.get(text, text)


def _culprit(text: str, error: ValueError) -> str:
    """Quote the faulty line, with its likely cause. tomllib gives the line only in its message."""
    number = re.search(r"at line (\d+)", str(error))
    if number is None:
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip(" \t")
    cause = next((advice for marks, advice in _CAUSES.items() if {*marks} & {*line}), "")
    return f": {line[:80]!r}{cause}"
