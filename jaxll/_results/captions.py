"""What labels are called in tables and figures."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

from jaxll._results.labels import label_text
from jaxll._results.marked import joined

Renaming = Mapping[Any, str] | None


class Pair(str):
    """The label "a - b", which keeps a and b so that each can be renamed."""

    parts: tuple[Hashable, Hashable]

    def __new__(cls, first: Hashable, second: Hashable) -> Self:
        pair = super().__new__(cls, f"{label_text(first)} - {label_text(second)}")
        pair.parts = (first, second)
        return pair

    def __getnewargs__(self) -> tuple[Hashable, Hashable]:  # type: ignore[override]
        return self.parts


class Captions:
    """Text for labels, axes and fields, under the names that the user gave in `labels=`."""

    def __init__(self, renaming: Renaming = None) -> None:
        self._names = {} if renaming is None else renaming
        is_mapping = isinstance(self._names, Mapping)
        if not is_mapping or not all(isinstance(name, str) for name in self._names.values()):
            raise ValueError(
                f"labels must map what is shown to a string, as in {{'env.tau': 'delay'}}, "
                f"got {renaming!r}"
            )

    def get(self, name: Hashable, default: str) -> str:
        return self._names.get(name, default)

    def label(self, label: Hashable) -> str:
        if isinstance(label, Pair):
            return self.get(label, joined(" - ", map(self.label, label.parts)))
        return self.get(label, label if isinstance(label, str) else label_text(label))

    def axis(self, name: str, *, short: bool = False) -> str:
        """An axis goes by its path, or by the end of it."""
        end = name.rpartition(".")[2]
        return self.get(name, self.get(end, end if short else name))

    def cell(self, labels: Iterable[tuple[str, Hashable]]) -> str:
        """Write (axis, label) pairs as in "squint, gap = 0.1". A name needs no axis."""
        return joined(
            ", ",
            (
                self.label(label)
                if axis in _NAMED and isinstance(label, str)
                else joined(" = ", (self.axis(axis, short=True), self.label(label)))
                for axis, label in labels
            ),
        )


_NAMED = ("learner", "env", "pair", "expert", "representation", "part")
