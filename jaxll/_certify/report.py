"""A certificate in words."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxll._certify.theorems import Guarantee
from jaxll._results.text import one_line

Facts = dict[str, Any]  # by their names in `Certificate.to_dict`

_LISTED = 6
_COLUMNS = 96
_BIAS_WORDS = {"exact": "exact", "estimate": "Monte Carlo estimate", "bound": "upper bound"}
_NOTES = {
    "tie": "SCA fails: the {who}s {tied} tie for the smallest total risk.",
    "no_rival": "There is only one {who}, so SCA holds trivially.",
    "tau_is_1": "tau = 1: this is {lead}, so it tests no bound's dependence on tau.",
    "late_tau": "The best {who} leads only from {step} {first} of {horizon}. Any order without a "
    "tie meets SCA at its very end, so this says little.",
    "short_horizon": "Decreasing Hedge needs roughly {plateau:,} {step}s to reach its plateau at "
    "this gap, and there are {horizon:,}. Expect its regret to be still growing.",
    "negative_regret": "The best {who} loses some {step}s, so a learner that follows the winners "
    "can have negative regret. Check the sign before fitting a slope on a log scale.",
    "infinite_bernstein": "B is infinite{where}: the best risk is shared by losses that differ. Do "
    "not quote a bound that needs B; those given here use the square-root rate in its place.",
    "lock_on": "The ERM's bias makes representation {erm_best} look better than {best}, so "
    "Algorithm 5 settles on the wrong one. Use longer tasks, or meta_loss='online'.",
    "large_bias": "The ERM's bias, up to {largest_erm_bias:.3g}, is not below the largest gap, "
    "{gap:.3g}, so Theorem 2 promises no plateau at this task length.",
    "heads": "Heads learn, so their losses are not i.i.d. and Theorem 2 does not apply.",
    "empirical": "Recorded losses stand in for means. B, and any bound that assumes i.i.d. rounds, "
    "are plug-in values: a table cannot show that its rounds are i.i.d.",
    "perturbed": "No theorem here covers a lifelong learner on perturbed losses.",
    "large_epsilon": "epsilon = {epsilon:.3g} is not below a quarter of any gap, as the thesis "
    "assumes. The corrected Theorem 1 still holds, and levels off if epsilon is below half the "
    "gap.",
    "population": "These figures describe the population of tasks. Each seed draws its own "
    "sequence, with its own tau and gap, so no bound is given.",
    "bandit": "The thesis's theorems need full feedback, so no bound is given.",
    "unbounded": "The bounds need a finite loss_range.",
    "unknown_rounds": "The bounds{and_bias} need num_rounds.",
}


def _name(facts: Facts, index: int | None) -> str:
    if index is None:
        return "none: a tie"
    return str(index) if facts["names"] is None else one_line(facts["names"][index])


def _listing(items: list[str]) -> str:
    rest = len(items) - _LISTED
    return ", ".join(items[:_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _words(facts: Facts) -> Facts:
    """Add the words that sentences need, and put names in place of indices."""
    is_lifelong = "num_tasks" in facts
    return facts | {
        "who": "representation" if is_lifelong else "expert",
        "step": "task" if is_lifelong else "round",
        "and_bias": " and the ERM's bias" if is_lifelong else "",
        "lead": "the strict gap (3.2)" if facts["strict_gap"] > 0 else "a lead from the start",
        "gap": facts["gaps"][-1],
        "tied": _listing([_name(facts, index) for index in facts["tied"]]),
        **{key: _name(facts, facts[key]) for key in ("best", "erm_best")},
    }


def notes(names: list[str], facts: Facts) -> dict[str, str]:
    words = _words(facts)
    return {name: _NOTES[name].format_map(words) for name in names}


def _rows(facts: Facts) -> Iterator[tuple[str, str]]:
    yield f"Best {facts['who']}", facts["best"]
    pairs = ", ".join("({tau}, {gap:.4g})".format_map(pair) for pair in facts["pairs"])
    yield "SCA", f"holds for (tau, gap) = {pairs or 'any'}" if facts["sca"] else "fails"
    if len(winners := facts["winners"]) > 1:
        indices, wins = np.unique(winners[winners >= 0], return_counts=True)
        counts = [
            f"{_name(facts, indices[i])}: {wins[i]}" for i in np.argsort(-wins, kind="stable")
        ]
        ties = [f"tied: {(winners < 0).sum()}"] if (winners < 0).any() else []
        yield f"{facts['step'].title()}s won", "; ".join(filter(None, [_listing(counts), *ties]))
    for label, key in (("Hypothesis gap", "hypothesis_gap"), ("Bernstein B", "bernstein")):
        if facts[key] is not None:
            yield label, f"{facts[key]:.4g}"
    if (bias := facts["largest_erm_bias"]) is not None:
        against = f", against a gap of at most {facts['gap']:.4g}" if pairs else ""
        yield "ERM bias", f"up to {bias:.4g} ({_BIAS_WORDS[facts['erm_bias_basis']]}){against}"
    if facts["epsilon"] > 0:
        yield "Perturbation", f"up to {facts['epsilon']:.4g}"


def _wrapped(first: str, rest: str) -> str:
    return textwrap.fill(rest, _COLUMNS, initial_indent=first, subsequent_indent=" " * len(first))


def text(facts: Facts, bounds: dict[str, Guarantee], notes: dict[str, str]) -> str:
    size = "One task: T = {n}, M = {num_experts}"
    if "num_tasks" in facts:
        size = "Lifelong: K = {num_tasks}, n = {n}, G = {num_representations}, H = {num_hypotheses}"
    basis = "exact means" if facts["exact"] else "empirical, from recorded losses"
    lines = [f"{size} ({basis})".format(**facts, n=facts["num_rounds"] or "unknown"), ""]
    lines += [_wrapped(f"{label:<21}", row) for label, row in _rows(_words(facts))]
    if bounds:
        worst = facts["worst_regret"]
        lines += ["", f"Bounds on pseudo-regret (the worst possible plays have {worst:,.1f})"]
    for bound in bounds.values():
        verdict = "informative" if bound.informative else "vacuous"
        pair = "" if bound.tau is None else f", at (tau, gap) = ({bound.tau}, {bound.gap:.4g})"
        lines.append(f"  {bound.statement:<35}{bound.value:>11,.1f}  {verdict}{pair}")
    if notes:
        lines += ["", "Notes", *(_wrapped("  - ", note) for note in notes.values())]
    return "\n".join(lines)
