"""The options that commands share, and those of the commands that read a user's table.

An option is declared as `Annotated[type, help]`, and then perhaps a name for its value; or as
typer declares it, if it needs more.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from jaxll._archive.files import is_taken
from jaxll._cli.output import FIGURE_SUFFIXES

_CSV = (".csv", ".txt", "")
_SUFFIXES = {"save_weights": _CSV, "save_forecast": _CSV, "save_plot": FIGURE_SUFFIXES}
_READING = ("blanks", "experts", "index", "keep_order", "sheet", "header", "decimal", "encoding")
_FOR_FORECASTS = (
    *("series", "loss", "quantile", "gradient", "delay", "block"),
    *("state", "save_forecast", "save_plot"),
)
_LEARNER = (
    "A name from `jaxll list`, with any parameters, as in 'hedge(rate=0.5)'. "
    "By default ada-hedge, or adaptive-lifelong for a table of tasks."
)
_COLUMNS = "A long table's column, as in task=site or expert=model."

Ends = tuple[float, float] | None
Several = list[str] | None
Overwrite = Annotated[bool, "Replace files that already exist."]
Record = Annotated[Several, "Also record this, as in 'quantile-regret(0.1)'; repeatable.", "METRIC"]
SameCode = Annotated[bool, "Vouch that your own code computes what it did when stored."]


@dataclasses.dataclass(kw_only=True)
class TableOptions:
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, xlsx, Parquet, npy or npz file.")]
    json: Annotated[bool, "Print one JSON object."] = False
    target: Annotated[str | None, "The column to predict; the others are then forecasts."] = None
    loss: Annotated[str | None, "square (the default), absolute, percentage or pinball."] = None
    quantile: Annotated[float | None, "For the pinball loss; 0.5 by default."] = None
    loss_range: Annotated[Ends, "By default 0 1; forecasts need none.", "LOW HIGH"] = None
    rescale: Annotated[bool, "Map the losses onto 0 to 1."] = False
    clip: Annotated[bool, "Clip the losses to the loss range."] = False
    blanks: Annotated[str, "What an empty or NA cell means.", "error|asleep"] = "error"
    na: Annotated[Several, "A cell that is blank, as in --na=-999; repeat for more.", "TEXT"] = None
    experts: Annotated[Several, "Use only this column; repeat for more.", "NAME"] = None
    index: Annotated[Several, "A column that labels the rows; repeat for more.", "NAME"] = None
    keep_order: Annotated[bool, "Play the rows as they stand, not by date."] = False
    columns: Annotated[Several, _COLUMNS, "ROLE=NAME"] = None
    sheet: Annotated[str | None, "The sheet of a workbook, or array of an npz."] = None
    header: Annotated[int | None, "The header's line, or 0 for none."] = None
    decimal: Annotated[str | None, "The decimal mark, . or ,"] = None
    encoding: Annotated[str | None, "As in cp1251 or shift_jis."] = None

    def reading(self) -> dict[str, Any]:
        """Pick the reader's arguments, and refuse the options that would have no effect."""
        pairs = [pair.partition("=") for pair in self.columns or ()]
        if not all(name for _, _, name in pairs):
            raise ValueError("--columns takes ROLE=NAME, as in --columns task=site")
        common = {name: getattr(self, name) for name in _READING} | {"na": self.na or ()}
        common["columns"] = {role.strip().lower(): name for role, _, name in pairs}
        if self.target is not None:
            return common | {"target": self.target}
        for name in _FOR_FORECASTS:
            if (given := getattr(self, name, None)) is not None and given is not False:
                raise ValueError(f"{_flag(name)} is for forecasts, so it needs --target")
        ranges = {"rescale": self.rescale, "clip": self.clip}
        return common | ranges | {"loss_range": self.loss_range or (0, 1)}

    def scoring(self) -> dict[str, Any]:
        """Pick the arguments that say how forecasts are scored."""
        names = ("quantile", "loss_range", "rescale", "clip")
        return {"loss": self.loss or "square"} | {name: getattr(self, name) for name in names}


@dataclasses.dataclass(kw_only=True)
class ReplayOptions(TableOptions):
    learner: Annotated[Several, _LEARNER, "NAME"] = None
    key: Annotated[int, "For bandit draws and learners that draw at random."] = 0
    record: Record = None
    series: Annotated[str | None, "The column that tells several series apart."] = None
    gradient: Annotated[bool, "Use the gradient trick, to compete with mixed forecasts."] = False
    delay: Annotated[int | None, "Steps before a block whose targets are not yet known; 0."] = None
    block: Annotated[int | None, "Steps that are forecast at once, such as 24 hours; 1."] = None
    state: Annotated[Path | None, "Go on from this file, or start it, and add the new rows."] = None
    same_code: SameCode = False
    save_weights: Annotated[Path | None, "Write the weights played to this CSV."] = None
    save_forecast: Annotated[Path | None, "Write the combined forecast to this CSV."] = None
    save_plot: Annotated[Path | None, "Draw the weights and losses to this png or pdf."] = None
    overwrite: Overwrite = False

    def method(self) -> dict[str, Any]:
        return self.scoring() | {"gradient": self.gradient, "key": self.key}

    def timing(self) -> dict[str, Any]:
        return {"delay": self.delay or 0, "block": 1 if self.block is None else self.block}

    def check(self) -> None:
        """Refuse, before any work, options that clash and a path that would lose a file."""
        if len(self.learner or ()) > 1:
            raise ValueError("replay takes one --learner; run it once for each")
        if self.save_plot and self.series is not None:
            raise ValueError("--save-plot draws one series, so drop it or --series")
        if self.state and (self.series is not None or self.keep_order):
            raise ValueError("--state holds one series in order, so drop --series and --keep-order")
        if self.same_code and self.state is None:
            raise ValueError("--same-code is about a saved state, so it needs --state")
        if self.record and self.target is not None:
            raise ValueError("--record is for a table of losses; drop it, or --target")
        taken = [self.file.resolve()]
        for name in (name for name in ("state", *_SUFFIXES) if getattr(self, name)):
            path, suffixes = getattr(self, name), _SUFFIXES.get(name)
            if path.resolve() in taken or (path.exists() and path.samefile(self.file)):
                raise ValueError(f"{path} is the input or another output; choose another name")
            if suffixes and path.suffix.lower() not in suffixes:
                raise ValueError(f"{path} has the wrong suffix; end it in {suffixes[0]}")
            if not path.parent.is_dir():
                raise ValueError(f"{path}: the folder {path.parent} does not exist")
            if name != "state" and is_taken(path) and not self.overwrite:
                raise ValueError(f"{path} exists; choose another name, or pass --overwrite")
            taken.append(path.resolve())


def for_typer(function: Callable[..., None]) -> Callable[..., None]:
    """Spell out a command's options. If it takes `options`, they are the fields of that class."""
    kind = function.__annotations__.get("options")

    @functools.wraps(function)
    def command(**given: object) -> None:
        return function(kind(**given)) if kind else function(**given)

    declared = map(_as_option, inspect.signature(kind or function).parameters.values())
    own_first = sorted(declared, key=lambda one: one.name not in (kind or function).__annotations__)
    command.__annotations__ = {}  # or typer would prefer them to the signature
    command.__signature__ = inspect.Signature(own_first)  # type: ignore[attr-defined]
    return command


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, text, *metavar = get_args(parameter.annotation)
    if not isinstance(text, str):
        return parameter
    option = typer.Option(_flag(parameter.name), help=text, metavar="".join(metavar) or None)
    return parameter.replace(annotation=Annotated[kind, option])


def _flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")
