"""What every bound promises about its arguments."""

import inspect

import numpy as np
import pytest

from jaxll import bounds

COUNTS = ["rounds", "tasks", "experts", "representations", "hypotheses", "atoms", "cells"]
VALID = {f"num_{name}": 4 for name in COUNTS} | {
    "tau": 2,
    "gap": 0.5,
    "epsilon": 0.1,
    "bernstein": 1,
    "rate": 0.5,
    "quantile": 0.5,
    "radius": 2,
    "resolution": 0.1,
    "dimension": 3,
    "num_explore_tasks": 2,
    "second_moment": 1,
    "upper": 1,
    "fixed": 0,
    "comparator": 0,
    "switches": 4,
    "branchings": 1,
    "representation_branchings": 1,
    "deviation": 0.1,
    "pseudo_regret": 1,
    "path_length": 1,
    "length": 1,
    "factor": 1,
    "means": [0.3, 0.5],
}


def arguments(bound, columns=2):
    batch = (4, 3) if bound is bounds.adversarial_lifelong_second_order else ()
    data = VALID | {
        "losses": np.full((*batch, 4, columns), 0.25),
        "weights": np.full((*batch, 4, columns), 1 / columns),
        "predictions": np.full((4, columns), 0.25),
        "meta_weights": np.full((4, 4), 0.25),
    }
    parameters = inspect.signature(bound).parameters
    return {name: data[name] for name, p in parameters.items() if p.default is p.empty}


@pytest.fixture(params=bounds.__all__)
def bound(request):
    return getattr(bounds, request.param)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 2])
def test_bounds_are_finite_and_keyword_only(bound, size):
    assert all(p.kind is p.KEYWORD_ONLY for p in inspect.signature(bound).parameters.values())
    given = arguments(bound, columns=2 if bound is bounds.ab_prod else size)
    given |= {name: size for name in given if name.startswith("num_")}
    found = bound(**given)
    assert np.all(np.isfinite(found) & (found >= 0))
    on_data = "losses" in given or "predictions" in given
    assert found.dtype == np.float64 if on_data else type(found) is float


def test_every_number_is_checked_and_named(bound):
    given = arguments(bound)
    for name in inspect.signature(bound).parameters:
        with pytest.raises(ValueError, match=name):
            bound(**given | {name: np.nan})


def test_no_choice_means_no_regret():
    single = {"num_experts": 1, "tau": 3, "gap": 0.5, "epsilon": 0.1}
    assert bounds.sca_single_task(num_rounds=[2, 50], **single).tolist() == [0, 0]
    assert bounds.sca_single_task_horizon_free(**single) == 0
    size = {"num_tasks": 5, "num_rounds": 9, "num_representations": 1, "num_hypotheses": 1}
    assert bounds.sca_lifelong(**size, tau=1, gap=0.1) == 0
    assert bounds.adversarial_lifelong(**size) == 0


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sca_single_task", {"num_rounds": [5, 2.5]}, r"num_rounds\[1\] must be a whole number"),
        ("sca_single_task", {"num_rounds": 1e16}, r"from 1 to 1e\+15"),
        ("sca_single_task", {"num_rounds": "many"}, "num_rounds must be a number"),
        ("sca_single_task", {"tau": None}, "tau must be a number"),
        ("sca_single_task", {"tau": 0}, "tau must be a whole number from 1"),
        ("sca_single_task", {"gap": 0}, r"gap must be finite and in \(0, 1\]"),
        ("sca_single_task", {"epsilon": -0.1}, "epsilon"),
        ("sca_single_task_horizon_free", {"epsilon": 0.25}, r"\[0, gap / 2\)"),
        ("sca_single_task_as_printed", {"epsilon": 0.125}, r"\[0, gap / 4\)"),
        ("sca_lifelong_as_printed", {"epsilon": 0.125}, r"\[0, gap / 4\)"),
        ("sca_lifelong_probability_as_printed", {"deviation": 0.2}, r"\[0, epsilon\]"),
        ("sca_lifelong", {"bernstein": np.ones((3, 4))}, "at least 4 tasks"),
        ("sca_lifelong", {"bernstein": np.ones((4, 9))}, "a column for each representation"),
        ("sca_lifelong", {"best": 4}, "best must be a whole number from 0 to 3"),
        ("hedge", {"loss_range": (1, 0)}, "low < high"),
        ("hedge", {"prior": [1, 1]}, r"prior must have shape \(4,\)"),
        ("fixed_share", {"share": 0}, "no switch"),
        (
            "squint",
            {"losses": [[0, 1], [0, 1.5]]},
            r"losses\[1, 1\] must be finite and in \[0, 1\]",
        ),
        ("squint", {"losses": [0, 1]}, "losses must have shape"),
        ("squint", {"weights": np.ones((4, 2))}, r"the sum of weights\[0\] must be 1"),
        ("squint", {"weights": [[0.5, 0.5]]}, r"weights must have shape \(4, 2\)"),
        ("squint", {"comparator": 2}, "comparator must be a whole number from 0 to 1"),
        ("grid_squint", {"num_rounds": 3}, "num_rounds must be a whole number from 4"),
        ("ml_prod", {"rate": 0.6}, r"\(0, 0.5\]"),
        ("ab_prod", {"losses": np.zeros((4, 3))}, "for A and B"),
        (
            "pac_bayes",
            {"hints": -1.0},
            r"losses - hints\[0, 0\] must be at most max_deviation in size",
        ),
        ("pac_bayes", {"hints": [0, 0, 0]}, "hints must broadcast"),
        ("lipschitz_cover", {"hints": 2.0}, "max_deviation . resolution"),
        ("full_matrix_ada_grad", {"losses": [[1, 1]]}, "the norm of losses"),
        ("optimistic_gradient_descent", {"hints": 1.0}, "the norm of losses - hints"),
    ],
)
def test_bad_input_names_the_argument_and_its_range(name, change, message):
    bound = getattr(bounds, name)
    with pytest.raises(ValueError, match=message):
        bound(**arguments(bound) | change)
