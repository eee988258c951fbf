"""The one codec for states: a pytree as arrays named by their paths, so that files hold no code."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath
from jaxtyping import Array, PyTree

from jaxll._archive.migrations import brought_up_to_date, revision_of

Named = dict[str, Array | np.ndarray]


def is_key(leaf: object) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def key_words(leaf: Array) -> Array:
    """Return a random key's uint32 words, and any other leaf as it is."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def restore_leaf(array: Array | np.ndarray, like: Array | jax.ShapeDtypeStruct) -> Array:
    """Undo `key_words`, and cast to the dtype of `like`."""
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=like.dtype)  # type: ignore[arg-type]
    return array if array.dtype == like.dtype else array.astype(like.dtype)  # type: ignore[return-value]


def encode(state: PyTree, root: str = "state") -> Named:
    """Name each leaf, as in `state.regret._recent`, and count the revisions of each class.

    The leaves stay where they are, so this also works under a trace.
    """
    leaves = jax.tree.leaves_with_path(state)
    arrays: Named = {_name(root, path): key_words(leaf) for path, leaf in leaves}
    if len(arrays) < len(leaves):
        raise ValueError("two parts of the state have the same path; rename a key that has a dot")
    for name, kind in _nodes(root, state):
        arrays |= {f"{name}.{mark}": np.array(count) for mark, count in revision_of(kind).items()}
    return arrays


def decode(
    template: PyTree,
    arrays: Mapping[str, Array | np.ndarray],
    root: str = "state",
    leading: tuple[int, ...] = (),
) -> PyTree:
    """Rebuild a state with the classes and dtypes of `template`, whose leaves may be only shapes.

    Arrays outside `root` are ignored. The others first take the migration steps of their classes,
    and must then have exactly the template's paths, and its shapes after the `leading` axes.
    """
    arrays = within(root, arrays)
    for name, kind in _nodes(root, template):
        inside = within(name, arrays)
        parts = brought_up_to_date(kind, {n[len(name) + 1 :]: a for n, a in inside.items()})
        arrays = {n: array for n, array in arrays.items() if n not in inside}
        arrays |= {f"{name}.{n}".removesuffix("."): part for n, part in parts.items()}
    leaves = jax.tree.leaves_with_path(template)
    needed = {_name(root, path): [*leading, *stored_shape(leaf)] for path, leaf in leaves}
    found = {name: list(np.shape(array)) for name, array in arrays.items() if not is_revision(name)}
    for name in sorted(needed.keys() | found.keys()):
        if found.get(name) != needed.get(name):
            raise ValueError(
                f"at {name} it has {found.get(name, 'nothing')}, where "
                f"{needed.get(name, 'nothing')} is needed"
            )
    return jax.tree.map_with_path(
        lambda path, like: restore_leaf(arrays[_name(root, path)], like), template
    )


def within(root: str, arrays: Mapping[str, Array | np.ndarray]) -> Named:
    """Return the arrays at or below the path `root`."""
    return {name: array for name, array in arrays.items() if f"{name}.".startswith(f"{root}.")}


def is_revision(name: str) -> bool:
    return name.endswith(".#revision")


def stored_shape(leaf: Array | jax.ShapeDtypeStruct) -> tuple[int, ...]:
    return (jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf).shape


def _name(root: str, path: KeyPath) -> str:
    return ".".join((root, *(jax.tree_util.keystr((step,), simple=True) for step in path)))


def _nodes(name: str, tree: PyTree) -> Iterator[tuple[str, type]]:
    """Yield the path and class of each container in a state, outer ones first."""
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    if children and children[0][0]:
        yield name, type(tree)
        for steps, child in children:
            yield from _nodes(_name(name, steps), child)
