"""An estimator's file, `jaxll.estimator`. docs/formats.md lists its entries."""

import ast
import dataclasses
import itertools
from collections.abc import Hashable, Iterable
from typing import Self

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, PyTree

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.describe import classes_in
from jaxll._core.leaves import is_built_in
from jaxll._core.sameness import Identity, difference, identify
from jaxll._core.states import decode, encode
from jaxll._engine.live_code import LearnerCode
from jaxll.envs._examples.features import Layout, Representations
from jaxll.envs._examples.heads import Head
from jaxll.envs._examples.hypotheses import TaskState
from jaxll.estimators._model import Model
from jaxll.estimators._steps import Lasting

FORMAT = Format("estimator")


def write(path: PathLike, model: Model) -> None:
    layout = model.layout
    with jax.enable_x64(model.x64):
        tasks = list(map(model.programs.task.unpack, model.open.values()))
        states = encode(_kept(model.programs.lasting.unpack(model.lasting), tasks))
        code = _learner_code(model).header() | {"heads": _identify_heads(model)._asdict()}
    header = code | {
        "representations": _literals("representation", model.representations),
        "classes": _literals("class", model.classes),
        "open": _literals("task", model.open),
        "widths": layout.widths,
        "columns": layout.columns,
        "has_sample": layout.is_standard,
        "dtype": "float64" if model.x64 else "float32",
    }
    arrays = {"origin": layout.origin, "scale": layout.scale, **states}
    FORMAT.write(path, header, arrays)


def _kept(lasting: Lasting, tasks: list[TaskState]) -> dict[str, PyTree]:
    stepper = lasting.learner
    clock = {"learner": stepper.learner, "rounds": stepper.rounds, "tasks": stepper.tasks}
    return {"heads": lasting.heads, "open": tasks, **clock}


def _learner_code(model: Model) -> LearnerCode:
    code = LearnerCode(model.steps.stepper)
    code.add_round({"loss": np.zeros(model.steps.hypotheses.shape)})
    return code


def _identify_heads(model: Model) -> Identity:
    hypotheses = model.steps.hypotheses

    def trace(head: Head, width: int) -> ClosedJaxpr:
        def whole_life(x: Array, y: Array) -> PyTree:
            prior = head.init(width, len(y))
            prior, state = head.update(prior, head.start_task(prior), x, y)
            return head.predict(prior, state, x), state, head.end_task(prior, state)

        return jax.make_jaxpr(whole_life)(np.zeros(width), np.zeros(hypotheses.num_outputs))

    own = [head for head in hypotheses.heads if not is_built_in(head)]
    pairs = itertools.product(own, hypotheses.widths)
    return identify({"heads": hypotheses.heads}, lambda: [trace(*pair) for pair in pairs])


def _literals(what: str, names: Iterable[Hashable]) -> list[str]:
    """Write names as Python literals, which keep 1, "1" and (1,) apart as JSON would not."""

    def plain(name: Hashable) -> Hashable:
        if isinstance(name, np.number | np.bool_ | np.character):
            return name.item()
        return tuple(map(plain, name)) if isinstance(name, tuple) else name

    texts = []
    for name in names:
        texts.append(repr(plain(name)))
        try:
            ast.literal_eval(texts[-1])
        except (ValueError, SyntaxError):
            raise ValueError(
                f"a file holds text, numbers and tuples of them, but not the {what} {name!r}; "
                "use pickle"
            ) from None
    return texts


@dataclasses.dataclass(frozen=True)
class Stored:
    """A file that has been read, and awaits a blank model to fill."""

    path: PathLike
    arrays: Arrays
    header: Header
    representations: Representations  # the user's, in the file's order
    classes: list[Hashable]
    open: list[Hashable]
    layout: Layout
    x64: bool

    @classmethod
    def read(cls, path: PathLike, representations: Representations) -> Self:
        header, arrays = FORMAT.read(path)
        try:
            lists = (header[entry] for entry in ("representations", "classes", "open"))
            names, classes, tasks = (list(map(ast.literal_eval, texts)) for texts in lists)
            sizes = header["widths"], header["columns"], header["has_sample"]
            layout = Layout(*sizes, arrays["origin"], arrays["scale"])
            x64 = header["dtype"] == "float64"
        except (KeyError, TypeError, ValueError, SyntaxError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from None
        if set(names) != set(representations):
            raise ValueError(f"{path} has the representations {names}, not {list(representations)}")
        ordered = {name: representations[name] for name in names}
        return cls(path, arrays, header, ordered, classes, tasks, layout, x64)

    def restore(self, model: Model, *, same_code: bool) -> None:
        with jax.enable_x64(self.x64):
            _learner_code(model).check(self.path, self.header, same_code=same_code)
            now = _identify_heads(model)
            # The state of a built-in that has since been corrected goes on.
            stored = Identity(**self.header["heads"])._replace(revisions=now.revisions)
            stored = stored.up_to_date(classes_in(model.steps.hypotheses))
            if why := difference(stored, now, same_code=same_code):
                raise ValueError(f"{self.path} was saved with different heads: {why}")
            lasting, task = model.programs.lasting, model.programs.task
            blank = lasting.unpack(model.lasting)
            try:
                kept = decode(_kept(blank, [task.like] * len(self.open)), self.arrays)
            except ValueError as error:
                raise ValueError(f"{self.path} does not fit this model: {error}") from None
            tasks, heads = kept.pop("open"), kept.pop("heads")
            model.lasting = lasting.pack(Lasting(heads, blank.learner._replace(**kept)), np)
        model.open = {name: task.pack(one, np) for name, one in zip(self.open, tasks, strict=True)}
