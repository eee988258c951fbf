"""Files outlive the layouts, fields and states that they were written with."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll._archive.migrations import Format, brought_up_to_date, revised, revision_of

LOSSES = np.random.default_rng(0).random((2, 3, 2, 3))


def test_a_file_takes_the_steps_from_its_own_version_on(tmp_path):
    def to_metres(header, arrays):
        return header, {"length": arrays["length"] / 100}

    def name_it_width(header, arrays):
        return header, {"width": arrays["length"]}

    steps = to_metres, name_it_width
    for count, arrays in enumerate([{"length": 250}, {"length": 2.5}, {"width": 2.5}]):
        Format("box", steps[:count]).write(tmp_path / "box", {}, arrays)
        header, today = Format("box", steps).read(tmp_path / "box")
        assert (header["version"], today) == (count + 1, {"width": 2.5})
    with pytest.raises(ValueError, match="upgrade"):
        Format("box", steps[:1]).read(tmp_path / "box")


def test_the_header_alone_is_read_only_from_a_file_that_needs_no_step(tmp_path):
    old, path = Format("box"), tmp_path / "box"
    new = Format("box", (lambda header, arrays: (header | {"size": len(arrays["x"])}, arrays),))
    old.write(path, {}, {"x": [1, 2]})
    assert old.read(path, header_only=True)[1] == {}
    assert new.read(path, header_only=True)[0]["size"] == 2
    old.write(path, {}, {})
    with pytest.raises(ValueError, match="box is damaged: it has no 'x'"):
        new.read(path)


def test_parts_take_each_step_once_from_any_revision():
    steps = (lambda old: {"x": old["x"] + 1}), (lambda old: {"x": 10 * old["x"]})
    kinds = [revised(*steps[:count])(type("Mine", (), {})) for count in range(3)]
    for kind, x in zip(kinds, (1, 2, 20), strict=True):
        today = brought_up_to_date(kinds[-1], {"x": x} | revision_of(kind))
        assert today == {"x": 20} | revision_of(kinds[-1]) == brought_up_to_date(kinds[-1], today)


def first_release():
    class Mine(jaxll.Learner):
        eta: float

        def init(self, problem, key):
            return jnp.zeros(problem.num_experts)

        def play(self, losses, round):
            return losses, jax.nn.softmax(-self.eta * losses)

        def update(self, losses, feedback):
            return losses + feedback.loss

    return Mine


def second_release():
    @revised(lambda old: {"gains": -old[""]})
    class State(NamedTuple):
        gains: jax.Array

    @revised(lambda old: {"rate": old.pop("eta"), **old})
    class Mine(jaxll.Learner):
        rate: float
        discount: float = 1.0

        def init(self, problem, key):
            return State(jnp.zeros(problem.num_experts))

        def play(self, state, round):
            return state, jax.nn.softmax(self.rate * state.gains)

        def update(self, state, feedback):
            return State(self.discount * state.gains - feedback.loss)

    return Mine


def test_a_live_state_outlives_new_fields_and_a_rearranged_state_inside_a_wrapper(tmp_path):
    def lifelong(kind, **more):
        return jaxll.learners.Lifelong(kind(2.0), kind(0.5, **more))

    old, new, path = first_release(), second_release(), tmp_path / "live"
    live = jaxll.Live(lifelong(old), (2, 3), num_rounds=3, num_tasks=2)
    for loss in LOSSES[0]:
        live.update(loss)
    live.end_task()
    live.update(LOSSES[1, 0])
    live.save(path)
    with pytest.raises(ValueError, match=r"learner.within.discount is 1.0, not 0.5"):
        jaxll.Live.load(path, lifelong(new, discount=0.5))
    # The second time the file is in the new form, which takes no step.
    for _ in range(2):
        resumed = jaxll.Live.load(path, lifelong(new), same_code=True)
        np.testing.assert_allclose(resumed.predict().meta, live.predict().meta, rtol=1e-6)
        np.testing.assert_allclose(resumed.predict().within, live.predict().within, rtol=1e-6)
        resumed.save(path)
    with pytest.raises(ValueError, match="newer form"):
        jaxll.Live.load(path, lifelong(old))
