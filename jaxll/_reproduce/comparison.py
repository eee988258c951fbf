"""Lifelong learners side by side, on the comparison suite and on real data."""

import dataclasses
import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

import jaxll
from jaxll import datasets, envs, learners
from jaxll._reproduce.figure import Figure, run, signed

_BASELINE = "Algorithm 5"
_RIVALS = ("adaptive_lifelong", "ewa_ll", "every_round", "explore_then_commit", "bandit_meta")
_VERDICTS = {-1: "better", 0: "tied", 1: "worse"}


def _learners(num_rivals: int) -> dict[str, jaxll.Learner]:
    rivals = {name: getattr(learners, name)() for name in _RIVALS[:num_rivals]}
    return {_BASELINE: learners.algorithm5(), **rivals}


def digits(figure: Figure, quick: bool) -> None:
    env, seeds, rivals = datasets.digits(), 4 if quick else 64, _learners(0 if quick else 1)
    certificate, names = jaxll.certify(env), env.names
    tau, tasks = certificate.tau(0), np.arange(1, len(certificate.gaps) + 1)
    assert names and tau and certificate.best is not None
    risks, best = np.min(env.means, axis=-1), names[certificate.best]
    gaps = np.cumsum(risks - risks[:, [certificate.best]], axis=0) / tasks[:, None]
    result = run(rivals, env, seeds=seeds, save_at=tasks, record="meta_weights")
    weights = result.mean("meta_weights").select(learner=_BASELINE)

    figure.panel("Regret", tasks, "task", "regret").add_each(result.mean())
    middle = figure.panel("Algorithm 5's meta weights", tasks, "task", "weight")
    right = figure.panel(f"Running gap to {best}", tasks, "task", "mean excess of the best risk")
    middle.marks = right.marks = {tau: f"τ* = {tau}"}
    for g in np.argsort(gaps[-1])[:4]:
        middle.curves[names[g]] = weights.select(representation=names[g])
        right.add(names[g], gaps[:, g])

    for field, what in (("regret", "regret"), ("pseudo_regret", "pseudo-regret")):
        final = result.mean(field).final
        figure.numbers |= {f"{name}: {what}": final.select(learner=name) for name in rivals}
    figure.numbers[f"tau, from which {best} leads"] = tau
    figure.numbers["gap from task 45"] = certificate.gap(45)
    figure.numbers[f"{_BASELINE}: final weight on {best}"] = middle.curves[best].final
    figure.panel_size = (2.5, 1.9)
    figure.setting = (
        f"{env.num_tasks} tasks of {env.num_rounds} rounds, each to tell two digits apart; "
        f"{seeds} seeds. The best 4 of {len(names)} representations are shown. The first 45 "
        "tasks are ordered to delay τ*. Data: UCI optical digits, by E. Alpaydin and C. Kaynak."
    )


def league(figure: Figure, quick: bool) -> None:
    lengths, count, seeds = ([20], 50, 8) if quick else ([20, 200], 200, 16)
    rivals = _learners(1 if quick else len(_RIVALS))
    settings: dict[str, jaxll.Environment] = {
        f"{name}, n = {n}": env
        for n in lengths
        for name, env in envs.suite(num_rounds=n, num_tasks=count).items()
    }
    settings |= {} if quick else {"digits": datasets.digits(), "weather": datasets.weather()}
    result = run(rivals, settings, seeds=seeds)
    regret, paired = result.mean().final, result.differences(baseline=_BASELINE).final
    verdicts = np.where(paired.low > 0, 1, np.where(paired.high < 0, -1, 0))

    panel = figure.panel("Mean final regret", list(settings), "setting", "regret")
    panel.add_each(regret)
    panel.add_each(paired)
    panel.draw, panel.header_lines = functools.partial(_draw_table, regret, verdicts), 3
    for name, row in zip(list(rivals)[1:], verdicts, strict=True):
        for sign, word in _VERDICTS.items():
            figure.numbers[f"{name}: settings {word}"] = (row == sign).sum()
    figure.panel_size, figure.margin = (0.98 * len(rivals), 0.185 * len(settings)), 1.5
    tables = regret, dataclasses.replace(paired, p_value=None)
    figure.markdown = "\n".join(table.to_markdown(rows="env") for table in tables)
    figure.setting = (
        f"The suite has {count} tasks. Means of {seeds} seeds. Differences from {_BASELINE} are "
        f"paired by seed, and their 95% intervals hold together (Bonferroni, {verdicts.size} "
        "comparisons). Blue is significantly less regret, and orange (in italics) more."
    )


def _draw_table(regret: jaxll.Estimate, verdicts: np.ndarray, ax: Axes) -> None:
    names, settings = regret.axes.values()
    signs = np.vstack([np.zeros(len(settings)), verdicts]).T
    colours = ListedColormap(["#BFDDF0", "#F4F4F4", "#F7CDAE"])
    ax.pcolormesh(signs, cmap=colours, vmin=-1, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(regret.value.T):
        text, style = signed(value, ",.0f"), "italic" if signs[row, column] > 0 else "normal"
        ax.text(column + 0.85, row + 0.55, text, size=7, style=style, ha="right", va="center")
    counts = [[str((row == sign).sum()) for sign in _VERDICTS] for row in verdicts]
    headers = [
        name.replace("_then_", "_then_\n").replace("_lifelong", "_\nlifelong") + f"\n{tally}"
        for name, tally in zip(names, map(" / ".join, [_VERDICTS.values(), *counts]), strict=True)
    ]
    ax.set_xticks(np.arange(len(names)) + 0.5, headers, size=6.5)
    ax.set_yticks(np.arange(len(settings)) + 0.5, settings)
    ax.invert_yaxis()
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
