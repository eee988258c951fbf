"""The command line. Commands import JAX only when they run, so that `--help` is instant."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from jaxll import __version__
from jaxll._cli import commands, output
from jaxll._cli.options import for_typer
from jaxll._results.text import one_line

# Click's UsageError, which typer does not export.
_UsageError: Any = typer.BadParameter.__base__
_SHOWN = 600

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in commands.ALL:
    app.command(_command.__name__.rstrip("_"))(for_typer(_command))


@app.callback(invoke_without_command=True)
def _jaxll(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Online learning with expert advice and lifelong learning, batched in JAX."""
    if version or context.invoked_subcommand is None:
        print(f"jaxll {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status. A failure is one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale may lack ± or a user's letters
    # XLA logs each failure that it also raises, and on some processors each use of the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Importing and tracing make objects that stay, and each collection would walk through them.
    gc.set_threshold(50_000)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = output.note
            return app(arguments, prog_name="jaxll", standalone_mode=False) or 0
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "jaxll"
        return _fail(f"{error.format_message()} (see `{command} --help`)", 2)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
    except MemoryError:
        return _fail("out of memory; use fewer seeds, saves or recorded fields", 1)
    except (ValueError, OverflowError, ImportError) as error:
        return _fail(error, 1)
    except (typer.Abort, KeyboardInterrupt):
        return _fail("interrupted", 130)
    except RuntimeError as error:
        # A device out of memory, or a coordinator out of reach. JAX may not be imported yet.
        if type(error).__name__ != "JaxRuntimeError":
            raise
        return _fail(error, 1)


def _fail(message: object, status: int) -> int:
    line = one_line(message)
    if len(line) > 2 * _SHOWN:  # it quotes a long input; the cause and the advice are at its ends
        line = f"{line[:_SHOWN]} ... {line[-_SHOWN:]}"
    print(f"jaxll: error: {line}", file=sys.stderr)
    return status
