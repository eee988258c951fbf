"""Lifelong learners side by side, on the comparison suite and on real data."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import jaxll
from jaxll import datasets, envs, learners
from jaxll._reproduce.figure import Figure, Panel, exact, run
from jaxll._results.estimate import Estimate
from jaxll._results.result import Result
from jaxll._results.tables import TextTable, interval_texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINE = "Algorithm 5"
_VERDICTS = {-1: "better", 0: "tied", 1: "worse"}


def digits(quick: bool) -> Figure:
    env, seeds = datasets.digits(), 4 if quick else 64
    certificate: Any = jaxll.certify(env)
    names: Any = env.names
    tasks, tau, best = np.arange(1, env.num_tasks + 1), certificate.tau(0), names[certificate.best]
    rivals: dict[str, Any] = {_BASELINE: learners.algorithm5()}
    rivals |= {} if quick else {"adaptive_lifelong": learners.adaptive_lifelong()}
    result = run(rivals, env, seeds=seeds, save_at=tasks, record="meta_weights")
    regret, weights = result.mean(), result.mean("meta_weights").select(learner=_BASELINE)

    def mark_tau(ax: "Axes") -> None:
        ax.axvline(tau, color="black", linewidth=0.6)
        place: dict[str, Any] = {
            "xycoords": ax.get_xaxis_transform(),
            "textcoords": "offset points",
        }
        ax.annotate(f"τ* = {tau}", (tau, 0), (3, 3), fontsize=7, **place)

    risks = np.min(env.means, axis=-1)
    gaps = np.cumsum(risks - risks[:, [certificate.best]], axis=0) / tasks[:, None]
    nearest = np.argsort(gaps[-1])[:4]
    panel = functools.partial(Panel, x=tasks, x_label="task", decorate=mark_tau)
    panels = [
        panel(
            title="Regret",
            y_label="regret",
            curves={name: regret.select(learner=name) for name in rivals},
            decorate=None,
        ),
        panel(
            title="Algorithm 5's meta weights",
            y_label="weight",
            curves={names[g]: weights.select(representation=names[g]) for g in nearest},
        ),
        panel(
            title=f"Running gap to {best}",
            y_label="mean excess of the best risk",
            curves={names[g]: exact(gaps[:, g]) for g in nearest},
        ),
    ]
    numbers: dict[str, Any] = {f"{name}: regret": c.final for name, c in panels[0].curves.items()}
    pseudo = result.mean("pseudo_regret").final
    numbers |= {f"{name}: pseudo-regret": pseudo.select(learner=name) for name in rivals}
    numbers[f"tau, from which {best} leads"] = tau
    numbers["gap from task 45"] = certificate.gap(45)
    numbers[f"{_BASELINE}: final weight on {best}"] = weights.select(representation=best).final
    return Figure(
        setting=(
            f"{env.num_tasks} tasks of {env.num_rounds} rounds, each to tell two digits apart; "
            f"{seeds} seeds. The best 4 of {len(names)} representations are shown. The first 45 "
            "tasks are ordered to delay τ*. Data: UCI optical digits, by E. Alpaydin and C. Kaynak."
        ),
        panels=panels,
        numbers=numbers,
        panel_size=(2.5, 1.9),
    )


def league(quick: bool) -> Figure:
    rivals: dict[str, Any] = {
        _BASELINE: learners.algorithm5(),
        "adaptive_lifelong": learners.adaptive_lifelong(),
    }
    if not quick:
        presets = ("ewa_ll", "every_round", "explore_then_commit", "bandit_meta")
        rivals |= {name: getattr(learners, name)() for name in presets}
    lengths, count, seeds = ([20], 50, 8) if quick else ([20, 200], 200, 16)
    groups: list[dict[str, Any]] = [
        {f"{name}, n = {n}": env for name, env in envs.suite(num_rounds=n, num_tasks=count).items()}
        for n in lengths
    ]
    groups += [] if quick else [{"digits": datasets.digits()}, {"weather": datasets.weather()}]
    parts = [run(rivals, group, seeds=seeds) for group in groups]
    result = Result._from_arrays(
        {"regret": np.concatenate([part.regret[..., -1:] for part in parts], axis=1)},
        seeds=np.arange(seeds),
        save_at=[1],
        by_task=True,
        axes=(("learner", tuple(rivals)), ("env", tuple(name for g in groups for name in g))),
        exact={"regret": np.concatenate([part._is_exact("regret") for part in parts], axis=1)},
    )
    return league_table(result, f"The suite has {count} tasks.")


def league_table(result: Result, setting: str) -> Figure:
    """The table of a result with the axes `learner`, whose first is the baseline, and `env`."""
    (baseline, *others), settings = result.axes.values()
    regret, paired = result.mean().final, result.differences(baseline=baseline).final
    verdicts = np.where(paired.low > 0, 1, np.where(paired.high < 0, -1, 0))
    note = (
        f"{setting} Means of {regret.num_seeds} seeds. Differences from {baseline} are paired by "
        f"seed, and their 95% intervals hold together (Bonferroni, {paired.num_comparisons} "
        "comparisons)."
    )
    numbers = {
        f"{name}: settings {word}": float((row == sign).sum())
        for name, row in zip(others, verdicts, strict=True)
        for sign, word in _VERDICTS.items()
    }
    means = {name: regret.select(learner=name) for name in (baseline, *others)}
    differences = {pair: paired.select(pair=pair) for pair in paired.axes["pair"]}
    panel = Panel(
        title="Mean final regret",
        x=settings,
        x_label="setting",
        y_label="regret",
        curves=means | differences,
        draw=functools.partial(_draw_table, regret=regret, verdicts=verdicts),
        header_lines=3,
    )
    tables = (
        _markdown(settings, means, "Mean final regret, with 95% intervals."),
        _markdown(settings, differences, note),
    )
    return Figure(
        setting=f"{note} Blue is significantly less regret, and orange (in italics) more.",
        panels=[panel],
        numbers=numbers,
        panel_size=(0.98 * len(means), 0.185 * len(settings)),
        margin=1.5,
        markdown="\n".join(tables),
    )


def _markdown(settings: tuple[str, ...], columns: Mapping[str, Estimate], note: str) -> str:
    ends = ([getattr(one, end) for one in columns.values()] for end in ("value", "low", "high"))
    cells = interval_texts(*ends)
    return TextTable(
        ["setting", *columns], list(zip(settings, *cells, strict=True)), 1, note
    ).markdown()


def _draw_table(ax: "Axes", *, regret: Estimate, verdicts: np.ndarray) -> None:
    from matplotlib.colors import ListedColormap

    names, settings = regret.axes.values()
    signs = np.vstack([np.zeros(len(settings)), verdicts]).T
    colours = ListedColormap(["#BFDDF0", "#F4F4F4", "#F7CDAE"])
    ax.pcolormesh(signs, cmap=colours, vmin=-1, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(regret.value.T):
        style = "italic" if signs[row, column] > 0 else "normal"
        ax.text(
            column + 0.85,
            row + 0.55,
            f"{value:z,.0f}".replace("-", "\N{MINUS SIGN}"),
            size=7,
            style=style,
            ha="right",
            va="center",
        )
    tallies = [
        "better / tied / worse",
        *(" / ".join(str((row == sign).sum()) for sign in _VERDICTS) for row in verdicts),
    ]
    wrapped = [
        name.replace("_then_", "_then_\n").replace("_lifelong", "_\nlifelong") for name in names
    ]
    headers = [f"{name}\n{tally}" for name, tally in zip(wrapped, tallies, strict=True)]
    ax.set_xticks(np.arange(len(names)) + 0.5, headers, size=6.5)
    ax.set_yticks(np.arange(len(settings)) + 0.5, settings)
    ax.invert_yaxis()
    ax.xaxis.tick_top()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
