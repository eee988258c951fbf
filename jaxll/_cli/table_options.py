"""The options with which a command reads a user's table."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


File = Annotated[Path, typer.Argument(help="A CSV, TSV, xlsx, Parquet, npy or npz file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Target = Annotated[str | None, _option("The column to predict; the others are then forecasts.")]
Series = Annotated[str | None, _option("The column that tells several series apart.")]
Loss = Annotated[str | None, _option("square (the default), absolute, percentage or pinball.")]
Quantile = Annotated[float | None, _option("For the pinball loss; 0.5 by default.")]
LossRange = Annotated[
    tuple[float, float] | None,
    _option("By default 0 1; forecasts need none.", metavar="LOW HIGH"),
]
Rescale = Annotated[bool, _option("Map the losses onto 0 to 1.", "--rescale")]
Clip = Annotated[bool, _option("Clip the losses to the loss range.", "--clip")]
Blanks = Annotated[str, _option("What an empty or NA cell means.", metavar="error|asleep")]
Na = Annotated[
    list[str] | None,
    _option("A cell that is a blank, as in --na=-999; repeat for more.", "--na", metavar="TEXT"),
]
Experts = Annotated[
    list[str] | None, _option("Use only this column; repeat for more.", "--experts", metavar="NAME")
]
Index = Annotated[
    list[str] | None, _option("A column that labels the rows; repeat for more.", metavar="NAME")
]
KeepOrder = Annotated[bool, _option("Play the rows as they stand, not by date.", "--keep-order")]
Columns = Annotated[
    list[str] | None,
    _option(
        "A long table's column, as in task=site or expert=model.", "--columns", metavar="ROLE=NAME"
    ),
]
Sheet = Annotated[str | None, _option("The sheet of a workbook, or array of an npz.")]
Header = Annotated[int | None, _option("The header's line, or 0 for none.")]
Decimal = Annotated[str | None, _option("The decimal mark, . or ,")]
Encoding = Annotated[str | None, _option("As in cp1251 or shift_jis.")]


_READING = ("blanks", "experts", "index", "keep_order", "sheet", "header", "decimal", "encoding")
_FOR_FORECASTS = (
    *("series", "loss", "quantile", "gradient", "delay", "block"),
    *("state", "save_forecast", "save_plot"),
)


def reading(*, target: str | None, **given: Any) -> dict[str, Any]:
    """Pick the reader's arguments from a command's, and refuse those that would have no effect."""
    pairs = [pair.partition("=") for pair in given["columns"] or ()]
    if not all(name for _, _, name in pairs):
        raise ValueError("--columns takes ROLE=NAME, as in --columns task=site")
    common = {name: given[name] for name in _READING} | {
        "na": given["na"] or (),
        "columns": {role.strip().lower(): name for role, _, name in pairs},
    }
    if target is not None:
        return common | {"target": target, "series": given.get("series")}
    for name in _FOR_FORECASTS:
        if given.get(name) is not None and given[name] is not False:
            raise ValueError(f"--{name.replace('_', '-')} is for forecasts, so it needs --target")
    ranges = {name: given[name] for name in ("rescale", "clip")}
    return common | ranges | {"loss_range": given["loss_range"] or (0, 1)}
