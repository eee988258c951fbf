"""The thesis's Lemmas 1 to 5, and the bias of the ERM's empirical risk.

Bounds on a probability are capped at 1.
"""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._inputs import POSITIVE, WHOLE, Bound, Values, checked


@checked(deviation=POSITIVE)
def bernstein_tail(*, deviation: Values, second_moment: Values, upper: Values) -> Bound:
    """Lemma 1, Bernstein's inequality.

        exp(-deviation^2 / (2 (second_moment + upper deviation / 3)))

    Bounds `P(sum (X_i - E X_i) >= deviation)` for independent `X_i <= upper`, where `second_moment`
    is `sum E X_i^2`.
    """
    return np.minimum(np.exp(-(deviation**2) / (2 * (second_moment + upper * deviation / 3))), 1)


@checked()
def maximal_azuma_tail(*, num_rounds: Values, deviation: Values) -> Bound:
    """Lemma 2, the maximal Hoeffding-Azuma inequality: `exp(-n deviation^2 / 2)`.

    Bounds the probability that a martingale's mean step is at least `deviation` at some time from
    n = `num_rounds` on. Each step lies in a predictable interval of length 2.
    """
    return np.exp(-num_rounds * deviation**2 / 2)


@checked()
def exponential_sum(*, rate: Values) -> Bound:
    """Lemma 3, (4.1): the sum of `exp(-rate t)` over t >= 1 is at most `1 / rate`."""
    return 1 / rate


@checked()
def root_exponential_sum(*, rate: Values) -> Bound:
    """Lemma 3, (4.2): the sum of `exp(-rate sqrt(t))` over t >= 1 is at most `2 / rate^2`."""
    return 2 / rate**2


@checked(num_hypotheses=WHOLE)
def erm_excess_tail(
    *, num_rounds: Values, num_hypotheses: Values, deviation: Values, bernstein: Values
) -> Bound:
    """Lemma 4: the probability that the ERM's true risk is more than `deviation` above the best.

    `H exp(-n deviation / (2 B + 2/3))`, for i.i.d. losses under the (B, 1)-Bernstein condition.
    `num_hypotheses` need only count those that are worse by more than `deviation`. This is what the
    thesis's proof gives; its statement is twice as large.
    """
    return np.minimum(num_hypotheses * np.exp(-num_rounds * deviation / (2 * bernstein + 2 / 3)), 1)


@checked(num_hypotheses=WHOLE)
def erm_excess_tail_as_printed(
    *, num_rounds: Values, num_hypotheses: Values, deviation: Values, bernstein: Values
) -> Bound:
    """Lemma 4 as stated: twice `erm_excess_tail`."""
    exponent = num_rounds * deviation / (2 * bernstein + 2 / 3)
    return np.minimum(2 * num_hypotheses * np.exp(-exponent), 1)


@checked()
def erm_deviation_tail(*, num_rounds: Values, num_hypotheses: Values, deviation: Values) -> Bound:
    """Lemma 5: the chance that the ERM's empirical and true risks differ by `deviation` or more.

    `2 H exp(-2 n deviation^2)`, for i.i.d. losses.

    >>> round(erm_deviation_tail(num_rounds=50, num_hypotheses=8, deviation=0.2), 3)
    0.293
    """
    return np.minimum(2 * num_hypotheses * np.exp(-2 * num_rounds * deviation**2), 1)


@checked()
def erm_bias(*, num_rounds: Values, num_hypotheses: Values, bernstein: Values = np.inf) -> Bound:
    """How far the mean of the ERM's empirical risk can lie below the best true risk.

    `min(sqrt(ln H / (2 n)), (B/2 + 1/3) ln H / n)` for i.i.d. losses; only the second entry needs
    the (B, 1)-Bernstein condition. Derived in this project.
    """
    per_round = np.log(num_hypotheses) / num_rounds
    factor = np.where(per_round > 0, bernstein / 2 + 1 / 3, 0)
    return np.minimum(np.sqrt(per_round / 2), factor * per_round)
