"""The poster's adaptive bounds, each on easy and on hard data.

Arrays are `[case, run, round, ...]`, with the easy case first.
"""

import functools
from collections.abc import Callable, Mapping

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxll import Environment, Learner, Replay, bounds, envs, learners, minimax
from jaxll._core.checks import Numbers
from jaxll._core.spaces import dual_exponent
from jaxll._reproduce.figure import Figure, log_spaced, replay_all

_MakeEnv = Callable[..., Environment]
_Shape = tuple[int, ...]
_Limits = Mapping[str, ArrayLike]

_EXPERTS, _DIMENSION = 16, 8
_RADII = np.geomspace(0.01, 100, 9)
_EDGE_SETTING = f"{_EXPERTS} Bernoulli experts; the comparator is better by 2/√T"
_signed_table = functools.partial(envs.Table, loss_range=(-1, 1))


def easy_and_hard(
    figure: Figure,
    titles: tuple[str, str],
    regrets: Mapping[str, Numbers],
    limits: _Limits,
    baselines: Mapping[str, Numbers] | None = None,
    *,
    x: tuple[str, np.ndarray] | None = None,
    log: str = "",
    equaliser: str | None = None,
) -> None:
    """Add a panel for easy data and one for hard.

    Arrays are `[2, runs, points]`, or broadcast to that. The points are rounds, of which 64 are
    drawn, unless `x` gives their label and values. The n-th limit is the guarantee of the n-th
    learner in `regrets`; further limits, and the baselines, are for comparison. The `equaliser`
    ends with the same regret on every sequence.
    """
    shape = next(iter(regrets.values())).shape
    step = 1 if x else shape[-1] // 64
    x_label, points = x or ("round", np.arange(step, shape[-1] + 1, step))

    def drawn(values: ArrayLike) -> np.ndarray:
        return np.broadcast_to(values, shape)[..., step - 1 :: step]

    for case, kind in enumerate(("easy", "hard")):
        panel = figure.panel(f"{kind.title()}: {titles[case]}", points, x_label, "regret", log)
        for caption, values in {**regrets, **(baselines or {})}.items():
            final = panel.add(caption, drawn(values)[case], must_agree=caption == equaliser)
            figure.numbers[f"{kind}: {caption}"] = final
        for caption, limit in limits.items():
            panel.bounds[caption] = mean = drawn(limit)[case].mean(0)
            figure.numbers[f"{kind}: {caption}"] = mean[-1]
    pairs = zip(regrets.values(), limits.values(), strict=False)
    ratios = [drawn(regret) / drawn(limit) for regret, limit in pairs]
    figure.numbers["largest regret / bound in any run"] = np.max(ratios)
    figure.share_y = "y" in log


def _replay(learner: Learner, make_env: _MakeEnv, *arrays: np.ndarray) -> Replay:
    """`replay_all` for arrays with two leading axes, `[cases, runs, ...]`."""
    played = replay_all(learner, make_env, *map(np.concatenate, arrays))
    return jax.tree.map(lambda rows: rows.reshape(len(arrays[0]), -1, *rows.shape[1:]), played)


def _own_losses(learner: Learner, env: _MakeEnv, losses: np.ndarray) -> np.ndarray:
    return (losses * _replay(learner, env, losses).weights).sum(-1)


def _size(quick: bool) -> tuple[int, int]:
    """Return the number of runs and the horizon."""
    return (8, 1024) if quick else (64, 4096)


def _signs(means: float | np.ndarray, shape: _Shape, *, seed: int = 0) -> np.ndarray:
    """Draw independent signs, -1 or 1, with these means."""
    return np.where(np.random.default_rng(seed).uniform(-1, 1, shape) < means, 1.0, -1.0)


def _edge(num_rounds: int) -> np.ndarray:
    """Return the extra loss of expert 0's rivals: so small that it takes the whole run to see."""
    return 4 / np.sqrt(num_rounds) * (np.arange(_EXPERTS) > 0)


def _against_hedge(
    learner: Learner, env: _MakeEnv, losses: np.ndarray, comparator: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the regret to a comparator's losses, and Decreasing Hedge's as a baseline."""
    both = learner, learners.DecreasingHedge()
    own, hedged = ((_own_losses(one, env, losses) - comparator).cumsum(-1) for one in both)
    return own, {"Decreasing Hedge": hedged}


def pac_bayes(figure: Figure, quick: bool) -> None:
    runs, horizon, experts = (8, 1024, 64) if quick else (32, 1024, 512)
    figure.setting = (
        f"{experts} experts with losses of ±1; {horizon:,} rounds, {runs} runs. The comparator "
        "is uniform on the best share q of the experts."
    )
    losses = _signs(0, (2, runs, horizon, experts))
    losses[0, ..., : experts // 2] = _signs(-0.3, (runs, horizon, 1), seed=1)
    own = _own_losses(learners.TwoLevelHedge(), _signed_table, losses).sum(-1)
    totals = losses.sum(2, keepdims=True)
    quantiles = 1 / log_spaced(2, experts, int(np.log2(experts)))
    comparators = [bounds.quantile_comparator(losses=totals, quantile=q) for q in quantiles]
    regret = np.stack([own - (f * totals[:, :, 0]).sum(-1) for f in comparators], axis=-1)
    limits = {"its bound": bounds.quantile(num_rounds=horizon, quantile=quantiles)}
    titles = "half are copies of one good expert", "fair coins"
    x = "KL(comparator | prior) = ln(1/q)", -np.log(quantiles)
    easy_and_hard(figure, titles, {"two-level Hedge": regret}, limits, x=x)


def second_order(figure: Figure, quick: bool) -> None:
    runs, horizon = _size(quick)
    figure.setting = f"{_EXPERTS} experts; rivals lose ±1, with a mean of 4/√T; {runs} runs."
    losses = _signs(_edge(horizon), (2, runs, horizon, _EXPERTS))
    losses[0, ..., 0] = 0
    prod, hedge = _against_hedge(learners.MultiScaleProd(), _signed_table, losses, losses[..., 0])
    limits = {"Prod's bound": bounds.pac_bayes(losses=losses, comparator=0)}
    titles = "the comparator loses 0", "it loses ±1"
    easy_and_hard(figure, titles, {"multi-scale Prod": prod}, limits, hedge)


def small_loss(figure: Figure, quick: bool) -> None:
    runs, horizon = _size(quick)
    figure.setting = f"{_EDGE_SETTING}; {runs} runs."
    means = np.reshape([0, 0.5], (2, 1, 1, 1)) + _edge(horizon) / 2
    losses = (1 + _signs(2 * means - 1, (2, runs, horizon, _EXPERTS))) / 2
    prod, hedge = _against_hedge(learners.MultiScaleProd(), envs.Table, losses, losses[..., 0])
    limits = {"Prod's bound": bounds.small_loss(losses=losses, comparator=0)}
    titles = "the comparator never errs", "it errs half of the time"
    easy_and_hard(figure, titles, {"multi-scale Prod": prod}, limits, hedge)


def fixed_versus_best(figure: Figure, quick: bool) -> None:
    runs, horizon = _size(quick)
    figure.setting = f"{_EDGE_SETTING}; {runs} runs."
    losses = (1 + _signs(_edge(horizon), (2, runs, horizon, _EXPERTS))) / 2
    best = losses[..., 0].copy()
    # The trusted expert is number 0. On the hard data, the best one is number 1.
    losses[1] = np.roll(losses[1], 1, axis=-1)
    regret, hedge = _against_hedge(learners.FixedVersusBest(0), envs.Table, losses, best)
    bound = [bounds.fixed_versus_best(predictions=losses[i], fixed=0, comparator=i) for i in (0, 1)]
    titles = "the trusted expert is the best", "another is"
    limits = {"bound of fixed versus best": bound}
    easy_and_hard(figure, titles, {"fixed versus best": regret}, limits, hedge)


def predictable(figure: Figure, quick: bool) -> None:
    runs, horizon = _size(quick)
    figure.setting = (
        f"Absolute loss; regret to the best in mean of {_EXPERTS} hypotheses; {runs} runs."
    )
    draws = _signs(0, (2, runs, horizon, _EXPERTS + 1))
    spread = np.reshape([0.1, 1], (2, 1, 1))
    hints = (1 - spread) * draws[..., -1]
    predictions = hints[..., None] + spread[..., None] * draws[..., :-1]
    targets = draws[..., 0] * _signs(_edge(horizon)[1], hints.shape, seed=1)

    def env(inputs: jax.Array, targets: jax.Array, hints: jax.Array) -> envs.Supervised:
        return envs.Supervised(inputs, targets, hints=hints, comparators=inputs[:, :1])

    replay = functools.partial(_replay, learners.FiniteClass(), env, predictions, targets)
    hinted, blind = replay(hints).regret, replay(np.zeros_like(hints)).regret
    bound = bounds.finite_class(predictions=predictions, comparator=0, hints=hints)
    titles, limits = ("the hint misses by 0.1", "it misses by 1"), {"bound with the hint": bound}
    easy_and_hard(figure, titles, {"with the hint": hinted}, limits, {"without it": blind})


def minimax_value(figure: Figure, quick: bool) -> None:
    runs, horizon = (32, 64) if quick else (256, 256)
    figure.setting = (
        f"Two experts, of which one loses in each round; {runs} runs. L* is the best expert's "
        "loss, and the relaxation is exponential weights."
    )
    solve = functools.partial(minimax.experts_game, num_rounds=horizon, num_experts=2)
    plain, adaptive = solve(), solve(bound=lambda totals: np.sqrt(totals.min()) / 2)
    weights = minimax.ExponentialWeights(np.sqrt(8 * np.log(2) / horizon))
    second_loses = (1 + _signs(np.reshape([0.96, 0], (2, 1, 1)), (2, runs, horizon))) / 2
    losses = np.stack([1 - second_loses, second_loses], axis=-1)
    players = {
        "minimax, B = 0": plain.learner(),
        "minimax, B = sqrt(L*)/2": adaptive.learner(),
        "relaxation": minimax.RelaxationLearner(weights),
    }
    limits = {
        "value for B = 0": plain.value,
        "sqrt(L*)/2 + its value": np.sqrt(losses.cumsum(2).min(-1)) / 2 + adaptive.value,
        "relaxation's value": bounds.hedge(num_rounds=horizon, num_experts=2),
    }
    regrets = {name: _replay(one, envs.Table, losses).regret for name, one in players.items()}
    titles, x = ("one expert wins 98%", "fair coins"), ("round", np.arange(1, horizon + 1))
    easy_and_hard(figure, titles, regrets, limits, x=x, equaliser="minimax, B = 0")

    lengths = log_spaced(4, horizon, int(np.log2(horizon)) - 1)
    values = [minimax.experts_value(num_rounds=n, num_experts=2) for n in lengths]
    panel = figure.panel("The least achievable regret", lengths, "rounds in the game", "regret")
    panel.bounds["relaxation's value"] = bounds.hedge(num_rounds=lengths, num_experts=2)
    figure.numbers["slope of the value in n (theory 0.5)"] = panel.fit("value for B = 0", values)
    figure.share_y = True


def model_selection(figure: Figure, quick: bool) -> None:
    runs, horizon = (8, 1024) if quick else (16, 4096)
    figure.setting = (
        f"Noiseless linear targets in {_DIMENSION} dimensions, absolute loss, ten classes of "
        f"radii 1 to 512; {runs} runs."
    )
    radii = 4.0 ** np.arange(5)
    inputs = _signs(0, (runs, horizon, _DIMENSION)) / np.sqrt(_DIMENSION)
    targets = radii[:, None, None] * inputs.sum(-1) / np.sqrt(_DIMENSION)

    def env(inputs: jax.Array, targets: jax.Array) -> envs.Supervised:
        return envs.Supervised(inputs, targets, comparators=targets)

    repeated = np.stack([inputs] * len(radii))
    regret = _replay(learners.ModelSelection(), env, repeated, targets).regret
    bound = bounds.model_selection(num_rounds=horizon, radius=radii)
    largest = {"bound of the largest class alone": 512 * np.sqrt(8 * horizon)}
    limits = {"its bound": bound[[0, -1], None, None], **largest}
    titles = "weights of norm 1", "weights of norm 256"
    easy_and_hard(figure, titles, {"model selection": regret[[0, -1]]}, limits, log="y")
    panel = figure.panel("Every norm between", radii, "norm of the weights", "final regret", "xy")
    panel.fit("model selection", regret[..., -1].T)
    panel.bounds = {"its bound": bound, **largest}


def _unconstrained(
    figure: Figure, players: Mapping[str, Learner], limits: _Limits, norm: float, shape: _Shape
) -> None:
    """Draw regret to the best point of each norm, at its worst over 32 sequences of each kind."""
    (horizon, dimension), dual, count = shape, dual_exponent(norm), 32
    figure.setting = (
        f"p = {norm:.3g}, {dimension} dimensions, {horizon:,} rounds. Each point is the worst "
        f"regret over {count} sequences to the best comparator of that norm."
    )
    easy = _signs(0, (count, *shape)) / 10
    # Evenly spread steps of -1 or 1, whose total runs from 0 to 6 standard deviations.
    share = (1 + np.linspace(0, 6, count)[:, None] / np.sqrt(horizon)) / 2
    steps = 2 * np.diff(np.floor(share * np.arange(horizon + 1))) - 1
    losses = np.stack(np.broadcast_arrays(easy, steps[..., None])) / dimension ** (1 / dual)
    env = functools.partial(envs.LinearTable, norm=norm, constrained=False)
    gain = np.linalg.norm(losses.sum(2), dual, axis=-1, keepdims=True) * _RADII
    own = {name: _own_losses(one, env, losses).sum(-1)[..., None] for name, one in players.items()}
    worst = {name: (total + gain).max(1, keepdims=True) for name, total in own.items()}
    titles = "small noise", "unit losses with a faint drift"
    easy_and_hard(figure, titles, worst, limits, x=("the comparator's norm", _RADII), log="xy")


def unconstrained(figure: Figure, quick: bool) -> None:
    _, horizon = _size(quick)
    players = {"KT": learners.KT(), "normal potential": learners.NormalPotential()}
    limits = {"KT's bound": bounds.kt(num_rounds=horizon, radius=_RADII)}
    limits["the potential's bound"] = bounds.normal_potential(num_rounds=horizon, radius=_RADII)
    _unconstrained(figure, players, limits, 2.0, (horizon, _DIMENSION))


def p_norm(figure: Figure, quick: bool) -> None:
    horizon, dimension = (1024, 16) if quick else (4096, 64)
    norm, players = 1 + 1 / np.log(dimension), {"p-norm betting": learners.PNormBetting()}
    limits = {"its bound": bounds.p_norm_betting(num_rounds=horizon, radius=_RADII, norm=norm)}
    _unconstrained(figure, players, limits, norm, (horizon, dimension))


def spectral_norm(figure: Figure, quick: bool) -> None:
    runs, horizon = (8, 1024) if quick else (32, 4096)
    figure.setting = f"Losses of random sign, on the unit ball in 4 dimensions; {runs} runs."
    losses = _signs(0, (2, runs, horizon, 4)) / 2
    losses[0] /= 4
    losses[1] = losses[1, ..., :1]
    descent, ada_grad = learners.AdaptiveGradientDescent(), learners.FullMatrixAdaGrad()
    players = {"adaptive descent": descent, "full-matrix AdaGrad": ada_grad}
    regrets = {name: _replay(one, envs.LinearTable, losses).regret for name, one in players.items()}
    limits = {"descent's bound": bounds.spectral_norm(losses=losses)}
    limits["AdaGrad's bound"] = bounds.full_matrix_ada_grad(losses=losses)
    easy_and_hard(figure, ("short, in all directions", "unit length, on one line"), regrets, limits)
