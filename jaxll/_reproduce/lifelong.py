"""Theorems 2 and 3: the two levels of Algorithm 5."""

import dataclasses
import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import jaxll
from jaxll import bounds, envs, learners
from jaxll._reproduce.figure import Figure, Panel, as_result, log_spaced, run

_META = "meta_pseudo_regret"
_META_LABEL, _WITHIN_LABEL = "meta pseudo-regret", "within-task pseudo-regret"
_LENGTH_LABEL = "rounds in a task, n"
_GAP = 0.05
_GAP_SETTING = "8 representations with best risks 0.30 and 0.35, each of 16 Bernoulli hypotheses"

_meta_only = functools.partial(jaxll.run_meta_only, learners.algorithm5(), key=0)


def _gap_instance(num_tasks: int) -> envs.Bernoulli:
    best = 0.3 + _GAP * (np.arange(8) > 0)
    return envs.Bernoulli(np.tile(best[:, None] + 0.2 * (np.arange(16) > 0), (num_tasks, 1, 1)))


def _on_gap_instance(num_rounds: int, quick: bool) -> jaxll.Result:
    """Two figures use this, and so share its compilations."""
    tasks, seeds = np.union1d(log_spaced(1, 10_000, 41), [200, 5000]), 64 if quick else 256
    return _meta_only(_gap_instance(10_000), num_rounds=num_rounds, seeds=seeds, save_at=tasks)


def _largest_biases(env: jaxll.Environment, lengths: ArrayLike) -> np.ndarray:
    """Return the ERM's largest exact bias, on tasks of each length."""
    tables = [jaxll.certify(env, num_rounds=n).erm_bias for n in np.ravel(lengths)]
    return np.array(tables).max((1, 2))


def _add_theorem_2(panel: Panel, limits: np.ndarray, worst: np.ndarray) -> None:
    """Draw the bound under a caption that says if it is no better than the `worst` meta weights."""
    is_vacuous = limits >= worst
    verdict = ", vacuous" if is_vacuous.all() else ", partly vacuous" if is_vacuous.any() else ""
    panel.bounds[f"Theorem 2, corrected{verdict}"] = limits


def _add_gap_bound(panel: Panel, tasks: ArrayLike, lengths: ArrayLike) -> None:
    """Draw Theorem 2's meta part on `_gap_instance`, with the ERM's exact bias."""
    size: dict[str, Any] = {"num_representations": 8, "num_hypotheses": 16, "tau": 1}
    size |= {"gap": _GAP, "bias": _largest_biases(_gap_instance(1), lengths)}
    limits = bounds.sca_lifelong_meta(num_tasks=tasks, num_rounds=lengths, **size)
    _add_theorem_2(panel, limits, _GAP * np.multiply(tasks, lengths))


def meta_vs_tasks(figure: Figure, quick: bool) -> None:
    for n in (20, 200):
        result = _on_gap_instance(n, quick)
        tasks = result.save_at
        panel = figure.panel(f"Tasks of n = {n} rounds", tasks, "tasks K", _META_LABEL, log="xy")
        panel.curves["Algorithm 5"] = result.mean(_META)
        _add_gap_bound(panel, tasks, n)
        panel.bounds["n √(K ln G)"] = n * bounds.decreasing_hedge(num_rounds=tasks, num_experts=8)
        for k in (200, 10_000):
            regret = result.select(save_at=k).mean(_META)
            figure.numbers[f"n = {n}: meta regret at K = {k}"] = regret.final
        late = result.select(save_at=slice(5000, 10_000))
        figure.numbers[f"n = {n}: slope in K past 5000 (theory 0)"] = late.slope(_META)
    figure.setting = (
        f"{_GAP_SETTING}; {len(result.seeds)} seeds. The corrected bound levels off only where the "
        "ERM's bias is below the gap."
    )


def meta_vs_rounds(figure: Figure, quick: bool) -> None:
    long = [100, 10_000] if quick else [100, 1000, 10_000, 100_000]
    runs = [_meta_only(envs.factor_n(num_rounds=n), seeds=1) for n in long]
    noiseless = [one.meta_pseudo_regret[0, -1] for one in runs]
    size: dict[str, Any] = {"num_tasks": 20, "num_rounds": long, "num_representations": 2}
    size |= {"num_hypotheses": 2, "tau": 1, "gap": 0.2, "bernstein": 0.5}
    printed = bounds.sca_lifelong_as_printed(epsilon=0.2 / 8, **size)
    left = figure.panel("20 noiseless tasks", long, _LENGTH_LABEL, _META_LABEL, log="xy")
    _add_theorem_2(left, bounds.sca_lifelong_meta(**size), 0.2 * 20 * left.x)
    left.bounds["Theorem 2 as printed, constant 1"] = printed

    short = [20, 200] if quick else [10, 20, 50, 200, 1000]
    runs = [_on_gap_instance(n, quick).select(save_at=200) for n in short]
    noisy = np.hstack([one.meta_pseudo_regret for one in runs])
    right = figure.panel("200 noisy tasks", short, _LENGTH_LABEL, _META_LABEL, log="xy")
    _add_gap_bound(right, 200, short)

    figure.setting = f"Left: G = H = 2 and Δ = 0.2. Right: {_GAP_SETTING}; {len(noisy)} seeds."
    figure.numbers = {
        "noiseless: slope in n (as printed 0, corrected 1)": left.fit("Algorithm 5", noiseless),
        "noisy: slope in n": right.fit("Algorithm 5", noisy),
        "noiseless: meta regret at n = 10000": noiseless[long.index(10_000)],
        "the printed expression there": printed[long.index(10_000)],
    }


def within_vs_rounds(figure: Figure, quick: bool) -> None:
    horizon, seeds = (10_000, 16) if quick else (100_000, 256)
    figure.setting = f"16 hypotheses, one better by 0.02; {seeds} seeds."
    env = envs.bernstein(num_experts=16, bernstein=0.1, gap=0.02)
    rivals = {"Squint": learners.Squint(), "Decreasing Hedge": learners.DecreasingHedge()}
    # Neither learner uses the horizon, so a shorter task is the start of a longer one.
    rounds, constant = log_spaced(10, horizon, 31), jaxll.certify(env).bernstein()
    assert constant is not None
    result = run(rivals, env, seeds=seeds, num_rounds=horizon, save_at=rounds)
    title = f"One task with Bernstein constant {constant:.2g}"
    panel = figure.panel(title, rounds, _LENGTH_LABEL, _WITHIN_LABEL, log="xy")
    panel.add_each(result.mean("pseudo_regret"))
    size: dict[str, Any] = {"num_rounds": rounds, "num_experts": 16}
    panel.bounds["Squint's bound"] = bounds.squint_bernstein(bernstein=constant, **size)
    panel.bounds["its worst case"] = bounds.squint_worst_case(**size)
    figure.numbers = {f"{name} at n = {horizon}": one.final for name, one in panel.curves.items()}


def inside_tasks(figure: Figure, quick: bool) -> None:
    count, n, seeds = 6, 400, 32 if quick else 256
    figure.setting = (
        f"{_GAP_SETTING}; {seeds} seeds. Both have Squint within tasks. Lines end the tasks."
    )
    every_round = learners.every_round(learners.algorithm5().within)
    rivals = {"Algorithm 5": learners.algorithm5(), "updated every round": every_round}
    rounds, record = np.arange(8, count * n + 1, 8), {"leader": lambda step: step.play.meta[0]}
    by_round = functools.partial(run, save_by="round", save_at=rounds, num_rounds=n)
    result = by_round(rivals, _gap_instance(count), seeds=seeds, record=record)
    labels = {"leader": "weight on g*", _META: _META_LABEL, "within_pseudo_regret": _WITHIN_LABEL}
    title = f"{count} tasks of {n} rounds"
    for field, label in labels.items():
        panel = figure.panel(title, rounds, "rounds, over all tasks", label)
        panel.add_each(result.mean(field))
        panel.marks = dict.fromkeys(range(n, count * n, n), "")
    # Algorithm 5's meta weights are uniform in the first task, so there no seed can differ.
    for panel in figure.panels[:2]:
        mean = panel.curves["Algorithm 5"]
        low, high = np.where(rounds <= n, mean.value, [mean.low, mean.high])
        panel.curves["Algorithm 5"] = dataclasses.replace(mean, low=low, high=high)
    for name in rivals:
        for when, end in (("one task", n), (f"{count} tasks", count * n)):
            regret = result.select(learner=name, save_at=end).mean(_META)
            figure.numbers[f"{name}: meta regret after {when}"] = regret.final


def adversarial_meta(figure: Figure, quick: bool) -> None:
    count, n = (2000 if quick else 10_000), 20
    figure.setting = (
        f"Losses of 0 and 1 swap after each task of {n} rounds. Slopes are for K ≥ 100."
    )
    tasks = np.unique(2 * log_spaced(5, count // 2, 25))
    title = "Two representations that alternate"
    panel = figure.panel(title, tasks, "tasks K", "meta regret", log="xy")
    bound = n * bounds.decreasing_hedge(num_rounds=tasks, num_experts=2)
    panel.bounds["Theorem 3's meta term"] = bound
    # Without noise, the meta level is fed this table, and each of its steps costs n rounds.
    risks = np.tile(np.eye(2), (count // 2, 1))
    for name, meta, theory in (
        ("Algorithm 5", learners.algorithm5().meta, 0.5),
        ("Follow-the-Leader", learners.FollowTheLeader(), 1),
    ):
        regret = n * np.asarray(jaxll.replay(meta, risks).regret)[tasks - 1]
        late = as_result(regret, tasks).select(save_at=slice(100, count)).slope()
        figure.numbers[f"{name}: slope in K (theory {theory})"] = panel.fit(name, regret, late)


def lock_on(figure: Figure, quick: bool) -> None:
    count, seeds = (250, 16) if quick else (2000, 128)
    figure.setting = (
        "g* is noiseless, and its rival has 16 Bernoulli hypotheses, worse by Δ or more; "
        f"{seeds} seeds. Right: Algorithm 5's final weight on g*. Below the orange line, the "
        "rival's exact ERM bias exceeds Δ."
    )
    online = learners.Lifelong(learners.DecreasingHedge(), learners.Squint(), meta_loss="online")
    feeds = {"ERM feed (Algorithm 5)": learners.algorithm5(), "online-loss feed": online}
    result = run(feeds, envs.lock_on(num_tasks=count), seeds=seeds, record="meta_weights")
    weight, regret = result.mean("meta_weights").select(representation=0), result.mean(_META)
    for label, estimate in (("weight on g*", weight), (_META_LABEL, regret)):
        figure.panel("n = 20 and Δ = 0.1", result.save_at, "tasks K", label).add_each(estimate)
    figure.numbers["the rival's ERM bias at n = 20 (the gap is 0.1)"] = _rival_bias(20)
    for feed in feeds:
        figure.numbers[f"{feed}: weight on g* at K = {count}"] = weight.select(learner=feed).final
        figure.numbers[f"{feed}: meta regret"] = regret.select(learner=feed).final
    _add_lock_on_map(figure, quick, seeds)


def _rival_bias(num_rounds: int) -> float:
    return _largest_biases(envs.lock_on(num_tasks=1, num_rounds=num_rounds), num_rounds).item()


def _add_lock_on_map(figure: Figure, quick: bool, seeds: int) -> None:
    lengths = [20, 200] if quick else [20, 50, 100, 200, 400, 1000]
    gaps, count = ([0.01, 0.05, 0.2], 2000) if quick else ([0.01, 0.02, 0.05, 0.1, 0.2], 10_000)
    title, biases = f"Weight on g* after {count:,} tasks", [_rival_bias(n) for n in lengths]
    panel = figure.panel(title, lengths, _LENGTH_LABEL, "weight on g*")
    panel.bounds["the rival's ERM bias"] = np.array(biases)
    for gap in gaps:
        instances = [envs.lock_on(num_tasks=count, num_rounds=n, gap=gap) for n in lengths]
        runs = [_meta_only(env, seeds=seeds, save_at=[count]) for env in instances]
        panel.add(f"Δ = {gap}", np.hstack([one.meta_weights[:, :, 0] for one in runs]))

    def draw(ax: Axes) -> None:
        values = np.array([weights.value for weights in panel.curves.values()])
        ax.imshow(values, origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=1.15)
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", color=colour, size=7, ha="center", va="center")
        edges = np.arange(len(lengths) + 1) - 0.5
        ax.stairs(np.searchsorted(gaps, biases) - 0.5, edges, baseline=None, color="#D55E00", lw=2)
        ax.set_xticks(range(len(lengths)), map(str, lengths))
        ax.set_yticks(range(len(gaps)), map(str, gaps))
        ax.set(xlabel=_LENGTH_LABEL, ylabel="gap Δ")

    panel.draw = draw
