"""A round of `Live` and of `Stepper`, beside the same rule in plain NumPy.

`first` is the time from nothing to the end of the first round, and `round` the median of later
ones. It uses public names only, so `PYTHONPATH=<a release> python benchmarks/live.py` times that.
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import numpy as np

import jaxll
from jaxll import learners

Round = Callable[[np.ndarray], object]
RATE, TASK_LENGTH = 0.5, 50


def numpy_hedge(shape: tuple[int, ...]) -> Round:
    totals = np.zeros(shape)

    def one_round(loss: np.ndarray) -> np.ndarray:
        weights = np.exp(-RATE * (totals - totals.min()))
        weights /= weights.sum()
        totals[...] += loss
        return weights

    return one_round


def options_for(shape: tuple[int, ...]) -> dict[str, int]:
    return {"num_rounds": TASK_LENGTH, "num_tasks": 100} if len(shape) == 2 else {}


def with_live(learner: jaxll.Learner, shape: tuple[int, ...]) -> Round:
    live, has_tasks = jaxll.Live(learner, shape, **options_for(shape)), len(shape) == 2

    def one_round(loss: np.ndarray) -> object:
        play = live.predict()
        live.update(loss)
        if has_tasks and live.rounds == TASK_LENGTH:
            live.end_task()
        return play

    return one_round


def with_stepper(learner: jaxll.Learner, shape: tuple[int, ...]) -> Round:
    """One jitted call for each round, as in a training loop."""
    stepper = jaxll.Stepper(learner, shape, **options_for(shape))

    @jax.jit
    def step(state, loss):
        state, play = stepper.play(state)
        state = stepper.update(state, loss)
        if len(shape) == 2:
            state = jax.lax.cond(state.rounds == TASK_LENGTH, stepper.end_task, lambda s: s, state)
        return state, play

    states = [stepper.init(0)]

    def one_round(loss: np.ndarray) -> object:
        states[0], play = step(states[0], loss)
        return jax.block_until_ready(play)

    return one_round


def measure(makers: dict[str, Callable[[], Round]], losses: np.ndarray, clock, repeats: int):
    """The programs take turns, so that a drifting machine slows them alike."""
    first, rounds, seconds = {}, {}, {name: [] for name in makers}
    for name, make in makers.items():
        start = clock()
        rounds[name] = make()
        rounds[name](losses[0])
        first[name] = clock() - start
    for _ in range(repeats + 1):
        for name, one_round in rounds.items():
            start = clock()
            for loss in losses:
                one_round(loss)
            seconds[name].append((clock() - start) / len(losses))
    # The first turn compiles `end_task`.
    return {name: (first[name], float(np.median(seconds[name][1:]))) for name in makers}


CASES = {
    "hedge": (learners.Hedge, (RATE,), [(10,), (10_000,)]),
    "ada_hedge": (learners.AdaHedge, (), [(10,)]),
    "transfer": (learners.transfer_lifelong, (), [(4, 10), (10, 100)]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES], help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    parser.add_argument("--no-stepper", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    jax.block_until_ready(jax.numpy.zeros(1) + 1)  # starts the back end
    print(f"jaxll {jaxll.__version__}, JAX {jax.__version__}")
    print("| Learner | Losses | Through | First, s | Round, µs | Over NumPy |\n" + "|---" * 6 + "|")
    for case in options.cases:
        kind, arguments, shapes = CASES[case]
        for shape in shapes:
            makers = {"NumPy": functools.partial(numpy_hedge, shape)} if case == "hedge" else {}
            makers["Live"] = functools.partial(with_live, kind(*arguments), shape)
            if not options.no_stepper:
                makers["Stepper"] = functools.partial(with_stepper, kind(*arguments), shape)
            losses = np.random.default_rng(0).random((200, *shape))
            times = measure(makers, losses, clock, options.repeats)
            for name, (first, later) in times.items():
                ratio = f"{later / times['NumPy'][1]:.1f}" if "NumPy" in times else ""
                cells = (
                    kind.__name__,
                    list(shape),
                    name,
                    f"{first:.2f}",
                    f"{1e6 * later:.1f}",
                    ratio,
                )
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
