"""The losses of a linear prediction <w, x>, shared by linear tasks and their learners."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxll._core.checks import Scalar

LINEAR_LOSSES = ("square", "logistic", "absolute")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class LinearLoss:
    """(prediction - y)^2, |prediction - y|, or ln(1 + exp(-y prediction)) for y of -1 or 1."""

    name: str = "square"

    @property
    def is_square(self) -> bool:
        return self.name == "square"

    def __call__(self, prediction: Array, target: Array) -> Array:
        if self.is_square:
            return (prediction - target) ** 2
        if self.name == "absolute":
            return abs(prediction - target)
        return jax.nn.softplus(-target * prediction)

    def slope(self, prediction: Array, target: Array) -> Array:
        """The first derivative in the prediction."""
        if self.is_square:
            return 2 * (prediction - target)
        if self.name == "absolute":
            return jnp.sign(prediction - target)
        return -target * jax.nn.sigmoid(-target * prediction)

    def slope_for(self, rate: Scalar | None, prediction: Array, target: Array) -> Array:
        """What descent follows. At the default rate it stops at a kink, or would never settle."""
        if rate is None and self.name == "absolute":
            return jnp.clip(2 * (prediction - target), -1, 1)
        return self.slope(prediction, target)

    def curvature(self, prediction: Array) -> Array:
        """The second derivative of a smooth loss."""
        if self.is_square:
            return jnp.full_like(prediction, 2)
        return jax.nn.sigmoid(prediction) * jax.nn.sigmoid(-prediction)
