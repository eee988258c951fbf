"""A certificate in words."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from jaxll._certify.figures import Figures
from jaxll._certify.theorems import worst_regret
from jaxll._results.text import one_line

_LISTED = 6
_COLUMNS = 96
_BIAS_WORDS = {"exact": "exact", "estimate": "Monte Carlo estimate", "bound": "upper bound"}


def _nouns(certificate: Figures) -> tuple[str, str]:
    return ("representation", "task") if certificate._instance.is_lifelong else ("expert", "round")


def _name(certificate: Figures, index: int) -> str:
    names = certificate._instance.names
    return str(index) if names is None else one_line(names[index])


def _listing(items: list[str]) -> str:
    rest = len(items) - _LISTED
    return ", ".join(items[:_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def notes(certificate: Figures) -> dict[str, str]:
    groups = (_on_the_order, _on_the_tasks, _on_the_setting)
    return {name: note for group in groups for name, note in group(certificate)}


def _on_the_order(certificate: Figures) -> Iterator[tuple[str, str]]:
    who, step = _nouns(certificate)
    first, horizon, plateau = certificate.tau(0), certificate._horizon, certificate.plateau
    if certificate.tied or first is None:
        tied = _listing([_name(certificate, index) for index in certificate.tied])
        yield "tie", f"SCA fails: the {who}s {tied} tie for the smallest total risk."
        return
    if certificate._curve.experts == 1:
        yield "no_rival", f"There is only one {who}, so SCA holds trivially."
        return
    if first == 1 and not certificate._instance.is_population:
        kind = "the strict gap (3.2)" if certificate.strict_gap > 0 else "a lead from the start"
        yield "tau_is_1", f"tau = 1: this is {kind}, so it tests no bound's dependence on tau."
    if horizon is not None and first > max(1, horizon / 2):
        yield (
            "late_tau",
            f"The best {who} leads only from {step} {first} of {horizon}. Any order without a tie "
            "meets SCA at its very end, so this says little.",
        )
    if horizon is not None and plateau is not None and horizon < plateau:
        yield (
            "short_horizon",
            f"Decreasing Hedge needs roughly {plateau:,} {step}s to reach its plateau at this gap, "
            f"and there are {horizon:,}. Expect its regret to be still growing.",
        )
    if certificate.strict_gap < 0:
        yield (
            "negative_regret",
            f"The best {who} loses some {step}s, so a learner that follows the winners can have "
            "negative regret. Check the sign before fitting a slope on a log scale.",
        )


def _on_the_tasks(certificate: Figures) -> Iterator[tuple[str, str]]:
    table, bias, best = certificate.bernstein_table, certificate.erm_bias, certificate.best
    if certificate.bernstein() == math.inf:
        where = "" if table is None else f" on {np.isinf(table).mean():.1%} of (task, g) pairs"
        yield (
            "infinite_bernstein",
            f"B is infinite{where}: the best risk is shared by losses that differ. Do not quote a "
            "bound that needs B; those given here use the square-root rate in its place.",
        )
    if bias is None or best is None or certificate._curve.experts == 1:
        return
    if certificate.erm_best not in (None, best):
        yield (
            "lock_on",
            f"The ERM's bias makes representation {_name(certificate, certificate.erm_best or 0)} "
            f"look better than {_name(certificate, best)}, so Algorithm 5 settles on the wrong "
            "one. Use longer tasks, or meta_loss='online'.",
        )
    elif bias.max() >= certificate.gaps[-1]:
        yield (
            "large_bias",
            f"The ERM's bias, up to {bias.max():.3g}, is not below the largest gap, "
            f"{certificate.gaps[-1]:.3g}, so Theorem 2 promises no plateau at this task length.",
        )


def _on_the_setting(certificate: Figures) -> Iterator[tuple[str, str]]:
    instance, epsilon = certificate._instance, certificate.epsilon
    if instance.has_heads:
        yield "heads", "Heads learn, so their losses are not i.i.d. and Theorem 2 does not apply."
    elif not certificate.exact:
        yield (
            "empirical",
            "Recorded losses stand in for means. B, and any bound that assumes i.i.d. rounds, are "
            "plug-in values: a table cannot show that its rounds are i.i.d.",
        )
    if epsilon > 0 and instance.is_lifelong:
        yield "perturbed", "No theorem here covers a lifelong learner on perturbed losses."
    elif epsilon > 0 and certificate.best is not None and 4 * epsilon >= certificate.gaps[-1]:
        yield (
            "large_epsilon",
            f"epsilon = {epsilon:.3g} is not below a quarter of any gap, as the thesis assumes. "
            "The corrected Theorem 1 still holds, and levels off if epsilon is below half the gap.",
        )
    if instance.is_population:
        yield (
            "population",
            "These figures describe the population of tasks. Each seed draws its own sequence, "
            "with its own tau and gap, so no bound is given.",
        )
    if instance.is_bandit:
        yield "bandit", "The thesis's theorems need full feedback, so no bound is given."
    if math.isinf(instance.width):
        yield "unbounded", "The bounds need a finite loss_range."
    if certificate.num_rounds is None:
        needs = "The bounds and the ERM's bias" if instance.is_lifelong else "The bounds"
        yield "unknown_rounds", f"{needs} need num_rounds."


def _facts(certificate: Figures) -> Iterator[tuple[str, str]]:
    who, step = _nouns(certificate)
    best, constant, bias = certificate.best, certificate.bernstein(), certificate.erm_bias
    yield f"Best {who}", "none: a tie" if best is None else _name(certificate, best)
    pairs = ", ".join(f"({tau}, {gap:.4g})" for tau, gap in certificate._curve.corners(5))
    yield "SCA", "fails" if best is None else f"holds for (tau, gap) = {pairs or 'any'}"
    if len(winners := certificate.winners) > 1:
        indices, wins = np.unique(winners[winners >= 0], return_counts=True)
        order = np.argsort(-wins, kind="stable")
        counts = [f"{_name(certificate, indices[i])}: {wins[i]}" for i in order]
        ties = [f"tied: {(winners < 0).sum()}"] if (winners < 0).any() else []
        yield f"{step.capitalize()}s won", "; ".join(filter(None, [_listing(counts), *ties]))
    if certificate.hypothesis_gap is not None:
        yield "Hypothesis gap", f"{certificate.hypothesis_gap:.4g}"
    if constant is not None:
        yield "Bernstein B", f"{constant:.4g}"
    if bias is not None:
        basis = _BIAS_WORDS[str(certificate.erm_bias_basis)]
        against = f", against a gap of at most {certificate.gaps[-1]:.4g}" if pairs else ""
        yield "ERM bias", f"up to {bias.max():.4g} ({basis}){against}"
    if certificate.epsilon > 0:
        yield "Perturbation", f"up to {certificate.epsilon:.4g}"


def _heading(certificate: Figures) -> str:
    shape, rounds = certificate._instance.means.shape, certificate.num_rounds or "unknown"
    basis = "exact means" if certificate.exact else "empirical, from recorded losses"
    if len(shape) == 2:
        return f"One task: T = {rounds}, M = {shape[1]} ({basis})"
    return f"Lifelong: K = {shape[0]}, n = {rounds}, G = {shape[1]}, H = {shape[2]} ({basis})"


def _wrapped(first: str, rest: str) -> str:
    indent = " " * len(first)
    return textwrap.fill(rest, _COLUMNS, initial_indent=first, subsequent_indent=indent)


def text(certificate: Figures) -> str:
    lines = [_heading(certificate), ""]
    lines += [_wrapped(f"{label:<21}", fact) for label, fact in _facts(certificate)]
    if certificate.bounds:
        worst = worst_regret(certificate._instance)
        lines += ["", f"Bounds on pseudo-regret (the worst possible plays have {worst:,.1f})"]
    for bound in certificate.bounds.values():
        verdict = "informative" if bound.informative else "vacuous"
        pair = "" if bound.tau is None else f", at (tau, gap) = ({bound.tau}, {bound.gap:.4g})"
        lines.append(f"  {bound.statement:<35}{bound.value:>11,.1f}  {verdict}{pair}")
    if found := notes(certificate):
        lines += ["", "Notes", *(_wrapped("  - ", note) for note in found.values())]
    return "\n".join(lines)
