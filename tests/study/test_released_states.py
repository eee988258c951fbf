"""Live states that 0.1.0 wrote, of the learners whose state has been rearranged since.

With that release installed, this file as a script wrote them, and the plays that came next.
"""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxll
from jaxll import learners

FOLDER = Path(__file__).parent / "fixtures" / "live-0.1.0"
REGRESSION = jaxll.Predictions(num_comparators=1, shape=(5,))
CASES = {
    "nested": (learners.Lifelong(learners.BOA(), learners.MLPoly()), (2, 3)),
    "opera": (learners.OperaMLProd(), 3),
    "descent": (learners.AdaptiveGradientDescent(), jaxll.Ball(dimension=3)),
    "dictionary": (learners.GradientDictionary(rate=0.25, optimizer=optax.adam(0.1)), REGRESSION),
    "feature-map": (learners.OnlineFeatureMap(rate=0.5), REGRESSION),
}


def play(live, space, rounds):
    """Tasks have four rounds, if the space has tasks."""
    plays = []
    for index in rounds:
        rng = np.random.default_rng(index)
        inputs = rng.uniform(0, 0.4, 5) if space is REGRESSION else None
        plays.append(np.concatenate(jax.tree.leaves(live.predict(context=inputs)), axis=None))
        if space is REGRESSION:
            live.update([0.1], incurred=rng.random(), label=inputs[0])
        else:
            live.update(rng.uniform(0, 0.5, 3 if isinstance(space, jaxll.Ball) else space))
        if index % 4 == 3 and (space is REGRESSION or isinstance(space, tuple)):
            live.end_task()
    return np.append(plays, live.regret)


@pytest.mark.filterwarnings("ignore:.*nothing to compare your code with")
@pytest.mark.parametrize("name", CASES)
def test_it_goes_on_as_it_would_have(name):
    learner, space = CASES[name]
    live = jaxll.Live.load(FOLDER / f"{name}.npz", learner)
    with np.load(FOLDER / "next.npz") as expected:
        np.testing.assert_allclose(play(live, space, range(6, 10)), expected[name], atol=1e-6)


if __name__ == "__main__":
    assert jaxll.__version__ == "0.1.0"
    following = {}
    for name, (learner, space) in CASES.items():
        has_tasks = space is REGRESSION or isinstance(space, tuple)
        live = jaxll.Live(learner, space, **{"num_rounds": 4, "num_tasks": 3} if has_tasks else {})
        play(live, space, range(6))
        live.save(FOLDER / f"{name}.npz")
        following[name] = play(live, space, range(6, 10))
    np.savez(FOLDER / "next.npz", **following)
