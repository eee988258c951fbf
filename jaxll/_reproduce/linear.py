"""The poster's bounds over linear classes, each on easy and on hard data.

Arrays are `[case, run, round, ...]`, with the easy case first.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxll import bounds, envs, learners
from jaxll._core.learner import Learner
from jaxll._core.spaces import dual_exponent
from jaxll._reproduce.figure import Figure, Panel, as_result, with_slope
from jaxll._reproduce.replays import easy_and_hard, replay_cases, signs, sizes

_DIMENSION = 8
_RADII = np.geomspace(0.01, 100, 9)


def model_selection(quick: bool) -> Figure:
    runs, horizon, rounds = sizes(quick)
    runs, radii = min(runs, 16), 4.0 ** np.arange(5)
    inputs = signs(0, (runs, horizon, _DIMENSION)) / np.sqrt(_DIMENSION)
    targets = [radius * inputs.sum(-1) / np.sqrt(_DIMENSION) for radius in radii]

    def env(inputs: Any, targets: Any) -> envs.Supervised:
        return envs.Supervised(inputs, targets, comparators=targets)

    regret = replay_cases(learners.ModelSelection(), env, [inputs] * len(radii), targets).regret
    bound = np.array([bounds.model_selection(num_rounds=horizon, radius=r) for r in radii])
    largest = {"bound of the largest class alone": 512 * np.sqrt(8 * horizon)}
    figure = easy_and_hard(
        setting=(
            f"Noiseless linear targets in {_DIMENSION} dimensions, absolute loss, ten classes of "
            f"radii 1 to 512; {runs} runs."
        ),
        titles=("weights of norm 1", "weights of norm 256"),
        x=rounds,
        regrets={"model selection": regret[[0, -1]][..., rounds - 1]},
        bounds={"its bound": bound[[0, -1], None, None], **largest},
        log_y=True,
    )
    finals = as_result(regret[..., -1].T, radii)
    growth = Panel(
        title="Every norm between",
        x=radii,
        x_label="norm of the weights",
        y_label="final regret",
        curves={with_slope("model selection", finals.slope()): finals.mean()},
        bounds={"its bound": bound, **largest},
        log_x=True,
        log_y=True,
    )
    return dataclasses.replace(figure, panels=[*figure.panels, growth])


def _unconstrained(
    players: Mapping[str, Learner],
    limits: Mapping[str, Any],
    *,
    norm: float,
    dimension: int,
    horizon: int,
) -> Figure:
    """Regret to the best point of each norm, at its worst over 32 sequences of each kind."""
    dual, count = dual_exponent(norm), 32
    easy = signs(0, (count, horizon, dimension)) / 10
    # Evenly spread steps of -1 or 1, whose total runs from 0 to 6 standard deviations.
    share = (1 + np.linspace(0, 6, count)[:, None] / np.sqrt(horizon)) / 2
    steps = 2 * np.diff(np.floor(share * np.arange(horizon + 1))) - 1
    losses = np.stack([easy, np.broadcast_to(steps[..., None], easy.shape)]) / dimension ** (
        1 / dual
    )
    env = functools.partial(envs.LinearTable, norm=norm, constrained=False)
    gain = np.linalg.norm(losses.sum(2), dual, axis=-1, keepdims=True) * _RADII

    def worst_regret(learner: Learner) -> np.ndarray:
        own = (replay_cases(learner, env, losses).weights * losses).sum((2, 3))
        return (own[..., None] + gain).max(1, keepdims=True)

    return easy_and_hard(
        setting=(
            f"p = {norm:.3g}, {dimension} dimensions, {horizon:,} rounds. Each point is the worst "
            f"regret over {count} sequences to the best comparator of that norm."
        ),
        titles=("small noise", "unit losses with a faint drift"),
        x=_RADII,
        x_label="the comparator's norm",
        regrets={name: worst_regret(learner) for name, learner in players.items()},
        bounds={name: limit(num_rounds=horizon, radius=_RADII) for name, limit in limits.items()},
        log_x=True,
        log_y=True,
    )


def unconstrained(quick: bool) -> Figure:
    players = {"KT": learners.KT(), "normal potential": learners.NormalPotential()}
    limits = {"KT's bound": bounds.kt, "the potential's bound": bounds.normal_potential}
    return _unconstrained(players, limits, norm=2.0, dimension=_DIMENSION, horizon=sizes(quick)[1])


def p_norm(quick: bool) -> Figure:
    dimension = 16 if quick else 64
    norm = 1 + 1 / np.log(dimension)
    players = {"p-norm betting": learners.PNormBetting()}
    limits = {"its bound": functools.partial(bounds.p_norm_betting, norm=norm)}
    return _unconstrained(
        players, limits, norm=norm, dimension=dimension, horizon=1024 if quick else 4096
    )


def spectral_norm(quick: bool) -> Figure:
    runs, horizon, rounds = sizes(quick)
    runs, dimension = min(runs, 32), 4
    losses = signs(0, (2, runs, horizon, dimension)) / np.sqrt(dimension)
    losses[0] /= 4
    losses[1] = losses[1, ..., :1]
    players = {
        "adaptive descent": learners.AdaptiveGradientDescent(),
        "full-matrix AdaGrad": learners.FullMatrixAdaGrad(),
    }
    limits = {
        "descent's bound": bounds.spectral_norm,
        "AdaGrad's bound": bounds.full_matrix_ada_grad,
    }
    return easy_and_hard(
        setting=f"Losses of random sign, on the unit ball in {dimension} dimensions; {runs} runs.",
        titles=("short, in all directions", "unit length, on one line"),
        x=rounds,
        regrets={
            name: replay_cases(learner, envs.LinearTable, losses).regret[..., rounds - 1]
            for name, learner in players.items()
        },
        bounds={name: limit(losses=losses)[..., rounds - 1] for name, limit in limits.items()},
    )
