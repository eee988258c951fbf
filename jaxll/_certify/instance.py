"""What is known about an environment's losses, in one form for every kind of environment."""

import dataclasses

import numpy as np

from jaxll import bounds


@dataclasses.dataclass(frozen=True, kw_only=True)
class Instance:
    """Float64 facts. A single task has S = 1 if its means are constant, and else S = T."""

    means: np.ndarray  # [K, G, H], or [S, M]
    moments: np.ndarray | None = None  # E (loss - best's loss)^2: [K, G, H], or [1, M] if i.i.d.
    iid_means: np.ndarray | None = None  # the means that `moments` belong to
    num_rounds: int | None
    tolerance: float  # differences of means below this are rounding
    loss_range: tuple[float, float] = (0.0, 1.0)
    is_exact: bool = True
    is_constant: bool = False
    bias: np.ndarray | None = None
    bias_basis: str | None = None
    names: tuple[str, ...] | None = None
    epsilon: float = 0.0
    is_bandit: bool = False
    is_population: bool = False
    has_heads: bool = False  # hypotheses that learn, so that no rounds are i.i.d.

    @property
    def is_lifelong(self) -> bool:
        return self.means.ndim == 3

    @property
    def width(self) -> float:
        return self.loss_range[1] - self.loss_range[0]

    def bernstein(self, kappa: float = 1.0) -> np.ndarray | None:
        """The smallest B of (3.5): `[K, G]`, or `[1]`."""
        if self.moments is None or self.iid_means is None:
            return None
        excess = self.iid_means - self.iid_means.min(-1, keepdims=True)
        is_tied = excess <= 1e-3 * self.tolerance
        ratios = self.moments / np.where(is_tied, 1, excess) ** kappa
        if kappa > 0:
            ratios = np.where(is_tied, np.where(self.moments > self.tolerance, np.inf, 0), ratios)
        return ratios.max(-1)

    @property
    def relative_bernstein(self) -> np.ndarray:
        """B in units of the width, as the bounds take it; infinite where it is not known."""
        constants = self.bernstein()
        return (
            np.full(self.means.shape[:-1], np.inf) if constants is None else constants / self.width
        )

    def bias_bound(self) -> np.ndarray | None:
        """`bounds.erm_bias` for each (k, g)."""
        if not self.is_lifelong or self.num_rounds is None or np.isinf(self.width):
            return None
        size = {"num_rounds": self.num_rounds, "num_hypotheses": self.means.shape[-1]}
        return self.width * np.asarray(bounds.erm_bias(**size, bernstein=self.relative_bernstein))
