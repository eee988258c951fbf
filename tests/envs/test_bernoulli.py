import numpy as np
import pytest

from jaxll import envs
from tests.spy import draws

MEANS = np.array([0, 0.03, 0.5, 0.5, 0.9, 1])


@pytest.mark.parametrize("means", [MEANS, np.tile(MEANS, (101, 1))], ids=["constant", "by round"])
def test_draws_have_their_means_and_are_uncorrelated(means):
    losses = draws(envs.Bernoulli(means), seeds=1000, num_rounds=101)
    error = np.sqrt(MEANS * (1 - MEANS) / 100_000)
    assert (abs(losses.mean((0, 1), dtype=float) - MEANS) <= 4 * error).all()
    fair = 2 * losses[..., 2] - 1
    neighbours = {
        "expert": fair * (2 * losses[..., 3] - 1),
        "round": fair[:, 1:] * fair[:, :-1],
        "word": fair[:, 32:] * fair[:, :-32],
        "seed": fair[1:] * fair[:-1],
    }
    for name, products in neighbours.items():
        assert abs(products.mean()) < 4 / np.sqrt(products.size), name


def test_draws_do_not_depend_on_batching_or_horizon():
    env = envs.Bernoulli(MEANS)
    together = draws(env, seeds=8, num_rounds=40)
    np.testing.assert_array_equal(draws(env, seeds=3, num_rounds=40), together[:3])
    np.testing.assert_array_equal(draws(env, seeds=range(3, 8), num_rounds=35), together[3:, :34])
    assert (draws(env, seeds=8, num_rounds=40, key=1) != together).any()


def test_a_key_and_seed_give_the_same_draws_in_every_release():
    losses = draws(envs.Bernoulli(MEANS), seeds=8, num_rounds=40)
    assert "".join(f"{loss:.0f}" for loss in losses[7, :, 2]) == (
        "010000001111011100101001011111010000000"
    )


def test_means_by_round_are_read_in_order():
    means = np.random.default_rng(0).integers(2, size=(101, 6))
    losses = draws(envs.Bernoulli(means), seeds=1000, num_rounds=101)
    assert (losses == means[:-1]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", [envs.Bernoulli, envs.Table])
def test_a_subclass_may_have_its_own_constructor(base):
    class Level(base):
        def __init__(self, level):
            super().__init__(np.full((3, 2), level))

    assert Level(0.5).num_rounds == 3
    with pytest.raises(ValueError, match=r"is 2\.0, but"):
        Level(2)
