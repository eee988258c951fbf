"""Every built-in learner's speed through `jaxll.run`, as a ratio to Squint's."""

import argparse
import functools
import math

import jax
import numpy as np
import optax

import jaxll
from benchmarks.timing import interleave, machine
from benchmarks.workloads import lifelong, single_task
from jaxll import envs, learners

WIDTH, DIMENSION = 32, 5
_META, _WITHIN = learners.DecreasingHedge(), learners.Squint()
ARGUMENTS = {
    "ABProd": {"a": learners.DecreasingHedge(), "b": learners.FollowTheLeader()},
    "Alone": {"learner": learners.algorithm5()},
    "Arbiter": {"learners": [_META, _WITHIN]},
    "BanditLifelong": {"meta": learners.Exp3(), "within": _WITHIN},
    "Delayed": {"learner": _WITHIN, "delay": 2},
    "FixedDictionary": {"dictionary": np.eye(DIMENSION, 2)},
    "FixedShare": {"rate": 0.5, "share": 0.01},
    "GradientDictionary": {"optimizer": optax.adam(0.1)},
    "Guarded": {"learner": learners.FollowTheLeader(), "safe": _META},
    "ImportanceWeighted": {"learner": learners.Hedge(0.01)},
    "LearnedPrior": {"learner": _WITHIN},
    "Lifelong": {"meta": _META, "within": learners.DecreasingHedge()},
    "Optax": {"optimizer": optax.adam(0.1)},
    "Pooled": {"learner": _WITHIN},
    "SkippingLifelong": {"meta": _META, "within": _WITHIN, "num_active": 2},
    "StronglyAdaptive": {"learner": _META},
    "Tuned": {"candidates": [learners.Hedge(rate) for rate in (0.1, 1.0)]},
}


# For each size: the experts, the representations and hypotheses, and the dimension of a ball.
SIZES = {"small": (3, (3, 5), 3), "usual": (WIDTH, (8, 16), WIDTH), "large": (301, (11, 70), 60)}


def environments(
    size: str = "usual", length: int = 500
) -> dict[str, tuple[jaxll.Environment, int]]:
    """Each kind of problem, with its rounds. A learner is timed on the first that it accepts."""
    rng, (experts, pairs, dimension) = np.random.default_rng(0), SIZES[size]
    inputs = rng.uniform(-0.1, 0.1, (length, dimension)) * min(1, math.sqrt(WIDTH / dimension))
    points, tasks = rng.random((length, 1)), lifelong(1, max(2, length // 125), 1, *pairs).means
    return {
        "experts": (envs.Bernoulli(single_task(1, 1, experts).means), 4 * length),
        "lifelong": (envs.Bernoulli(tasks), 200),
        "ball": (envs.RandomLinear(inputs[0], width=0.1), length),
        "unconstrained": (envs.RandomLinear(inputs[0], width=0.1, constrained=False), length),
        "supervised": (envs.Supervised(inputs, inputs[:, 0], resample=True), length),
        "interval": (envs.Supervised(points, points[:, 0] / 2, resample=True), length),
        "linear tasks": (envs.LinearTasks(num_tasks=max(2, length // 50)), 100),
    }


def built_in() -> dict[str, jaxll.Learner]:
    names = sorted(set(learners.__all__) - {"squint_weight"}, key=str.lower)
    return {name: getattr(learners, name)(**ARGUMENTS.get(name, {})) for name in names}


def first_problem(learner: jaxll.Learner, *shape: object) -> tuple[str, jaxll.Environment, int]:
    spaces = learner.spaces
    for kind, (env, num_rounds) in environments(*shape).items():
        if isinstance(env.space, spaces):
            try:
                simulate = functools.partial(
                    jaxll.simulate, learner, env, key=0, num_rounds=num_rounds
                )
                jax.eval_shape(simulate)
            except ValueError:
                continue
            return kind, env, num_rounds
    raise ValueError(f"no benchmark problem suits {type(learner).__name__}")


def program(learner: jaxll.Learner) -> tuple[str, functools.partial, int]:
    kind, env, num_rounds = first_problem(learner)
    seeds = {"experts": 1024, "lifelong": 512}.get(kind, 64)
    run = functools.partial(jaxll.run, learner, env, key=0, seeds=seeds, num_rounds=num_rounds)
    return kind, run, seeds * num_rounds * (env.num_tasks or 1) * math.prod(env.space.loss_shape)


def shapes_for(name: str) -> list[tuple[int, str]]:
    """Return seeds and sizes. A learner meets each once, and all pairs occur among them."""
    turn = sum(name.encode())
    return [(seeds, list(SIZES)[(n + turn) % 3]) for n, seeds in enumerate((1, 8, 1000))]


def sized_program(name: str, seeds: int, size: str) -> functools.partial:
    """Return a run that is long enough to time, and short enough to time hundreds."""
    learner = built_in()[name]
    length = int(np.clip(4 * 10**5 // (seeds * (10 + SIZES[size][0])), 50, 4000))
    _, env, num_rounds = first_problem(learner, size, length)
    return functools.partial(jaxll.run, learner, env, key=0, seeds=seeds, num_rounds=num_rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=built_in(), default=list(built_in()))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    programs = {
        name: program(built_in()[name]) for name in dict.fromkeys(["Squint", *options.only])
    }
    digits = functools.partial(jaxll.run, env=jaxll.datasets.digits(), key=0, seeds=64)
    for name in {"algorithm5", "adaptive_lifelong"} & programs.keys():
        run = functools.partial(digits, built_in()[name])
        programs[f"{name} on digits"] = ("lifelong", run, run().info["updates"])
    timings = interleave({name: run for name, (_, run, _) in programs.items()}, options.repeats)
    rates = {name: updates / timings[name].seconds for name, (*_, updates) in programs.items()}
    print(machine())
    for name, (kind, *_) in sorted(programs.items(), key=lambda row: (row[1][0], row[0].lower())):
        ratio = np.median(rates[name] / rates["Squint"])
        print(f"{kind:14}{name:28}{np.median(rates[name]):9.2e} updates/s  {ratio:6.2f}x Squint")


if __name__ == "__main__":
    main()
