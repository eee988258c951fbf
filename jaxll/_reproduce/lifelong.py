"""Theorems 2 and 3: the two levels of Algorithm 5."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import jaxll
from jaxll import bounds, envs, learners
from jaxll._reproduce.figure import Figure, Panel, as_result, log_spaced, mean, run, with_slope
from jaxll._results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_META = "meta_pseudo_regret"
_SIZE: dict[str, Any] = {"num_representations": 8, "num_hypotheses": 16}
_GAP = 0.05
_GAP_SETTING = "8 representations with best risks 0.30 and 0.35, each of 16 Bernoulli hypotheses"

_meta_only = functools.partial(jaxll.run_meta_only, key=0)


def _gap_instance(num_tasks: int) -> envs.Bernoulli:
    best = 0.3 + _GAP * (np.arange(8) > 0)
    return envs.Bernoulli(np.tile(best[:, None] + 0.2 * (np.arange(16) > 0), (num_tasks, 1, 1)))


def _largest_bias(env: jaxll.Environment, num_rounds: int) -> float:
    return float(np.asarray(jaxll.certify(env, num_rounds=num_rounds).erm_bias).max())


def _meta_bound(*, num_tasks: Any, num_rounds: int) -> Any:
    """With the exact bias of the ERM on `_gap_instance`."""
    bias = _largest_bias(_gap_instance(1), num_rounds)
    return bounds.sca_lifelong_meta(
        num_tasks=num_tasks, num_rounds=num_rounds, tau=1, gap=_GAP, bias=bias, **_SIZE
    )


def _theorem_2(limits: Any, worst: Any) -> dict[str, np.ndarray]:
    """The bound under a caption that says if it is no better than the `worst` meta weights."""
    is_vacuous = np.asarray(limits) >= worst
    verdict = ", vacuous" if is_vacuous.all() else ", partly vacuous" if is_vacuous.any() else ""
    return {f"Theorem 2, corrected{verdict}": np.asarray(limits)}


def _on_gap_instance(num_rounds: int, quick: bool) -> Result:
    """Two figures use this, and so share its compilations."""
    tasks = np.union1d(log_spaced(1, 10_000, 41), [200, 5000])
    options: dict[str, Any] = {"seeds": 64 if quick else 256, "save_at": tasks}
    return _meta_only(
        learners.algorithm5(), _gap_instance(10_000), num_rounds=num_rounds, **options
    )


def meta_vs_tasks(quick: bool) -> Figure:
    panels, numbers = [], {}
    for n in (20, 200):
        result = _on_gap_instance(n, quick)
        tasks = result.save_at
        panel = Panel(
            title=f"Tasks of n = {n} rounds",
            x=tasks,
            x_label="tasks K",
            y_label="meta pseudo-regret",
            curves={"Algorithm 5": result.mean(_META)},
            bounds={
                **_theorem_2(_meta_bound(num_tasks=tasks, num_rounds=n), _GAP * n * tasks),
                "n √(K ln G)": n * bounds.decreasing_hedge(num_rounds=tasks, num_experts=8),
            },
            log_x=True,
            log_y=True,
        )
        panels.append(panel)
        for k in (200, 10_000):
            numbers[f"n = {n}: meta regret at K = {k}"] = result.select(save_at=k).mean(_META).final
        late = result.select(save_at=slice(5000, 10_000))
        numbers[f"n = {n}: slope in K past 5000 (theory 0)"] = late.slope(_META)
    setting = (
        f"{_GAP_SETTING}; {len(result.seeds)} seeds. The corrected bound levels off only where the "
        "ERM's bias is below the gap."
    )
    return Figure(setting=setting, panels=panels, numbers=numbers)


def _across_lengths(runs: Sequence[Result], lengths: Sequence[int], *, num_tasks: int) -> Result:
    """The meta pseudo-regret after `num_tasks`, with the tasks' lengths in place of the saves."""
    finals = [one.select(save_at=num_tasks).meta_pseudo_regret for one in runs]
    return as_result(np.hstack(finals), lengths)


def meta_vs_rounds(quick: bool) -> Figure:
    long = [100, 10_000] if quick else [100, 1000, 10_000, 100_000]
    short = [20, 200] if quick else [10, 20, 50, 200, 1000]
    runs = [_meta_only(learners.algorithm5(), envs.factor_n(num_rounds=n), seeds=1) for n in long]
    noiseless, shown = _across_lengths(runs, long, num_tasks=20), long.index(10_000)
    noisy = _across_lengths([_on_gap_instance(n, quick) for n in short], short, num_tasks=200)
    size: dict[str, Any] = {"num_tasks": 20, "num_representations": 2, "num_hypotheses": 2}
    size |= {"tau": 1, "gap": 0.2, "bernstein": 0.5}
    corrected = [bounds.sca_lifelong_meta(num_rounds=n, **size) for n in long]
    printed = [bounds.sca_lifelong_as_printed(num_rounds=n, epsilon=0.2 / 8, **size) for n in long]

    def panel(title: str, result: Result, limits: dict[str, np.ndarray]) -> Panel:
        return Panel(
            title=title,
            x=result.save_at,
            x_label="rounds in a task, n",
            y_label="meta pseudo-regret",
            curves={with_slope("Algorithm 5", result.slope()): result.mean()},
            bounds=limits,
            log_x=True,
            log_y=True,
        )

    limits = _theorem_2(corrected, 0.2 * 20 * np.array(long))
    limits["Theorem 2 as printed, constant 1"] = np.array(printed)
    noisy_limits = [_meta_bound(num_tasks=200, num_rounds=n) for n in short]
    return Figure(
        setting=f"Left: G = H = 2 and Δ = 0.2. Right: {_GAP_SETTING}; {len(noisy.seeds)} seeds.",
        panels=[
            panel("20 noiseless tasks", noiseless, limits),
            panel("200 noisy tasks", noisy, _theorem_2(noisy_limits, _GAP * 200 * np.array(short))),
        ],
        numbers={
            "noiseless: slope in n (as printed 0, corrected 1)": noiseless.slope(),
            "noisy: slope in n": noisy.slope(),
            "noiseless: meta regret at n = 10000": noiseless.regret[0, shown],
            "the printed expression there": printed[shown],
        },
    )


def within_vs_rounds(quick: bool) -> Figure:
    horizon, seeds = (10_000, 16) if quick else (100_000, 256)
    env = envs.bernstein(num_experts=16, bernstein=0.1, gap=0.02)
    rivals = {"Squint": learners.Squint(), "Decreasing Hedge": learners.DecreasingHedge()}
    # Neither learner uses the horizon, so a shorter task is the start of a longer one.
    rounds = log_spaced(10, horizon, 31)
    regret = run(rivals, env, seeds=seeds, num_rounds=horizon, save_at=rounds).mean("pseudo_regret")
    size: dict[str, Any] = {"num_rounds": rounds, "num_experts": 16}
    constant: Any = jaxll.certify(env).bernstein()
    panel = Panel(
        title=f"One task with Bernstein constant {constant:.2g}",
        x=rounds,
        x_label="rounds in a task, n",
        y_label="within-task pseudo-regret",
        curves={name: regret.select(learner=name) for name in rivals},
        bounds={
            "Squint's bound": bounds.squint_bernstein(bernstein=constant, **size),
            "its worst case": bounds.squint_worst_case(**size),
        },
        log_x=True,
        log_y=True,
    )
    return Figure(
        setting=f"16 hypotheses, one better by 0.02; {seeds} seeds.",
        panels=[panel],
        numbers={f"{name} at n = {horizon}": one.final for name, one in panel.curves.items()},
    )


def inside_tasks(quick: bool) -> Figure:
    count, n, seeds = 6, 400, 32 if quick else 256
    every_round = learners.every_round(learners.algorithm5().within)
    rivals = {"Algorithm 5": learners.algorithm5(), "updated every round": every_round}
    rounds = np.arange(8, count * n + 1, 8)
    options: dict[str, Any] = {"save_by": "round", "save_at": rounds, "num_rounds": n}
    record = {"leader": lambda step: step.play.meta[0]}
    result = run(rivals, _gap_instance(count), seeds=seeds, record=record, **options)

    def mark_tasks(ax: "Axes") -> None:
        for end in range(n, count * n, n):
            ax.axvline(end, color="0.85", lw=0.6, zorder=0)

    fields = {
        "leader": "weight on g*",
        _META: "meta pseudo-regret",
        "within_pseudo_regret": "within-task pseudo-regret",
    }
    panels = [
        Panel(
            title=f"{count} tasks of {n} rounds",
            x=rounds,
            x_label="rounds, over all tasks",
            y_label=label,
            curves={name: result.mean(field).select(learner=name) for name in rivals},
            decorate=mark_tasks,
        )
        for field, label in fields.items()
    ]
    numbers = {
        f"{name}: meta regret after {when}": result.select(learner=name, save_at=end)
        .mean(_META)
        .final
        for name in rivals
        for when, end in (("one task", n), (f"{count} tasks", count * n))
    }
    setting = f"{_GAP_SETTING}; {seeds} seeds. Both have Squint within tasks. Lines end the tasks."
    return Figure(setting=setting, panels=panels, numbers=numbers)


def adversarial_meta(quick: bool) -> Figure:
    count, n = (2000 if quick else 10_000), 20
    tasks = np.unique(2 * log_spaced(5, count // 2, 25))
    # Without noise, the meta level is fed this table, and each of its steps costs n rounds.
    risks = np.tile(np.eye(2), (count // 2, 1))
    metas = {
        "Algorithm 5": learners.algorithm5().meta,
        "Follow-the-Leader": learners.FollowTheLeader(),
    }
    results = {
        name: as_result(n * np.asarray(jaxll.replay(meta, risks).regret)[None, tasks - 1], tasks)
        for name, meta in metas.items()
    }
    slope = {name: one.select(save_at=slice(100, count)).slope() for name, one in results.items()}
    panel = Panel(
        title="Two representations that alternate",
        x=tasks,
        x_label="tasks K",
        y_label="meta regret",
        curves={with_slope(name, slope[name]): results[name].mean() for name in metas},
        bounds={
            "Theorem 3's meta term": n * bounds.decreasing_hedge(num_rounds=tasks, num_experts=2)
        },
        log_x=True,
        log_y=True,
    )
    return Figure(
        setting=f"Losses of 0 and 1 swap after each task of {n} rounds. Slopes are for K ≥ 100.",
        panels=[panel],
        numbers={
            "Algorithm 5: slope in K (theory 0.5)": slope["Algorithm 5"],
            "Follow-the-Leader: slope in K (theory 1)": slope["Follow-the-Leader"],
        },
    )


def lock_on(quick: bool) -> Figure:
    count, seeds = (250, 16) if quick else (2000, 128)
    env = envs.lock_on(num_tasks=count)
    online = learners.Lifelong(learners.DecreasingHedge(), learners.Squint(), meta_loss="online")
    feeds = {"ERM feed (Algorithm 5)": learners.algorithm5(), "online-loss feed": online}
    result = run(feeds, env, seeds=seeds, record="meta_weights")
    weight, regret = result.mean("meta_weights").select(representation=0), result.mean(_META)
    over_time = functools.partial(Panel, x=result.save_at, x_label="tasks K")
    panels = [
        over_time(
            title="n = 20 and Δ = 0.1",
            y_label=label,
            curves={feed: estimate.select(learner=feed) for feed in feeds},
        )
        for label, estimate in (("weight on g*", weight), ("meta pseudo-regret", regret))
    ]
    numbers: dict[str, Any] = {"the rival's ERM bias at n = 20 (the gap is 0.1)": _rival_bias(20)}
    for feed in feeds:
        numbers[f"{feed}: weight on g* at K = {count}"] = weight.select(learner=feed).final
        numbers[f"{feed}: meta regret"] = regret.select(learner=feed).final
    return Figure(
        setting=(
            "g* is noiseless, and its rival has 16 Bernoulli hypotheses, worse by Δ or more; "
            f"{seeds} seeds. Right: Algorithm 5's final weight on g*. Below the orange line, the "
            "rival's exact ERM bias exceeds Δ."
        ),
        panels=[*panels, _lock_on_map(quick, seeds)],
        numbers=numbers,
    )


def _rival_bias(num_rounds: int) -> float:
    return _largest_bias(envs.lock_on(num_tasks=1, num_rounds=num_rounds), num_rounds)


def _lock_on_map(quick: bool, seeds: int) -> Panel:
    lengths = [20, 200] if quick else [20, 50, 100, 200, 400, 1000]
    gaps, count = ([0.01, 0.05, 0.2], 2000) if quick else ([0.01, 0.02, 0.05, 0.1, 0.2], 10_000)

    def final_weights(gap: float, n: int) -> np.ndarray:
        env = envs.lock_on(num_tasks=count, num_rounds=n, gap=gap)
        result = _meta_only(learners.algorithm5(), env, seeds=seeds, save_at=[count])
        return result.meta_weights[:, :, 0]

    weights = np.array([np.hstack([final_weights(gap, n) for n in lengths]) for gap in gaps])
    biases = np.array([_rival_bias(n) for n in lengths])

    def draw(ax: "Axes") -> None:
        values = weights.mean(1)
        ax.imshow(values, origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=1.15)
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", color=colour, size=7, ha="center", va="center")
        edges = np.arange(len(lengths) + 1) - 0.5
        ax.stairs(np.searchsorted(gaps, biases) - 0.5, edges, baseline=None, color="#D55E00", lw=2)
        ax.set_xticks(range(len(lengths)), map(str, lengths))
        ax.set_yticks(range(len(gaps)), map(str, gaps))
        ax.set(xlabel="rounds in a task, n", ylabel="gap Δ")

    return Panel(
        title=f"Weight on g* after {count:,} tasks",
        x=lengths,
        x_label="rounds in a task, n",
        y_label="weight on g*",
        curves={f"Δ = {gap}": mean(row) for gap, row in zip(gaps, weights, strict=True)},
        bounds={"the rival's ERM bias": biases},
        draw=draw,
    )
