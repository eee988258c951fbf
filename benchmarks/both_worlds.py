"""Tsallis-INF at the meta level, against Exp3 and full feedback.

`python -m benchmarks.both_worlds suite` plays instances of `envs.suite`. `growth` follows the meta
level alone for a million tasks, under each of three kinds of gap. Nothing is timed.
"""

import argparse

import numpy as np
from scipy import stats

import jaxll
from jaxll import envs
from jaxll.learners import BanditLifelong, DecreasingHedge, Exp3, Lifelong, TsallisINF

BANDITS = {
    "Exp3": Exp3(),
    "Tsallis-INF": TsallisINF(),
    "reduced": TsallisINF(reduced_variance=True),
}


def cell(values: np.ndarray) -> str:
    return f"{np.mean(values):,.0f} ± {stats.sem(np.asarray(values, float)):,.0f}"


def suite(tasks: int = 20_000, rounds: int = 20, seeds: int = 8) -> None:
    within = DecreasingHedge()
    rivals = {name: BanditLifelong(meta, within) for name, meta in BANDITS.items()}
    rivals["full feedback"] = Lifelong(DecreasingHedge(), within, meta_loss="online")
    print("| Instance |", " | ".join(rivals), "|")
    for name in ("gap", "rotate", "decoy", "meta alternation", "switch", "random tasks"):
        env = envs.suite_instance(name, num_rounds=rounds, num_tasks=tasks)
        options = {"key": 0, "seeds": seeds, "save_at": [tasks]}
        played = (jaxll.simulate(one, env, **options) for one in rivals.values())
        cells = (cell(one.meta_pseudo_regret[:, 0]) for one in played)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def zigzag(tasks: int, gap: float) -> np.ndarray:
    """A rival that falls far behind, and then wins until its total gap is `gap` a task again."""
    lead, sign, signs = 0.0, 1.0, np.empty(tasks)
    for task in range(1, tasks + 1):
        sign = 1.0 if lead - 1 < gap * task else -1.0 if lead > 0.5 * task else sign
        signs[task - 1], lead = sign, lead + sign
    return signs


def growth(tasks: int = 10**6, gap: float = 0.1, seeds: int = 64) -> None:
    gaps = {
        "on every task": np.full(tasks, gap),
        "in turns": np.resize([gap + 0.5, gap - 0.5], tasks),
        "zigzag": zigzag(tasks, gap),
    }
    saves = [tasks // 100, tasks // 10, tasks]
    print("| Gap | Learner |", " | ".join(f"K = {count:,}" for count in saves), "|")
    for kind, each in gaps.items():
        assert (each.cumsum() >= gap * np.arange(1, tasks + 1) - 1e-3).all(), "SCA from task 1"
        env = envs.Bernoulli(0.5 + np.c_[-each, each] / 2)
        for name, learner in (BANDITS | {"full feedback": DecreasingHedge()}).items():
            regret = jaxll.simulate(learner, env, key=0, seeds=seeds, save_at=saves).pseudo_regret
            print(f"| {kind} | {name} |", " | ".join(map(cell, regret.T)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["suite", "growth"])
    {"suite": suite, "growth": growth}[parser.parse_args().part]()
