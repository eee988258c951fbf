"""`jaxll replay` and `jaxll certify`: a user's own table, from the command line."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxll._cli import table_options as options
from jaxll._cli.output import reserved
from jaxll._cli.replay_text import as_text
from jaxll._cli.run import Overwrite, Record, SameCode, typed_record, use_cache
from jaxll._experiments.names import make_learner
from jaxll._results.text import csv_table, one_line

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from jaxll.data._reports import Report

_CSV = (".csv", ".txt", "")
_IMAGES = (".png", ".pdf", ".svg")

LearnerName = Annotated[
    list[str] | None,
    typer.Option(
        help="A name from `jaxll list`, with any parameters, as in 'hedge(rate=0.5)'. "
        "By default ada-hedge, or adaptive-lifelong for a table of tasks."
    ),
]
Gradient = Annotated[
    bool,
    typer.Option(
        "--gradient", help="Use the gradient trick, to compete with mixtures of forecasts."
    ),
]
Key = Annotated[int, typer.Option(help="For bandit draws and learners that draw at random.")]
WeightsFile = Annotated[Path | None, typer.Option(help="Write the weights played to this CSV.")]
ForecastFile = Annotated[Path | None, typer.Option(help="Write the combined forecast to this CSV.")]
PlotFile = Annotated[
    Path | None, typer.Option(help="Draw the forecasts' weights and losses to this png or pdf.")
]
Delay = Annotated[
    int | None, typer.Option(help="Steps before a block whose targets are not yet known; 0.")
]
Block = Annotated[
    int | None, typer.Option(help="Steps that are forecast at once, such as 24 hours; 1.")
]
State = Annotated[
    Path | None, typer.Option(help="Go on from this file, or start it, and add the new rows to it.")
]


def replay(
    file: options.File,
    learner: LearnerName = None,
    key: Key = 0,
    as_json: options.Json = False,
    save_weights: WeightsFile = None,
    record: Record = None,
    target: options.Target = None,
    series: options.Series = None,
    loss: options.Loss = None,
    quantile: options.Quantile = None,
    gradient: Gradient = False,
    delay: Delay = None,
    block: Block = None,
    state: State = None,
    same_code: SameCode = False,
    save_forecast: ForecastFile = None,
    save_plot: PlotFile = None,
    overwrite: Overwrite = False,
    loss_range: options.LossRange = None,
    rescale: options.Rescale = False,
    clip: options.Clip = False,
    blanks: options.Blanks = "error",
    na: options.Na = None,
    experts: options.Experts = None,
    index: options.Index = None,
    keep_order: options.KeepOrder = False,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Run a learner over your table of losses or forecasts."""
    reading = options.reading(**locals())
    if learner and len(learner) > 1:
        raise ValueError("replay takes one --learner; run it once for each")
    if save_plot and series is not None:
        raise ValueError("--save-plot draws one series; drop it, or keep one series in the file")
    if same_code and state is None:
        raise ValueError("--same-code is about a saved state, so it needs --state")
    if record and target is not None:
        raise ValueError("--record is for a table of losses; drop it, or --target")
    name = learner[0] if learner else None
    outputs = [(save_weights, _CSV), (save_forecast, _CSV), (save_plot, _IMAGES)]
    _check_outputs(file, state, outputs, overwrite)
    if target is None:
        report = _replay_losses(file, reading, name, key, save_weights, record)
    else:
        from jaxll._cli.replay_forecasts import backtest, go_on

        method: dict[str, Any] = {"loss": loss or "square", "quantile": quantile, "key": key}
        method |= {"gradient": gradient, "loss_range": loss_range, "rescale": rescale, "clip": clip}
        timing = {"delay": delay or 0, "block": 1 if block is None else block}
        name = name or "ada-hedge"
        use_cache(None)
        made = make_learner(name, where="--learner")
        if state is None:
            replayed = backtest(made, file, reading, method, timing)
        else:
            with reserved(state.parent, [state.name], option="--state"):
                replayed = go_on(made, file, state, reading, method, timing, same_code)
        report = replayed.report | {"learner": name, "loss": method["loss"]}
        if save_forecast:
            _save(replayed.forecasts(), save_forecast)
        if save_weights:
            _save(replayed.weights(), save_weights)
        if save_plot:
            replayed.save_plot(save_plot)
    _print_notes(report["notes"])
    typer.echo(json.dumps(report, allow_nan=False) if as_json else as_text(report))


def _replay_losses(
    file: Path,
    reading: dict[str, Any],
    name: str | None,
    key: int,
    save_weights: Path | None,
    record: list[str] | None,
) -> "Report":
    import jaxll
    from jaxll.data import _reports as reports

    table = jaxll.data.read_losses(file, **reading)
    use_cache(None)
    name = name or ("ada-hedge" if table.tasks is None else "adaptive-lifelong")
    learner = make_learner(name, where="--learner")
    played = jaxll.replay(learner, table, key=key, record=typed_record(record))
    if save_weights:
        _save(reports.weights_frame(table, played), save_weights)
    report = reports.loss_report(table, played) | {"learner": name}
    if record:
        asked = {field: saves for field, saves in played.metrics.items() if field not in report}
        report["metrics"] = {field: _as_json(saves[-1]) for field, saves in asked.items()}
    return report


def _as_json(values: "ArrayLike") -> object:
    import numpy as np

    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def certify(
    file: options.File,
    as_json: options.Json = False,
    target: options.Target = None,
    loss: options.Loss = None,
    quantile: options.Quantile = None,
    loss_range: options.LossRange = None,
    rescale: options.Rescale = False,
    clip: options.Clip = False,
    blanks: options.Blanks = "error",
    na: options.Na = None,
    experts: options.Experts = None,
    index: options.Index = None,
    keep_order: options.KeepOrder = False,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Say who is best in your table, from which round on, and by what gap."""
    reading = options.reading(**locals())

    import jaxll

    if target is None:
        table = jaxll.data.read_losses(file, **reading)
    else:
        from jaxll.data._own_losses import own_losses
        from jaxll.data._scoring import Loss

        forecasts = jaxll.data.read_forecasts(file, **reading)
        named = Loss.named(loss or "square", quantile)
        table = own_losses(forecasts, named, loss_range, rescale=rescale, clip=clip)
    certificate = jaxll.certify(table.to_env())
    _print_notes(table.notes)
    if not as_json:
        typer.echo(str(certificate))
        return
    best_name = None if certificate.best is None else table.names[certificate.best]
    added = {"best_name": best_name, "tau": certificate.tau(0), "table_notes": table.notes}
    typer.echo(json.dumps(certificate.to_dict() | added))


def _check_outputs(
    source: Path,
    state: Path | None,
    outputs: Sequence[tuple[Path | None, tuple[str, ...]]],
    overwrite: bool,
) -> None:
    """Refuse, before any work, a path that would lose a file. Each comes with its suffixes."""
    from jaxll._archive.files import is_taken

    taken = [source.resolve()]
    for path, suffixes in [(state, ()), *outputs]:
        if path is None:
            continue
        if path.resolve() in taken or (path.exists() and path.samefile(source)):
            raise ValueError(f"{path} is the input or another output; choose another name")
        if suffixes and path.suffix.lower() not in suffixes:
            kind = suffixes[0]
            raise ValueError(f"{path} would be written as {kind[1:].upper()}, so name it {kind}")
        if not path.parent.is_dir():
            raise ValueError(f"{path}: the folder {path.parent} does not exist")
        if path is not state and is_taken(path) and not overwrite:
            raise ValueError(f"{path} exists; choose another name, or pass --overwrite")
        taken.append(path.resolve())


def _save(frame: "pd.DataFrame", path: Path) -> None:
    from jaxll._results.tables import deliver

    deliver(csv_table(frame), path)


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        typer.echo(f"jaxll: note: {one_line(note)}", err=True)
