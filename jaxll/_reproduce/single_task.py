"""Theorem 1 and Corollary 1: Decreasing Hedge on one task."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxll import bounds, envs, learners
from jaxll._reproduce.figure import Figure, as_result, log_spaced, replay_all, run

_HEDGE = learners.DecreasingHedge()


def plateau_vs_gap(figure: Figure, quick: bool) -> None:
    gaps, seeds = ([0.05, 0.1, 0.2, 0.4], 64) if quick else ([0.0125, 0.025, 0.05, 0.1, 0.2], 256)
    horizon = round(25 / gaps[0] ** 2)
    figure.setting = f"8 Bernoulli experts, one better by Δ; {horizon:,} rounds, {seeds} seeds."
    flat = {f"Δ = {gap:g}": envs.sca(num_experts=8, pattern="flat", gap=gap) for gap in gaps}
    result = run(_HEDGE, flat, seeds=seeds, num_rounds=horizon, save_at=log_spaced(1, horizon, 40))
    panel = figure.panel("Regret levels off", result.save_at, "round", "pseudo-regret", log="x")
    panel.add_each(result.mean("pseudo_regret"))

    panel = figure.panel("The plateau", gaps, "gap Δ", "final pseudo-regret", log="xy")
    slope = panel.fit("Decreasing Hedge", result.pseudo_regret[..., -1].T)
    bound = bounds.sca_single_task(num_rounds=horizon, num_experts=8, tau=1, gap=gaps)
    panel.bounds["Corollary 1"] = bound
    figure.numbers["slope in the gap (theory -1)"] = slope


def plateau_vs_experts(figure: Figure, quick: bool) -> None:
    counts, runs = ([2, 8, 32], 64) if quick else ([2, 4, 8, 16, 32, 64, 128, 256, 512], 256)
    gap, horizon, batch = 0.2, 1000, 32
    figure.setting = f"Bernoulli experts, one better by {gap}; {horizon:,} rounds, {runs} runs."

    # Each M compiles afresh, which `replay` does several times faster than `run`.
    def pseudo_regrets(count: int, seed: int) -> ArrayLike:
        means = 0.5 - gap * (np.arange(count) == 0)
        losses = np.random.default_rng(seed).random((batch, horizon, count), np.float32) < means
        played = replay_all(_HEDGE, envs.Table, losses.astype(np.float32))
        return gap * played.weights[..., 1:].sum((1, 2), dtype=float)

    seeds, logs = range(runs // batch), np.log(counts)
    samples = np.column_stack([np.hstack([pseudo_regrets(m, s) for s in seeds]) for m in counts])
    result = as_result(samples, counts)
    panel = figure.panel("The plateau", logs, "ln M", "final pseudo-regret")
    slope = panel.fit("Decreasing Hedge", samples, result.slope(log_y=False))
    bound = bounds.sca_single_task(num_rounds=horizon, num_experts=counts, tau=1, gap=gap)
    line = samples.mean() + slope.value * (logs - logs.mean())
    panel.bounds = {"Corollary 1": bound, "least-squares line": line}
    figure.numbers["regret for each unit of ln M"] = slope
    for count in (2, counts[-1]):
        figure.numbers[f"plateau at M = {count}"] = result.select(save_at=count).mean().final


def regret_vs_tau(figure: Figure, quick: bool) -> None:
    taus, draws = (log_spaced(64, 2048, 6), 48) if quick else (log_spaced(64, 8192, 8), 256)
    size = {"num_experts": 8, "num_rounds": (horizon := taus[-1] + 2000)}
    figure.setting = f"8 experts, {horizon:,} rounds; {draws} draws of coins for each τ*."

    def final_regrets(instances: list[envs.Stochastic]) -> ArrayLike:
        return replay_all(_HEDGE, envs.Table, [one.means for one in instances]).regret[:, -1]

    # An instance fixes its coins, so the samples are instances and not seeds.
    coins = functools.partial(envs.sca, pattern="coins", gap=0.4, **size)
    tossed = [final_regrets([coins(tau=tau, key=key) for key in range(draws)]) for tau in taus]
    tents = final_regrets([envs.sca(tau=tau, gap=0.1, amplitude=0.3, **size) for tau in taus])
    for title, gap, samples, what in (
        ("Fair coins", 0.4, np.column_stack(tossed), "coins: slope in tau (theory 0.5)"),
        ("Noiseless decoys", 0.1, tents, "decoys: slope in tau"),
    ):
        panel = figure.panel(f"{title} before τ*, Δ = {gap}", taus, "τ*", "regret", log="xy")
        panel.bounds["Corollary 1"] = bounds.sca_single_task(tau=taus, gap=gap, **size)
        figure.numbers[what] = panel.fit("Decreasing Hedge", samples)


def masked_drift(figure: Figure, quick: bool) -> None:
    taus = log_spaced(10**3, 10**5, 5) if quick else log_spaced(10**3, 10**6, 4)
    figure.setting = "Decreasing Hedge on two noiseless experts, with Δ = 0.2 and ε = 0.04."
    figure.panel_size = (3.4, 2.3)

    def extended(tau: int) -> envs.Perturbed:
        """Repeat the last round, so that instances of every tau share one compilation."""
        env = envs.masked_drift(tau=tau, gap=0.2, epsilon=0.04, noise="none")
        assert isinstance(env.env, envs.Stochastic)
        means = np.pad(env.env.means, ((0, 2 * (taus[-1] - tau)), (0, 0)), mode="edge")
        return envs.Perturbed(envs.Stochastic(means, noise="none"), env.perturbation)

    result = run(_HEDGE, {str(tau): extended(tau) for tau in taus}, seeds=1, save_at=2 * taus)
    true, seen = (np.diagonal(one[:, 0]) for one in (result.regret, result.perturbed_regret))
    size: dict[str, Any] = {"num_experts": 2, "tau": taus, "gap": 0.2, "epsilon": 0.04}
    limits = {"corrected bound": bounds.sca_single_task(num_rounds=2 * taus, **size)}
    limits["bound as printed"] = bounds.sca_single_task_as_printed(**size)
    panel = figure.panel("Masked drift", taus, "τ*", "regret after 2τ* rounds", log="xy")
    figure.numbers["slope in tau (as printed 0.5, corrected 1)"] = panel.fit("true losses", true)
    panel.add("perturbed losses", seen)
    panel.bounds |= limits
    shown = {"regret at tau = 100000": true, "the same on the perturbed losses": seen, **limits}
    figure.numbers |= {what: values[taus == 10**5].item() for what, values in shown.items()}


def regret_vs_epsilon(figure: Figure, quick: bool) -> None:
    tau, seeds, gap = (10_000, 16, 0.2) if quick else (20_000, 128, 0.2)
    figure.setting = f"Two Bernoulli experts, Δ = {gap}; {2 * tau:,} rounds, {seeds} seeds."
    epsilons = np.linspace(0.008, 0.048, 6)
    steady = envs.Stochastic(np.tile([0.5 - gap / 2, 0.5 + gap / 2], (2 * tau, 1)))
    instances = {f"masked {e}": envs.masked_drift(tau=tau, gap=gap, epsilon=e) for e in epsilons}
    instances |= {f"steady {e}": envs.Perturbed(steady, np.array([e, -e])) for e in epsilons}
    result = run(_HEDGE, instances, seeds=seeds, save_at=[2 * tau])
    masked, unmasked = np.hsplit(result.pseudo_regret[..., -1].T, 2)
    slope = as_result(masked / tau, epsilons).slope(log_x=False, log_y=False)
    figure.numbers["regret for each unit of epsilon tau (at most 2)"] = slope
    bound = functools.partial(bounds.sca_single_task, num_rounds=2 * tau, num_experts=2, gap=gap)
    cases = ("Masked drift", tau, masked), ("The gap in every round", 1, unmasked)
    for title, first, samples in cases:
        axes = "perturbation ε", "pseudo-regret on the true losses"
        panel = figure.panel(f"{title}, τ* = {first:,}", epsilons, *axes)
        panel.bounds["corrected bound"] = bound(tau=first, epsilon=epsilons)
        last = panel.add("Decreasing Hedge", samples)
        figure.numbers[f"regret at epsilon = 0.048, tau = {first}"] = last
