"""The jobs whose states 0.2.0 saved in `fixtures/combiner-0.2.0`. Never write those again.

`expected.npz` has what that release gave: each state's backtest, and its forecast of the last two
rows after it had gone on with the others.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxll
from jaxll import learners

FOLDER = Path(__file__).parent / "fixtures" / "combiner-0.2.0"
SAVED = 14  # rows, of which the last has no target yet


class Mine(jaxll.Learner):
    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jax.nn.softmax(-0.1 * state)

    def update(self, state, feedback):
        return state + feedback.loss


def rows(**labels):
    t = np.arange(20)
    y = 50 + 5 * np.sin(t)
    return pd.DataFrame({**labels, "y": y, "a": y + 1 + np.cos(3 * t), "b": y - 2 * np.cos(t)})


_DAYS = pd.date_range("2025-01-01", periods=20)
_HOURS = pd.date_range("2025-03-29 18:00", periods=20, freq="h", tz="Europe/Paris")
JOBS = {
    "zoned": (learners.AdaHedge(), rows(time=_HOURS), {"loss": "pinball", "quantile": 0.8}),
    "day-first": (learners.MLPoly(), rows(date=_DAYS.strftime("%d/%m/%Y")), {"gradient": True}),
    "undated": (learners.Ridge(), rows(), {}),
    "words": (
        learners.Squint(),
        rows(week=[f"week {n}" for n in range(90, 110)], store=4711),
        {"experts": ["b", "a"], "index": "week", "loss_range": (0, 3), "clip": True},
    ),
    "bandit": (learners.Exp3(rate=0.5), rows(ds=_DAYS), {"key": 7}),
    "cutoff": (learners.Hedge(0.1), rows(ds=_DAYS, cutoff=_DAYS - pd.Timedelta(days=1)), {}),
    "own-learner": (Mine(), rows(date=_DAYS), {}),
}
