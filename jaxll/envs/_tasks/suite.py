"""Eleven lifelong instances on which to compare learners."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._core.checks import Numbers, as_choice, as_count, is_traced
from jaxll._core.environment import Environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Round
from jaxll.envs._instances import numpy_generator
from jaxll.envs._means import GivenMeans

_G, _H = 8, 16
_MAX_TASKS = 100_000
# The best risk of g* and of its rivals, before each instance's own changes.
_RISKS = {
    "gap": (0.30, 0.35),
    "rotate": (0.30, 0.40),
    "decoy": (0.30, 0.45),
    "variance": (0.30, 0.34),
    "needle": (0.30, 0.34),
    "meta alternation": (0.6, 0.6),
    "switch": (0.45, 0.45),
    "coins": (0.5, 0.5),
    "round alternation": (0.6, 0.6),
    "inner alternation": (0.5, 0.5),
    "random tasks": (0.0, 0.0),
}


class SuiteInstance(GivenMeans):
    """One form for every instance of the suite, so that a learner compiles once for them all.

    Attributes:
        means: `[K, G, H]`, of Bernoulli losses except where the next two fields say otherwise.
        swing: `[G, H]`. Where it is not 0, the loss is mean + swing and mean - swing in turn.
        width: `[G, 1]`. Where it is not 0, the noise is uniform and this wide. For one
            representation at most, since they would share their draws.
    """

    swing: Numbers
    width: Numbers
    num_rounds: int = eqx.field(static=True)
    stationary = False

    @property
    def law(self) -> Law | None:
        if is_traced(self):
            return Law(means=self.means)
        noise = ["uniform" if width else "bernoulli" for width in self.width[:, 0]]
        law = Law(means=self.means, variances=self.width**2 / 12, noise=noise)
        return None if self.swing.any() else law

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        centre = jnp.asarray(self.means)[round.task]
        coins = round.bernoulli(centre, steady=True)
        mean = centre + jnp.where(round.index % 2 == 0, self.swing, -self.swing)
        # No entry takes both kinds of draw.
        noise = self.width * (round.again().uniform((1, mean.shape[1])) - 0.5)
        is_coin = (self.swing == 0) & (self.width == 0)
        return state, Outcome(loss=jnp.where(is_coin, coins, mean + noise), mean=mean)


def suite_instance(
    name: str, *, num_rounds: int, num_tasks: int = 200, key: PRNGKeyArray | int = 0
) -> Environment:
    """One instance of this project's comparison suite, with G = 8 and H = 16.

    Unless said otherwise, losses are Bernoulli, and on each task every representation has one best
    hypothesis, at random, while the others are 0.2 worse. The figures are the best risks.

    - `"gap"`: g* 0.30, its rivals 0.35.
    - `"rotate"`: g* 0.30, rivals 0.40, but one rival in turn has 0.15, so g* wins no task.
    - `"decoy"`: g* 0.30, rivals 0.45, but one rival has 0.15 for the first fifth of the tasks.
    - `"variance"`: g* 0.30 with uniform noise of width 0.1, rivals 0.34; hypotheses 0.02 apart.
    - `"needle"`: g* 0.30, rivals 0.34 with all their hypotheses tied.
    - `"meta alternation"`: two representations swap 0.1 and 0.7 each task; the others have 0.6.
    - `"switch"`: 0.30 passes from one representation to another after 45% of the tasks; else 0.45.
    - `"coins"`: every mean is 0.5.
    - `"round alternation"`: two representations swap losses 0 and 1 each round; the others 0.6.
    - `"inner alternation"`: two hypotheses of every representation do so; the others have 0.7.
    - `"random tasks"`: uniform on [0.1, 0.6], afresh for each task and representation.

    Args:
        name: one of the above.
        num_rounds: rounds in a task. This project's comparison uses 20 and 200.
        num_tasks: tasks.
        key: fixes the instance, including the order of the representations. The noise comes
            from the run's key.
    """
    leader, rivals = _RISKS[as_choice("name", name, _RISKS)]
    tasks, rng = as_count("num_tasks", num_tasks, maximum=_MAX_TASKS), numpy_generator(key)
    order = rng.permutation(_G)  # until this is applied, g* is representation 0
    best = np.tile([leader] + [rivals] * (_G - 1), (tasks, 1))
    excess = 0.2 * (np.arange(_H) != rng.integers(_H, size=(tasks, _G, 1)))
    swing, width = np.zeros((_G, _H)), np.zeros((_G, 1))
    match name:
        case "rotate":
            best[np.arange(tasks), 1 + np.arange(tasks) % (_G - 1)] = 0.15
        case "decoy":
            best[: tasks // 5, 1] = 0.15
        case "variance":
            excess[excess > 0], width[0] = 0.02, 0.1
        case "needle":
            excess[:, 1:] = 0
        case "meta alternation":
            best[0::2, :2], best[1::2, :2] = (0.1, 0.7), (0.7, 0.1)
        case "switch":
            best[: tasks * 9 // 20, 1] = best[tasks * 9 // 20 :, 0] = 0.30
        case "coins":
            excess[:] = 0
        case "round alternation":
            best[:, :2], excess[:, :2], swing[:2] = 0.5, 0, [[-0.5], [0.5]]
        case "inner alternation":
            excess[..., :2], excess[..., 2:], swing[:, :2] = 0, 0.2, (-0.5, 0.5)
        case "random tasks":
            best = rng.uniform(0.1, 0.6, best.shape)
    means = (best[..., None] + excess)[:, order]
    return SuiteInstance(means, swing[order], width[order], as_count("num_rounds", num_rounds))


def suite(
    *, num_rounds: int, num_tasks: int = 200, key: PRNGKeyArray | int = 0
) -> dict[str, Environment]:
    """All eleven instances of `suite_instance`, by name. One compilation serves them all.

    >>> import jaxll
    >>> list(jaxll.envs.suite(num_rounds=20))[:3]
    ['gap', 'rotate', 'decoy']
    """
    return {
        n: suite_instance(n, num_rounds=num_rounds, num_tasks=num_tasks, key=key) for n in _RISKS
    }
