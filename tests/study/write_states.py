"""States as release 0.2.0 stored them. With that release installed, this script wrote them."""

from pathlib import Path

import numpy as np
import optax
import pandas as pd

import jaxll
from jaxll import envs, learners

FOLDER = Path(__file__).parent / "fixtures" / "states-0.2.0"
LOSSES = np.random.default_rng(0).random((12, 3))
AWAKE = [True, False, True]
STUDY = {"hedge": learners.Hedge(0.5), "boa": learners.BOA(), "opera": learners.OperaMLProd()}
TABLES = {"a": envs.Table(LOSSES[:6]), "b": envs.Table(1 - LOSSES[:6])}


def optimiser(rate=0.1):
    return learners.Optax(optax.adam(rate))


if __name__ == "__main__":
    assert jaxll.__version__ == "0.2.0"
    FOLDER.mkdir()
    own, built_in = jaxll.Live(optimiser(), 3), jaxll.Live(learners.BOA(), 3, sleeping=True)
    for loss in LOSSES[:6]:
        own.update(loss)
        built_in.update(pd.Series(loss, list("bca")))
    built_in.predict(awake=AWAKE)
    own.save(FOLDER / "live-own.npz")
    built_in.save(FOLDER / "live-built-in.npz")
    kept = {"key": 0, "seeds": 2, "record": "final_state", "save_at": [6]}
    jaxll.simulate(optimiser(), TABLES["a"], **kept).save(FOLDER / "simulated.npz")
    jaxll.run(STUDY, TABLES, **kept).save(FOLDER / "study.npz")
