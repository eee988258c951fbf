"""The losses of a forecast, as functions of its error. They take NumPy and JAX arrays alike."""

import dataclasses
from typing import Any, Self

from jaxll._core.checks import as_choice, as_number

_NAMES = ("square", "absolute", "percentage", "pinball")


@dataclasses.dataclass(frozen=True)
class Loss:
    name: str
    quantile: float | None = None

    @classmethod
    def named(cls, name: str, quantile: float | None) -> Self:
        if as_choice("loss", name, _NAMES) == "pinball":
            return cls(name, as_number("quantile", 0.5 if quantile is None else quantile, high=1))
        if quantile is not None:
            raise ValueError(f"quantile belongs to the pinball loss, not to the {name} loss")
        return cls(name)

    def errors(self, forecasts: Any, target: Any) -> Any:
        """Forecast less target; relative to the target under the percentage loss."""
        errors = forecasts - target
        return errors / abs(target) if self.name == "percentage" else errors

    def __call__(self, errors: Any) -> Any:
        return errors**2 if self.name == "square" else self.slope(errors) * errors

    def slope(self, errors: Any) -> Any:
        if self.name == "square":
            return 2 * errors
        if self.quantile is None:
            return (errors > 0) * 1.0 - (errors < 0) * 1.0
        return (errors > 0) * 1.0 - self.quantile

    def linearised(self, errors: Any, awake: Any, weights: Any) -> Any:
        """Each error times the slope at the mixture, less the smallest among the awake."""
        xp = errors.__array_namespace__()
        tangent = self.slope((weights * errors).sum(-1, keepdims=True)) * errors
        smallest = xp.where(awake, tangent, xp.inf).min(axis=-1, keepdims=True)
        return xp.where(awake, tangent - smallest, 0)


def filled(forecasts: Any) -> Any:
    """Put the plain mean of a row's forecasts in place of each that is NaN, or asleep."""
    xp = forecasts.__array_namespace__()
    return xp.where(xp.isnan(forecasts), xp.nanmean(forecasts, axis=-1, keepdims=True), forecasts)
