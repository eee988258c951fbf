"""UCB1 against river's: 10 Bernoulli arms, 1,000 seeds, 10,000 rounds.

`python -m benchmarks.bandits`. Both draw their losses and add up pseudo-regret. river plays one
seed at a time, so it is timed on a few seeds and scaled; `--river-seeds 1000` times them all.
Times are medians of interleaved runs. Its one core is compared with all cores through `run`.
"""

import argparse
import functools
import time

import numpy as np
from scipy import stats

import jaxll
from benchmarks.timing import interleave, machine
from jaxll import envs, learners

MEANS = np.linspace(0.1, 0.9, 10)
SEEDS, NUM_ROUNDS = 1000, 10_000


def ours(learner: jaxll.Learner) -> np.ndarray:
    env = envs.Bandit(envs.Bernoulli(MEANS))
    options = {"seeds": SEEDS, "num_rounds": NUM_ROUNDS, "save_at": [NUM_ROUNDS]}
    return np.asarray(jaxll.run(learner, env, key=0, progress=False, **options).pseudo_regret)[:, 0]


def rivers(seeds: int) -> np.ndarray:
    from river import bandit

    arms, means, regret = list(range(len(MEANS))), MEANS.tolist(), np.zeros(seeds)
    for seed in range(seeds):
        policy, total = bandit.UCB(delta=1, seed=seed), 0.0
        for uniform in np.random.default_rng(seed).random(NUM_ROUNDS).tolist():
            arm = policy.pull(arms)
            policy.update(arm, float(uniform >= means[arm]))
            total += means[arm]
        regret[seed] = total - NUM_ROUNDS * min(means)
    return regret


def main(river_seeds: int, repeats: int) -> None:
    start = time.perf_counter()
    ours(learners.UCB())
    first = time.perf_counter() - start
    programs = {"river UCB": functools.partial(rivers, river_seeds)}
    for make in (learners.UCB, learners.KLUCB, learners.ThompsonSampling, learners.TsallisINF):
        programs[make.__name__] = functools.partial(ours, make())
    programs["reduced variance"] = functools.partial(
        ours, learners.TsallisINF(reduced_variance=True)
    )
    timings = interleave(programs, repeats)
    seconds = {
        name: np.median(one.seconds) * SEEDS / len(one.value) for name, one in timings.items()
    }
    print(machine())
    print(f"{'':18}{'seconds':>9}{'speed-up':>10}{'pseudo-regret':>17}")
    for name, (_, regret) in timings.items():
        speed = f"{seconds[name]:9.3f}{seconds['river UCB'] / seconds[name]:10.1f}"
        print(f"{name:18}{speed}{regret.mean():10.1f} +- {stats.sem(regret):3.1f}")
    print(f"UCB's first call, with compilation: {first:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--river-seeds", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
