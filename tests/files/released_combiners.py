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


def hours():
    """Rows across a change of the clock. `c` starts in row 30, and `b` pauses in row 40."""
    t = np.arange(240)
    y, time = 50 + 5 * np.sin(t), pd.date_range("2025-03-25", periods=240, freq="h", tz="CET")
    b, c = y - 2 * np.cos(t), y + np.sin(7 * t) * 90 / (90 + t)
    b[40] = c[:30] = np.nan
    return pd.DataFrame({"time": time, "y": y, "a": y + np.cos(3 * t), "b": b, "c": c})


# The states of version 2, which are long enough to hold a snapshot. Never write these again either.
FOLDER_V2 = FOLDER.with_name("combiner-v2")
JOBS_V2 = {
    "hedge": (learners.Hedge(0.01), hours(), {}),
    "rescaled": (learners.Squint(), hours(), {"gradient": True, "loss": "pinball"}),
    "bandit": (
        learners.Exp3(rate=0.5),
        hours().fillna(50.5),
        {"key": jax.random.key(3), "experts": ["c", "a"], "index": "time"},
    ),
}


def fed_v2(name):
    """Feed 220 rows. The target of row 5 comes after row 29, and the last two have none yet."""
    learner, frame, options = JOBS_V2[name]
    combiner = jaxll.data.Combiner(learner, target="y", **options)
    combiner.update(frame[:30].assign(y=frame.y.drop(5)).dropna(axis="columns", how="all"))
    combiner.update(frame[:220].assign(y=frame.y[:218]))
    return combiner
