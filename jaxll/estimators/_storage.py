"""An estimator's file, `jaxll.estimator`. docs/formats.md lists its entries."""

import ast
from collections.abc import Hashable, Iterable

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Format
from jaxll._core.describe import classes_in
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in
from jaxll._core.sameness import Identity, difference, identify
from jaxll._core.states import decode, encode
from jaxll._engine.live_code import LearnerCode
from jaxll.envs._examples.features import Layout, Representations
from jaxll.envs._examples.heads import Head
from jaxll.envs._examples.hypotheses import Heads, Hypotheses, TaskState
from jaxll.estimators._model import Lasting, Model, Programs

FORMAT = Format("estimator")


def write(path: PathLike, model: Model) -> None:
    layout, programs = model.layout, model.programs
    with jax.enable_x64(programs.x64):
        tasks = list(map(programs.task.unpack, model.open.values()))
        states = encode(_kept(programs.lasting.unpack(model.lasting), tasks))
        heads = _identify_heads(programs.hypotheses)._asdict()
        header = _learner_code(programs).header() | {
            "heads": heads,
            "representations": _literals("representation", layout.representations),
            "classes": _literals("class", model.classes),
            "open": _literals("task", model.open),
            "widths": layout.widths,
            "columns": layout.columns,
            "has_sample": layout.is_standard,
            "dtype": model.dtype,
        }
    FORMAT.write(path, header, {"origin": layout.origin, "scale": layout.scale, **states})


def read(
    path: PathLike, given: Representations, heads: Heads, learner: Learner | None, same_code: bool
) -> Model:
    header, arrays = FORMAT.read(path)
    try:
        lists = (header[entry] for entry in ("representations", "classes", "open"))
        names, classes, tasks = (list(map(ast.literal_eval, texts)) for texts in lists)
        sizes = header["widths"], header["columns"], header["has_sample"]
        units, x64 = (arrays["origin"], arrays["scale"]), header["dtype"] == "float64"
    except (KeyError, TypeError, ValueError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None
    if set(names) != set(given):
        raise ValueError(f"{path} has the representations {names}, not {list(given)}")
    with jax.enable_x64(x64):
        model = Model(Layout({n: given[n] for n in names}, *sizes, *units), classes, heads, learner)
        programs = model.programs
        _learner_code(programs).check(path, header, same_code=same_code)
        now = _identify_heads(programs.hypotheses)
        # The state of a built-in that has since been corrected goes on.
        stored = Identity(**header["heads"])._replace(revisions=now.revisions)
        stored = stored.up_to_date(classes_in(programs.hypotheses))
        if why := difference(stored, now, same_code=same_code):
            raise ValueError(f"{path} was saved with different heads: {why}")
        blank = programs.lasting.unpack(model.lasting)
        try:
            kept = decode(_kept(blank, [programs.task.like] * len(tasks)), arrays)
        except ValueError as error:
            raise ValueError(f"{path} does not fit this model: {error}") from None
        states, shared = kept.pop("open"), kept.pop("heads")
        model.lasting = programs.lasting.pack(Lasting(shared, blank.learner._replace(**kept)), np)
    model.open = {n: programs.task.pack(state, np) for n, state in zip(tasks, states, strict=True)}
    return model


def _kept(lasting: Lasting, tasks: list[TaskState]) -> dict[str, PyTree]:
    stepper = lasting.learner
    clock = {"learner": stepper.learner, "rounds": stepper.rounds, "tasks": stepper.tasks}
    return {"heads": lasting.heads, "open": tasks, **clock}


def _learner_code(programs: Programs) -> LearnerCode:
    code = LearnerCode(programs.stepper)
    code.add_round({"loss": np.zeros(programs.hypotheses.shape)})
    return code


def _identify_heads(hypotheses: Hypotheses) -> Identity:
    def trace(head: Head, width: int) -> object:
        def whole_life(x: Array, y: Array) -> PyTree:
            prior = head.init(width, len(y))
            prior, state = head.update(prior, head.start_task(prior), x, y)
            return head.predict(prior, state, x), state, head.end_task(prior, state)

        return jax.make_jaxpr(whole_life)(np.zeros(width), np.zeros(hypotheses.num_outputs))

    own, widths = [head for head in hypotheses.heads if not is_built_in(head)], hypotheses.widths
    return identify({"heads": hypotheses.heads}, lambda: [trace(h, d) for h in own for d in widths])


def _literals(what: str, names: Iterable[Hashable]) -> list[str]:
    """Write names as Python literals, which keep 1, "1" and (1,) apart as JSON would not."""

    def plain(name: Hashable) -> Hashable:
        if isinstance(name, np.number | np.bool_ | np.character):
            return name.item()
        return tuple(map(plain, name)) if isinstance(name, tuple) else name

    for text in (texts := [repr(plain(name)) for name in names]):
        try:
            ast.literal_eval(text)
        except (ValueError, SyntaxError):
            held = "a file holds text, numbers and tuples of them"
            raise ValueError(f"{held}, but not the {what} {text}; use pickle") from None
    return texts
