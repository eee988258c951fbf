"""Priors, comparators and the running statistics that data-dependent bounds share."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from jaxll.bounds._inputs import Floats, check_shape, distribution, index, scalar, spread


def prior_weights(prior: Floats | None, num_experts: int) -> Floats:
    """Normalise positive weights of any total; uniform by default."""
    weights = np.ones(num_experts) if prior is None else prior
    return check_shape("prior", weights, (num_experts,)) / weights.sum()


def _mixture(comparator: Floats, num_experts: int) -> Floats:
    """Turn an expert's index, or a distribution over the experts, into a distribution."""
    if comparator.ndim:
        return check_shape("comparator", distribution("comparator", comparator), (num_experts,))
    return 1.0 * (np.arange(num_experts) == index("comparator", comparator, num_experts))


def target(comparator: Floats | None, losses: Floats) -> Floats:
    """Return the comparator as a distribution: by default the best expert after each round."""
    if comparator is not None:
        return _mixture(comparator, losses.shape[-1])
    return 1.0 * (np.arange(losses.shape[-1]) == losses.cumsum(-2).argmin(-1, keepdims=True))


def against(comparator: Floats | None, losses: Floats, expert_bounds: ArrayLike) -> Floats:
    """Average the bounds against each expert, since regret is linear in the comparator."""
    return (target(comparator, losses) * np.broadcast_to(expert_bounds, losses.shape)).sum(-1)


def divergence(weights: Floats, prior: Floats | None) -> Floats:
    """Return KL(weights | prior)."""
    return np.maximum(rel_entr(weights, prior_weights(prior, weights.shape[-1])).sum(-1), 0)


def prior_cost(num_experts: Floats, prior: Floats | None, comparator: Floats | None) -> Floats:
    """Return KL(comparator | prior) where there is no data: by default its largest value."""
    if prior is None and comparator is None:
        return np.log(num_experts)
    size = int(scalar("num_experts", num_experts))
    if comparator is None:
        return np.log(1 / prior_weights(prior, size).min())
    return divergence(_mixture(comparator, size), prior)


def excess_losses(losses: Floats, weights: Floats) -> Floats:
    """Return each round's r_i = <w, l> - l_i."""
    return (check_shape("weights", weights, losses.shape) * losses).sum(-1, keepdims=True) - losses


def surprises(losses: Floats, hints: Floats | None) -> Floats:
    """Return what the hints missed; no hint is a hint of zero."""
    return losses if hints is None else losses - spread("hints", hints, losses.shape)


def rounds_so_far(losses: Floats) -> Floats:
    return np.arange(1.0, losses.shape[-2] + 1)
