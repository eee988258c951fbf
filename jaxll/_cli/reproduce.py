"""`jaxll reproduce`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxll._cli import output
from jaxll._cli.run import Cache, Overwrite, use_cache
from jaxll._core.spelling import match
from jaxll._reproduce import TITLES

_FOLDER = Path("jaxll-figures")


def reproduce(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Figures; by default all.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Preview with fewer runs.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help=f"The folder to fill; by default {_FOLDER}.")
    ] = None,
    only_list: Annotated[bool, Option("--list", help="Name the figures and exit.")] = False,
    overwrite: Overwrite = False,
    cache: Cache = None,
) -> None:
    """Draw the theorems against measured regret, each figure with its data."""
    wording = {"what": "figure", "where": "NAME", "advice": "see `jaxll reproduce --list`"}
    chosen = list(dict.fromkeys(match(name, TITLES, **wording) for name in names or TITLES))
    if only_list:
        width = max(map(len, chosen))
        print("\n".join(f"{name:{width}}  {TITLES[name]}" for name in chosen))
        return
    folder = out or _FOLDER
    files = [f"{name}.{kind}" for name in chosen for kind in ("png", "csv")]
    files += ["league.md"] if "league" in chosen else []
    output.check_free(folder, files, overwrite=overwrite)
    with output.reserved(folder, [f"{name}.png" for name in chosen]):
        if quick:
            _compile_faster()
        use_cache(cache)

        from jaxll._reproduce.output import write_all

        write_all(chosen, folder, quick=quick)
    print(f"Brackets hold 95% confidence intervals. Wrote {len(files)} files to {folder}.")


def _compile_faster() -> None:
    """Spend less on compiling, which is most of a preview and runs on busy cores already."""
    if "jax" in sys.modules:
        return
    from importlib.metadata import version

    flags = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
    if version("jaxlib").startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"  # later versions abort on it
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
