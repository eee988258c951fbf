"""Import paths in descriptions. A file alone must run no code, so what it may name is narrow."""

import contextlib
import dataclasses
import functools
import importlib.machinery
import importlib.util
import inspect
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from jaxll._experiments.catalogue import KINDS, builds


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a description comes from, and so what it may import."""

    folder: Path = Path()
    allowed: tuple[str, ...] | None = None
    """Modules that the user vouches for; None stands for all, in a description that they typed."""

    def imported(self, path: str, where: str) -> object:
        """Import the object that `module:name` or `module.name` leads to."""
        path = path.replace(".py:", ":")
        # Each step is checked before the next is taken, since importing a module runs it.
        steps = [path[: end.start()] for end in re.finditer(r"[.:]|$", path)]
        try:
            if steps[0] == "jaxll" and not self._allows("jaxll"):
                return _public(steps)
            with _on_import_path(self._folders):
                if self._allows(steps[0]):
                    return pkgutil.resolve_name(path)
                return self._own(steps)
        except (ImportError, AttributeError, SyntaxError, ValueError) as error:
            raise ValueError(f"{where}: cannot import {path!r}: {error}") from None

    @property
    def _folders(self) -> list[Path]:
        return [self.folder.resolve(), Path.cwd()]

    def _allows(self, module: str) -> bool:
        return self.allowed is None or _package(module) in map(_package, self.allowed)

    def _own(self, steps: list[str]) -> object:
        """Import what a module in one of the folders defines, but not what it has imported."""
        if re.search(r"[.:]__", steps[-1]):
            raise ValueError("Python's own attributes cannot be named")
        for step in steps:
            if ":" not in step and not self._is_local(step):
                raise _refusal(step, f"{step} is not beside the file or in the current folder")
            value = pkgutil.resolve_name(step)
            if (owner := _owner(value)) and not (self._allows(owner) or self._is_local(owner)):
                raise _refusal(owner, f"{step} comes from {owner}")
        return value

    def _is_local(self, module: str) -> bool:
        """Tell whether importing it would run files in the folders alone. This imports nothing."""
        top, *below = module.split(".")
        if top in ("jaxll", "__main__"):
            return False
        if (spec := importlib.util.find_spec(top)) is None:
            raise ImportError(f"there is no module {top} beside the file or on Python's path")
        file = spec.origin if spec.has_location else None
        places = spec.submodule_search_locations or [file or ""]
        if not all(place and Path(place).parent.resolve() in self._folders for place in places):
            return False
        for name in below:
            inner = importlib.machinery.PathFinder.find_spec(
                name, list(spec.submodule_search_locations or ())
            )
            spec = inner or spec
        # From a folder above Python itself, every installed module would be a submodule.
        libraries = map(sysconfig.get_path, ("stdlib", "purelib"))
        return not any(map(Path(spec.origin or "").is_relative_to, libraries))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _refusal(module: str, reason: str) -> ImportError:
    return ImportError(f"{reason}; if you trust the file, pass --allow-import {_package(module)}")


def _owner(value: object) -> str | None:
    """Name the module whose code a call would run; None for data and our constructors."""
    while isinstance(value, functools.partial):
        value = value.func
    if inspect.ismodule(value):
        return value.__name__
    owner = getattr(value, "__module__", None) or "builtins"
    is_ours = _package(owner) == "jaxll" and _is_constructor(value)
    return owner if callable(value) and not is_ours else None


def _public(steps: list[str]) -> object:
    """Find one of jaxll's public constructors, which compute and write nothing."""
    import jaxll

    value: object = jaxll
    for step in steps[1:]:
        name = re.split("[.:]", step)[-1]
        value = getattr(value, name) if name in getattr(value, "__all__", ()) else None
    if not _is_constructor(value):
        raise _refusal("jaxll", "it builds no learner, environment, metric or part of one")
    return value


def _is_constructor(value: object) -> bool:
    import equinox as eqx

    is_part = isinstance(value, type) and issubclass(value, eqx.Module)
    return is_part or any(builds(value, kind) for kind in KINDS)


@contextlib.contextmanager
def _on_import_path(folders: list[Path]) -> Iterator[None]:
    entries = [*map(str, folders)]
    sys.path.extend(entries)
    try:
        yield
    finally:
        for entry in entries:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(entry)]
