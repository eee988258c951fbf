"""`jaxll list`."""

import inspect
import textwrap
from typing import Annotated

from typer import Argument

from jaxll._core.spelling import match
from jaxll._experiments.catalogue import Maker, built_ins

_KINDS = {"learners": "learner", "environments": "environment", "metrics": "metric"}


def list_names(
    name: Annotated[
        str | None, Argument(help="'learners', 'environments', 'metrics', or one name to describe.")
    ] = None,
) -> None:
    """Show the learners, environments and metrics that can be named."""
    groups = {title: built_ins(kind) for title, kind in _KINDS.items()}
    makers = {known: maker for group in groups.values() for known, maker in group.items()}
    if name is not None:
        advice = "`jaxll list` shows the names"
        name = match(name, [*groups, "envs", *makers], what="name", where="list", advice=advice)
    if name in makers:
        print(f"{_usage(name, makers[name])}\n\n{inspect.getdoc(makers[name])}")
        return
    for title, group in groups.items():
        if name is None or title.startswith(name[:3]):
            print(title.capitalize())
            for known, maker in group.items():
                summary = (inspect.getdoc(maker) or "").partition("\n")[0]
                print(textwrap.fill(f"  {_usage(known, maker)}", 100, subsequent_indent=" " * 10))
                print(f"      {summary}")
            print()
    print("`jaxll list NAME` describes one. Name your own as module:Name.")


def _usage(name: str, maker: Maker) -> str:
    arguments = [
        key if parameter.default is parameter.empty else f"{key}={_short(parameter.default)}"
        for key, parameter in inspect.signature(maker).parameters.items()
    ]
    return f"{name}({', '.join(arguments)})"


def _short(default: object) -> str:
    return repr(default) if len(repr(default)) < 30 and "\n" not in repr(default) else "..."
