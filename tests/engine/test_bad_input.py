import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll.learners import DecreasingHedge, Hedge, Lifelong, Squint, algorithm5

COINS, TABLE = envs.Bernoulli([0.5, 0.5]), envs.Table(np.zeros((10, 2)))
TASKS = envs.Table(np.zeros((2, 3, 2, 2)))


class Blind(envs.Table):
    feedback = "bandit"


class Watching(envs.Table):
    oblivious = False


class Fussy(Hedge):
    randomized, supports_sleeping, loss_range = True, False, (0, 1)


class Misshapen(Hedge):
    def play(self, state, round):
        return state, jnp.ones(3)


def simulate(learner=None, env=TABLE, **options):
    return jaxll.simulate(learner or Hedge(1), env, key=0, **options)


CASES = {
    r"losses\[0, 1\] \(row 0, column 1.* is 5": lambda: envs.Table([[0, 5], [-1, 2]]),
    r"losses\[1, 0\].* is inf": lambda: jaxll.replay(Squint(), [[0, 1], [np.inf, 0], [0, 1]]),
    r"losses\[0, 0, 0, 1\] is nan": lambda: envs.Table([[[[0, np.nan]]]]),
    r"losses must have shape \[T, M\] or .* got \[3\]": lambda: envs.Table([0, 1, 0]),
    "losses must be real numbers": lambda: envs.Table([[0, 1], [0]]),
    "losses must be .* masked": lambda: envs.Table(np.ma.masked_equal([[0, 1]], 1)),
    "losses is empty": lambda: envs.Table(np.zeros((0, 2))),
    "loss_range must be a pair": lambda: envs.Table([[0]], loss_range=(1, 0)),
    r"awake has shape \[2\]": lambda: envs.Table([[0, 1]], awake=[1, 1]),
    r"awake\[0, 1\] is 0.5": lambda: envs.Table([[0, 1]], awake=[[1, 0.5]]),
    r"awake\[1\] has no expert": lambda: envs.Table([[0], [0]], awake=[[1], [0]]),
    r"hints\[0, 0\]": lambda: envs.Table([[0]], hints=[[np.nan]]),
    r"task_lengths\[1\] is 4": lambda: envs.Table(TASKS.losses, task_lengths=[3, 4]),
    "names has 1 entries": lambda: envs.Table([[0, 1]], names=["a"]),
    r"means\[1\] is 1.5": lambda: envs.Bernoulli([0.5, 1.5]),
    r"pools\[1\]\[0, 0, 0\] is 2": lambda: envs.Resampled([[[[0]]], [[[2]]]]),
    r"order\[1\] is 1.0, .* in \[0, 0\]": lambda: envs.Resampled([[[[0]]]], order=[0, 1]),
    r"prior\[0\] is -0.5": lambda: Squint([-0.5, 1.5]),
    "prior must sum to 1": lambda: Hedge(1, [1, 2]),
    "prior has shape .3., but there are 2": lambda: simulate(Squint([0.2, 0.3, 0.5])),
    "prior has shape .1.": lambda: simulate(Lifelong(Hedge(1, [1]), Squint()), TASKS),
    "rate is -1": lambda: Hedge(-1),
    "scale must be positive": lambda: DecreasingHedge(0),
    "meta_update must be one of": lambda: Lifelong(Squint(), Squint(), meta_update="never"),
    "needs meta_update='task'": lambda: Lifelong(
        Squint(), Squint(), meta_loss="erm", meta_update="round"
    ),
    "learner must be a Learner": lambda: simulate(Squint),
    "env must be an Environment": lambda: simulate(env=np.zeros((2, 2))),
    "num_rounds is 1000, but this Table has only 10": lambda: simulate(num_rounds=1000),
    "num_tasks is 3, but this Table has only 2": lambda: simulate(algorithm5(), TASKS, num_tasks=3),
    "num_rounds is needed": lambda: simulate(env=COINS),
    "num_rounds must be between 1": lambda: simulate(num_rounds=0),
    "num_rounds must be a whole number": lambda: simulate(num_rounds=2.5),
    "seeds must be between 1": lambda: simulate(seeds=0),
    r"seeds\[1\] is -1": lambda: simulate(seeds=[0, -1]),
    "seeds repeats the id 3": lambda: simulate(seeds=[3, 1, 3]),
    r"save_at\[1\] is 11": lambda: simulate(save_at=[1, 11]),
    r"save_at\[1\] does not": lambda: simulate(save_at=[2, 2]),
    "record must be one of": lambda: simulate(record=["regrets"]),
    r"use learners.Lifelong\(meta, Squint\)": lambda: simulate(Squint(), TASKS),
    "Hedge cannot run on this Blind.*full feedback.*bandit": lambda: simulate(env=Blind([[0]])),
    "Fussy .* Watching.*would see the draw": lambda: simulate(Fussy(1), Watching([[0]])),
    "Fussy does not support sleeping": lambda: simulate(Fussy(1), envs.Table([[0]], awake=[[1]])),
    r"Fussy accepts losses in \[0, 1\]": lambda: jaxll.replay(Fussy(1), [[0]], loss_range=(0, 2)),
    r"Misshapen.play must return .* shape \[2\]": lambda: simulate(Misshapen(1)),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        CASES[message]()
