"""Regret bounds as numbers with explicit constants, in NumPy float64.

Arguments are keyword-only, and losses lie in [0, 1] unless a function says otherwise.

- A bound that needs only the size of the problem takes numbers or arrays, which broadcast. An
  array of horizons gives a whole curve in one pass, and plain numbers give a float.
- A bound that depends on the data takes `losses` of shape `[..., T, M]`, and the played `weights`
  where it needs them. It returns the bound after each round, `[..., T]`. Its `comparator` is an
  expert's index or a distribution over the experts, by default the best expert so far.

The thesis's theorems are given as corrected in this project (docs/theory.md). The printed forms
end in `_as_printed`.

docs/checking-theorems.md lists the sources whose constants were checked against their text.
"""

from jaxll.bounds._adaptive_lifelong import adaptive_lifelong
from jaxll.bounds._batch import online_to_batch
from jaxll.bounds._both_worlds import tsallis_lifelong
from jaxll.bounds._branching import branching_hedge, branching_lifelong, branching_prod
from jaxll.bounds._changing import ader, strongly_adaptive
from jaxll.bounds._every_round_sca import sca_every_round
from jaxll.bounds._examples import lifelong_classifier
from jaxll.bounds._hedge import (
    decreasing_hedge,
    decreasing_hedge_gap,
    exp3,
    fixed_share,
    hedge,
    normal_hedge,
    tsallis_inf,
)
from jaxll.bounds._leader import ada_hedge, ada_hedge_worst_case, flip_flop, follow_the_leader
from jaxll.bounds._lemmas import (
    bernstein_tail,
    erm_bias,
    erm_deviation_tail,
    erm_excess_tail,
    erm_excess_tail_as_printed,
    exponential_sum,
    maximal_azuma_tail,
    root_exponential_sum,
)
from jaxll.bounds._lifelong import (
    adversarial_lifelong,
    adversarial_lifelong_second_order,
    bandit_meta,
    every_round,
    ewa_ll,
    ewa_ll_dictionary,
    explore_then_commit,
)
from jaxll.bounds._lifelong_sca import (
    sca_lifelong,
    sca_lifelong_as_printed,
    sca_lifelong_meta,
    sca_lifelong_probability_as_printed,
    sca_lifelong_within,
)
from jaxll.bounds._linear import (
    adaptive_gradient_descent,
    full_matrix_ada_grad,
    kt,
    normal_potential,
    optimistic_gradient_descent,
    p_norm_betting,
    spectral_norm,
)
from jaxll.bounds._pac_bayes import (
    multi_scale_prod,
    pac_bayes,
    quantile,
    quantile_comparator,
    small_loss,
    two_level_hedge,
)
from jaxll.bounds._second_order import (
    ab_prod,
    ada_normal_hedge,
    adapt_ml_prod,
    ml_prod,
    optimistic_hedge,
    prod,
)
from jaxll.bounds._single_task import (
    sca_single_task,
    sca_single_task_as_printed,
    sca_single_task_horizon_free,
    sca_single_task_perturbed,
)
from jaxll.bounds._squint import (
    conjugate_squint,
    grid_squint,
    squint,
    squint_bernstein,
    squint_worst_case,
)
from jaxll.bounds._stochastic_bandits import lai_robbins, ucb
from jaxll.bounds._supervised import (
    chained_cover,
    finite_class,
    fixed_versus_best,
    lipschitz_cover,
    model_selection,
)
from jaxll.bounds._transfer import guarded

__all__ = [
    "ab_prod",
    "ada_hedge",
    "ada_hedge_worst_case",
    "ada_normal_hedge",
    "adapt_ml_prod",
    "adaptive_gradient_descent",
    "adaptive_lifelong",
    "ader",
    "adversarial_lifelong",
    "adversarial_lifelong_second_order",
    "bandit_meta",
    "bernstein_tail",
    "branching_hedge",
    "branching_lifelong",
    "branching_prod",
    "chained_cover",
    "conjugate_squint",
    "decreasing_hedge",
    "decreasing_hedge_gap",
    "erm_bias",
    "erm_deviation_tail",
    "erm_excess_tail",
    "erm_excess_tail_as_printed",
    "every_round",
    "ewa_ll",
    "ewa_ll_dictionary",
    "exp3",
    "explore_then_commit",
    "exponential_sum",
    "finite_class",
    "fixed_share",
    "fixed_versus_best",
    "flip_flop",
    "follow_the_leader",
    "full_matrix_ada_grad",
    "grid_squint",
    "guarded",
    "hedge",
    "kt",
    "lai_robbins",
    "lifelong_classifier",
    "lipschitz_cover",
    "maximal_azuma_tail",
    "ml_prod",
    "model_selection",
    "multi_scale_prod",
    "normal_hedge",
    "normal_potential",
    "online_to_batch",
    "optimistic_gradient_descent",
    "optimistic_hedge",
    "p_norm_betting",
    "pac_bayes",
    "prod",
    "quantile",
    "quantile_comparator",
    "root_exponential_sum",
    "sca_every_round",
    "sca_lifelong",
    "sca_lifelong_as_printed",
    "sca_lifelong_meta",
    "sca_lifelong_probability_as_printed",
    "sca_lifelong_within",
    "sca_single_task",
    "sca_single_task_as_printed",
    "sca_single_task_horizon_free",
    "sca_single_task_perturbed",
    "small_loss",
    "spectral_norm",
    "squint",
    "squint_bernstein",
    "squint_worst_case",
    "strongly_adaptive",
    "tsallis_inf",
    "tsallis_lifelong",
    "two_level_hedge",
    "ucb",
]
