"""Finding the user's own class and line behind an error."""

import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator

import jax

from jaxll._core.leaves import users_parts

_LIBRARIES = {"jaxll", "jax", "jaxlib", "equinox", "optax", "numpy", "scipy", "pandas"}
_REMEDIES: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: "a Python `if`, `and` or `while` cannot read a traced "
    "value; use jnp.where or jax.lax.cond",
    jax.errors.TracerArrayConversionError: "NumPy cannot read a traced value; use jax.numpy, as "
    "in jnp.asarray(table)[round.index]",
    jax.errors.TracerIntegerConversionError: "a traced value cannot index a list or count a "
    "Python loop; index a jax.numpy array, or use jax.lax.fori_loop",
    jax.errors.NonConcreteBooleanIndexError: "a traced mask cannot pick entries; use jnp.where",
    jax.errors.ConcretizationTypeError: "a traced value cannot become a Python number or a "
    "shape; keep it an array, and declare sizes with equinox.field(static=True)",
}


class UntraceableError(ValueError):
    """A user's code asked for the number in a traced value."""


def is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def author(whole: object, kind: type = object) -> str:
    """Name the outermost class of the user's own, which is the likeliest cause; else the whole."""
    return type([*users_parts(whole, kind), whole][0]).__name__


def quoted(file: str, line: int) -> str:
    """A line of source, as a traceback shows it."""
    return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


def first_users_file(files: Iterable[str]) -> str | None:
    modules = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    folders = tuple(folder for module in modules for folder in module.__path__)
    return next((file for file in files if not file.startswith(folders)), None)


@contextlib.contextmanager
def naming_the_line() -> Iterator[None]:
    """Turns JAX's pages about a tracer into the user's method, its line and the remedy."""
    try:
        yield
    except tuple(_REMEDIES) as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [pair for pair in frames if not is_library(pair[0].f_globals.get("__name__"))]
        if not own:
            raise
        (method, _), (frame, line) = own[0], own[-1]
        remedy = next(text for kind, text in _REMEDIES.items() if isinstance(error, kind))
        raise UntraceableError(
            f"{method.f_code.co_qualname} cannot be compiled: {remedy}. To step through it with "
            f"real numbers, run under jax.disable_jit(){quoted(frame.f_code.co_filename, line)}"
        ) from None
