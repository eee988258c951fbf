"""Turning a learner or environment into arguments that compile once."""

import dataclasses
import functools
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Hashable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, SequenceKey
from jaxtyping import PyTree


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Constant:
    """A value that passes through `jit` as it is."""

    value: PyTree


def _child(node: PyTree, step: PyTree) -> PyTree:
    if isinstance(step, GetAttrKey):
        return getattr(node, step.name, None)
    if isinstance(node, list | tuple) and isinstance(step, SequenceKey):
        return node[step.idx]
    return node.get(step.key) if isinstance(node, dict) else None


@functools.lru_cache(maxsize=1024)
def _declared_types(owner: type, name: str) -> set[object] | None:
    """Return the types that a field's annotation mentions; None if it cannot be resolved."""
    base = next(base for base in owner.__mro__ if name in inspect.get_annotations(base))
    # One field at a time, since another's type may be imported for type checkers alone.
    field = types.SimpleNamespace(__annotations__={name: inspect.get_annotations(base)[name]})
    try:
        hints = [typing.get_type_hints(field, vars(sys.modules[base.__module__]))[name]]
    except (NameError, KeyError, TypeError, SyntaxError, AttributeError):
        return None
    for hint in hints:
        inner = [getattr(hint, part, None) for part in ("__value__", "__supertype__")]
        hints += [*typing.get_args(hint), *filter(None, inner)]
    return {hint if isinstance(hint, type) else type(hint) for hint in hints}


def _is_declared_count(tree: PyTree, path: tuple[PyTree, ...]) -> bool:
    """Tell whether a whole number is meant as one: annotated `int`, or inside a container."""
    named = [depth for depth, step in enumerate(path) if isinstance(step, GetAttrKey)]
    if not named:
        return False
    owner, name = functools.reduce(_child, path[: named[-1]], tree), path[named[-1]].name
    if name not in getattr(owner, "__dataclass_fields__", {}):
        return False
    # In doubt it stays what it is, which can only cost a compilation.
    kind: type = type(owner)
    declared = _declared_types(kind, name) or {int}
    is_whole = any(issubclass(one, numbers.Integral) for one in declared)  # type: ignore[arg-type]
    return float not in declared and (is_whole or named[-1] < len(path) - 1)


def freeze(tree: PyTree, *, shapes_only: bool = False) -> PyTree:
    """Make every leaf a strongly typed array or a constant, so 2 and 2.0 share a compilation."""

    def freeze_leaf(path: tuple[PyTree, ...], leaf: PyTree) -> PyTree:
        is_whole = isinstance(leaf, int | np.integer)
        if isinstance(leaf, bool) or (is_whole and _is_declared_count(tree, path)):
            return Constant(leaf)
        if is_whole or isinstance(leaf, float):
            return np.asarray(leaf, jnp.result_type(float))
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
            return Constant(leaf)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            if shapes_only:
                return jax.ShapeDtypeStruct(leaf.shape, jnp.result_type(float))
            if isinstance(leaf, jax.Array):
                return jnp.asarray(leaf, jnp.result_type(float))
            return np.asarray(leaf, jnp.result_type(float), order="C")
        return leaf

    return jax.tree.map_with_path(freeze_leaf, tree)


def thaw(tree: PyTree) -> PyTree:
    """Undo `freeze` inside a compiled function."""
    return jax.tree.map(
        lambda leaf: leaf.value if isinstance(leaf, Constant) else leaf,
        tree,
        is_leaf=lambda node: isinstance(node, Constant),
    )


def signature(frozen: PyTree) -> Hashable:
    """Return a key that is equal for arguments that one compiled program accepts."""
    leaves, structure = jax.tree.flatten(frozen)
    return structure, *((leaf.shape, leaf.dtype) for leaf in leaves)


def parts_of(whole: object) -> Iterator[object]:
    """Yield an object and all that it holds, outer ones first. Static fields count too."""
    yield whole
    kind: type = type(whole)
    if (names := _field_names(kind)) is not None:
        whole = [getattr(whole, name, None) for name in names]
    if isinstance(whole, list | tuple | Mapping):
        for part in whole if isinstance(whole, list | tuple) else whole.values():
            yield from parts_of(part)


@functools.lru_cache(maxsize=1024)
def _field_names(kind: type) -> list[str] | None:
    return [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None


def is_ours(part: object) -> bool:
    """Tell whether it is plain data, or an object or function of this package."""
    data = (str, float, np.ndarray, np.generic, jax.Array, jax.ShapeDtypeStruct, numbers.Number)
    if part is None or isinstance(part, data) or type(part) in (tuple, list, dict):
        return True
    is_function = isinstance(part, types.FunctionType) and part.__closure__ is None
    return str((part if is_function else type(part)).__module__).startswith("jaxll.")


def users_parts(whole: object, kind: type) -> list[PyTree]:
    """Return the objects of that kind in it whose classes are the user's own, outer ones first."""
    return [part for part in parts_of(whole) if isinstance(part, kind) and not is_ours(part)]


def is_built_in(whole: object) -> bool:
    """Tell whether it holds no code of the user's, however deep."""
    return all(map(is_ours, parts_of(whole)))
