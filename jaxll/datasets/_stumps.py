"""Representations as feature maps, and decision stumps as the hypotheses on top of them."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

QUARTILES = (0.25, 0.5, 0.75)


def quartile_stumps(features: np.ndarray) -> np.ndarray:
    """Return `[N, 6 D]` predictions: each feature above each quartile, then the opposites."""
    thresholds = np.quantile(features, QUARTILES, axis=0).T
    above = (features[:, :, None] > thresholds).reshape(len(features), -1)
    return np.concatenate([above, ~above], axis=1)


def stumps(features: np.ndarray) -> np.ndarray:
    """Add to the quartile stumps both constants, and "at least" where rows tie at a quartile."""
    extra = [np.ones(len(features), dtype=bool)]
    for feature in features.T:
        quartiles = np.unique(np.quantile(feature, QUARTILES))
        tied = (value for value in quartiles if (feature == value).sum() > 1)
        extra += [feature >= value for value in tied if value > feature.min()]
    more = np.column_stack(extra)
    return np.concatenate([quartile_stumps(features), more, ~more], axis=1)


def predict_all(
    X: PyTree, representations: Mapping[str, object], hypotheses: Callable[[np.ndarray], ArrayLike]
) -> np.ndarray:
    """Return `[N, G, H]` predictions. A representation with fewer hypotheses repeats its own."""
    predictions, count = [], np.shape(X)[0]
    for name, representation in representations.items():
        own = np.asarray(hypotheses(_features(f"representations[{name!r}]", representation, X)))
        if own.ndim != 2 or len(own) != count or not own.size:
            raise ValueError(f"hypotheses must give [{count}, H] for {name!r}, not {[*own.shape]}")
        predictions.append(own)
    widest = np.arange(max(own.shape[1] for own in predictions))
    return np.stack([own[:, widest % own.shape[1]] for own in predictions], axis=1)


def _features(name: str, representation: object, X: PyTree) -> np.ndarray:
    if hasattr(representation, "fit_transform"):
        from sklearn.base import clone

        representation = clone(representation, safe=False).fit_transform
    if not callable(representation):
        raise ValueError(f"{name} must be a transformer or a function")
    given, count = representation(X), np.shape(X)[0]
    features = np.asarray(given.toarray() if hasattr(given, "toarray") else given, float)
    if features.ndim not in (1, 2) or len(features) != count or not features.size:
        raise ValueError(f"{name} must give [{count}, D] features, not {list(features.shape)}")
    features = features.reshape(count, -1)
    if not np.isfinite(features).all():
        i, j = np.argwhere(~np.isfinite(features))[0]
        raise ValueError(f"{name} gives {features[i, j]} at row {i}, feature {j}: not finite")
    return features
