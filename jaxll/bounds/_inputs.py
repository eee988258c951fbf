"""The arguments of the bounds: what each name may hold, and the decorator that checks it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxll._core.checks import as_choice, as_range

Floats: TypeAlias = NDArray[np.float64]
Values: TypeAlias = ArrayLike  # a number, or an array or list of numbers
# A Python float if every argument is a scalar, and else `Floats`. A union would make callers cast.
Bound: TypeAlias = Any
Rule: TypeAlias = Callable[[str, ArrayLike], Any]  # checks a named argument, and converts it
Arguments = ParamSpec("Arguments")

# Float64 holds whole numbers exactly up to 2**53.
MAX_COUNT = 1e15
# Data that was computed in float32 may miss its range by a rounding error.
ROUNDING = 1e-6


def require(name: str, values: ArrayLike, valid: ArrayLike, feasible: str) -> None:
    """Raise a ValueError that names the first entry of `values` that is not `valid`."""
    if not (valid := np.asarray(valid)).all():
        values, invalid = np.broadcast_arrays(values, ~valid)
        position = tuple(np.argwhere(invalid)[0].tolist())
        where = str(list(position)) if position else ""
        raise ValueError(f"{name}{where} must be {feasible}; got {values[position]:g}")


def _floats(name: str, value: ArrayLike) -> Floats:
    try:
        if value is None:  # NumPy would read it as NaN
            raise TypeError("got None")
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number or an array of numbers: {error}") from error


@dataclasses.dataclass(frozen=True)
class Range:
    """The rule that an argument holds finite numbers from `low` to `high`."""

    low: float = -np.inf
    high: float = np.inf
    slack: float = 0.0
    is_open: bool = False  # whether `low` itself is refused
    is_whole: bool = False
    is_table: bool = False  # whether it has a row for each round, after any batch axes

    def __call__(self, name: str, value: ArrayLike) -> Floats:
        values = _floats(name, value)
        above = values > self.low if self.is_open else values >= self.low - self.slack
        valid = np.isfinite(values) & above & (values <= self.high + self.slack)
        feasible = f"finite and in {'(' if self.is_open else '['}{self.low:g}, {self.high:g}]"
        if self.is_whole:
            valid &= values == np.floor(values)
            feasible = f"a whole number from {self.low:.0f} to {self.high:.15g}"
        require(name, values, valid, feasible)
        if self.is_table and (values.ndim < 2 or values.size == 0):
            raise ValueError(f"{name} must have shape [..., T, M], not empty; got {values.shape}")
        return values


REAL, NON_NEGATIVE, POSITIVE, UNIT = Range(), Range(0), Range(0, is_open=True), Range(0, 1)
WHOLE, _COUNT = Range(0, MAX_COUNT, is_whole=True), Range(1, MAX_COUNT, is_whole=True)
TABLE = Range(is_table=True)


def _bernstein(name: str, value: ArrayLike) -> Floats:
    values = _floats(name, value)
    require(name, values, values >= 0, "in [0, inf], with inf where the condition fails")
    return values


def distribution(name: str, value: ArrayLike) -> Floats:
    """Check probabilities along the last axis, and renormalise to remove float32 rounding."""
    values = np.atleast_1d(Range(0, 1, ROUNDING)(name, value)).clip(0)
    total = values.sum(-1)
    require(f"the sum of {name}", total, abs(total - 1) <= 1e-3, "1")
    return values / total[..., None]


# An argument's name means the same in every bound, unless that bound gives `checked` its own rule.
_NAMES: dict[Rule, str] = {
    _COUNT: "num_rounds num_tasks num_experts num_representations num_hypotheses num_atoms "
    "num_cells num_explore_tasks dimension first_task length tau",
    WHOLE: "switches branchings representation_branchings",
    REAL: "hints means linear comparator fixed best learner_regret safe_regret pseudo_regret",
    NON_NEGATIVE: "epsilon deviation variance second_moment quadratic radius resolution factor "
    "path_length base_regret within_regret within_pseudo_regret",
    POSITIVE: "rate scale prior budget wealth diameter lipschitz max_norm max_deviation noise_std "
    "upper",
    UNIT: "kappa share",
    TABLE: "predictions",
    Range(0, 1, ROUNDING, is_table=True): "losses",
    Range(0, 1, ROUNDING): "bias",
    Range(0, 1, is_open=True): "gap task_gap quantile",
    Range(1, 2, is_open=True): "norm",
    Range(0, 1, is_whole=True): "reduced_variance",
    functools.partial(as_choice, choices=("erm", "online")): "meta_loss",
    distribution: "weights meta_weights",
    _bernstein: "bernstein",
    lambda name, value: REAL(name, as_range(name, value)): "loss_range",
}
_SCALAR_TYPES = (bool, int, float, int | None, float | None)
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}


def checked(**own: Rule) -> Callable[[Callable[Arguments, Bound]], Callable[Arguments, Bound]]:
    """Make a bound of a formula: check each argument by its name, and pass it as float64.

    An argument that is annotated as one number must be one. None passes where it is the default.
    Annotations say what a caller may pass. Inside the formula `Values` have become `Floats`, which
    mypy cannot know, so the formulas' files turn off its checks of arithmetic on them.
    """
    rules = _RULES | own

    def decorate(formula: Callable[..., Bound]) -> Callable[..., Bound]:
        parameters = inspect.signature(formula).parameters.values()
        scalars = {one.name for one in parameters if one.annotation in _SCALAR_TYPES}

        @functools.wraps(formula)
        def bound(**given: ArrayLike) -> Bound:
            arguments = (formula.__kwdefaults__ or {}) | given
            for parameter in parameters:
                name = parameter.name
                # Python itself reports a missing or unknown argument, in the call below.
                if name not in arguments or (arguments[name] is None and parameter.default is None):
                    continue
                value = rules[name](name, arguments[name])
                arguments[name] = scalar(name, value) if name in scalars else value
            values = np.asarray(formula(**arguments), dtype=np.float64)
            return values if values.ndim else float(values)

        return bound

    return decorate


# What follows compares arguments with each other, so the formulas call it.


def scalar(name: str, values: Floats) -> float:
    if values.ndim:
        raise ValueError(f"{name} must be one number; got shape {values.shape}")
    return float(values)


def index(name: str, value: ArrayLike, size: int) -> int:
    return int(Range(0, size - 1, is_whole=True)(name, value))


def horizon(num_rounds: int | None, rounds_seen: int) -> float:
    """Return the horizon that a learner was tuned to, which the data may stop short of."""
    at_least_seen = Range(rounds_seen, MAX_COUNT, is_whole=True)
    return float(at_least_seen("num_rounds", num_rounds or rounds_seen))


def check_shape(name: str, values: Floats, shape: tuple[int, ...]) -> Floats:
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {values.shape}")
    return values


def at_most(
    name: str, values: Floats, most: Floats | float, called: str = "max_deviation"
) -> Floats:
    require(name, values, abs(values) <= most * (1 + ROUNDING), f"at most {called} in size")
    return values


def spread(name: str, values: Floats, shape: tuple[int, ...]) -> Floats:
    try:
        return np.broadcast_to(values, shape)
    except ValueError as error:
        raise ValueError(f"{name} must broadcast to shape {shape}; got {values.shape}") from error
