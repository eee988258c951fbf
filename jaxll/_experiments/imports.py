"""Import paths in descriptions. A file alone must run no code, so what it may name is narrow."""

import functools
import importlib.util
import inspect
import pkgutil
import re
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

import jaxll
from jaxll._experiments.catalogue import KINDS, builds


class Origin(NamedTuple):
    """Where a description comes from, and so what it may import."""

    folder: Path = Path()
    allowed: tuple[str, ...] | None = None
    """Modules that the user vouches for; None stands for all, in a description that they typed."""

    def imported(self, path: str, where: str) -> object:
        """Import the object that `module:name` or `module.name` leads to."""
        path = path.replace(".py:", ":")
        # Each step is checked before the next is taken, since importing a module runs it.
        steps = [path[: end.start()] for end in re.finditer(r"[.:]|$", path)]
        # The folders go last, so that a file such as os.py cannot stand in for an installed module.
        sys.path += (added := [*map(str, self._folders)])
        try:
            if self._allows(steps[0]):
                return pkgutil.resolve_name(path)
            return _public(steps) if steps[0] == "jaxll" else self._own(steps)
        except (ImportError, AttributeError, SyntaxError, ValueError) as error:
            raise ValueError(f"{where}: cannot import {path!r}: {error}") from None
        finally:
            for entry in added:  # the module itself may have put one in front, to keep
                del sys.path[-1 - sys.path[::-1].index(entry)]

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
            spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or ())) or spec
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
