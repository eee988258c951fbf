"""The studies whose files the releases stored under `fixtures/<release>`.

To write them, put the release first on the path: `python tests/study/releases.py FOLDER`. A
release's files must open for good, so a test that fails on them needs a migration, not new files.
"""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxll
from jaxll import envs, learners

OPTIONS = {"key": 7, "seeds": 4, "num_rounds": 12, "save_at": [6, 12], "block_size": 4}
COINS = envs.Bernoulli([0.3, 0.5, 0.6])


class Mine(jaxll.Learner):
    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, losses, round):
        return losses, jax.nn.softmax(-0.5 * losses)

    def update(self, losses, feedback):
        return losses + feedback.loss


def with_gap(gap):
    return envs.Bernoulli([0.5 - gap, 0.5, 0.5])


def cycling(*, num_rounds):
    return envs.Table(np.eye(3)[np.arange(num_rounds) % 3])


STUDIES = {
    "swept": {
        "learner": {"hedge": learners.Hedge(1), "decreasing": learners.DecreasingHedge()},
        "env": COINS,
        "sweep": {"learner.rate": [0.1, 0.5], "env.means": [[0.3, 0.5, 0.6]]},
    },
    "factories": {
        "learner": functools.partial(learners.Hedge, 0.5),
        "env": with_gap,
        "sweep": {"env.gap": [0.1, 0.2]},
    },
    "table": {"learner": learners.Hedge(0.5), "env": envs.Table(np.eye(3)[np.arange(12) % 3])},
    "lifelong": {
        "learner": learners.algorithm5(),
        "env": envs.Bernoulli(np.linspace(0.1, 0.9, 12).reshape(2, 2, 3)),
        "save_at": [1, 2],
    },
    "horizons": {
        "learner": learners.Hedge(0.5),
        "env": cycling,
        "sweep": {"num_rounds": [6, 12]},
        "save_at": None,
    },
    "mine": {"learner": {"mine": Mine(), "hedge": learners.Hedge(0.5)}, "env": COINS},
}
# Only a run can tell which positions the cells of these fill, or at which rounds they were saved.
UNTOLD = {
    "lacking": {
        "learner": {"swept": learners.Hedge(1), "fixed": lambda: learners.Hedge(2)},
        "env": COINS,
        "sweep": {"learner.rate": [0.1, 0.5]},
    },
    "uneven": {
        "learner": learners.Hedge(0.5),
        "env": {"short": cycling(num_rounds=6), "long": cycling(num_rounds=12)},
        "num_rounds": None,
        "save_at": None,
    },
}
# 0.1.0 had neither final states nor users' metrics.
STATES = {"learner": learners.DecreasingHedge(), "env": COINS, "record": ["final_state", "weights"]}


def main(folder):
    for name, study in STUDIES.items():
        jaxll.run(**OPTIONS | study, checkpoint=folder / name)
    for name in ("swept", "mine"):
        for index in (1, 2):
            shard = jaxll.run(**OPTIONS | STUDIES[name], shard=(index, 2))
            shard.save(folder / f"{name}-{index}.npz")
    if jaxll.__version__ == "0.1.0":
        for name, study in UNTOLD.items():
            jaxll.run(**OPTIONS | study, checkpoint=folder / name)
    else:
        jaxll.run(**OPTIONS | STATES, checkpoint=folder / "states").save(folder / "states.npz")
        state = jaxll.run(**OPTIONS | STATES).final_state
        jaxll.run(**OPTIONS | STATES, state=state, checkpoint=folder / "continued")
        for seeds, rates in ((8, [0.5]), (4, [0.5, 1])):
            options = OPTIONS | {"seeds": seeds, "sweep": {"learner.rate": rates}}
            jaxll.run(learners.Hedge(1), COINS, **options, checkpoint=folder / "narrowed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
