"""`jaxll replay` and `jaxll certify`: a user's own table, from the command line."""

import json

import typer

import jaxll
from jaxll._cli.table_options import ReplayOptions, TableOptions, with_options
from jaxll._results.text import one_line


@with_options
def replay(options: ReplayOptions) -> None:
    """Run a learner over your table of losses or forecasts."""
    options.check()
    from jaxll._cli.replay_reports import replay_forecasts, replay_losses
    from jaxll._cli.replay_text import as_text

    report = replay_losses(options) if options.target is None else replay_forecasts(options)
    text = json.dumps(report, allow_nan=False) if options.json else as_text(report)
    _print(report["notes"], text)


@with_options
def certify(options: TableOptions) -> None:
    """Say who is best in your table, from which round on, and by what gap."""
    if options.target is None:
        table = jaxll.data.read_losses(options.file, **options.reading())
        notes = table.notes
    else:
        from jaxll.data._scoring import Rules, own_losses

        forecasts = jaxll.data.read_forecasts(options.file, **options.reading())
        table, notes = own_losses(forecasts, Rules.checked(gradient=False, **options.scoring()))
    certificate = jaxll.certify(table.to_env())
    best_name = None if certificate.best is None else table.names[certificate.best]
    added = {"best_name": best_name, "tau": certificate.tau(0), "table_notes": notes}
    text = json.dumps(certificate.to_dict() | added) if options.json else str(certificate)
    _print(notes, text)


def _print(notes: tuple[str, ...], text: str) -> None:
    for note in notes:
        typer.echo(f"jaxll: note: {one_line(note)}", err=True)
    typer.echo(text)
