"""Independent Gaussian losses with given means."""

from collections.abc import Sequence

from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Scalar, as_number
from jaxll._core.normal import standard_normal
from jaxll._core.records import Outcome, Round
from jaxll.envs._bernoulli import GivenMeans
from jaxll.envs._offset import check_resolved


class Gaussian(GivenMeans):
    """Losses that are their means plus independent Gaussian noise, drawn inside the scan.

    They have no range, so a learner that needs one is refused. `UCB` and `ThompsonSampling` take
    `noise_std` in its place. Draws are cut off beyond 5.4 standard deviations.

    Args:
        means: any real numbers, in a shape that `Bernoulli` takes.
        noise_std: the noise's standard deviation.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> env, learner = jaxll.envs.Gaussian([0, 2]), jaxll.learners.UCB(noise_std=1)
    >>> bool(jaxll.simulate(learner, env, key=0, num_rounds=1000).pseudo_regret[0, -1] < 40)
    True
    """

    noise_std: float
    loss_range = REALS

    def __init__(
        self, means: ArrayLike, *, noise_std: Scalar = 1.0, names: Sequence[str] | None = None
    ) -> None:
        super().__init__(means, names, REALS)
        self.noise_std = as_number("noise_std", noise_std, positive=True)

    @property
    def loss_scale(self) -> float | Array:  # type: ignore[override]
        """The means' spread, plus the width of a range whose losses are as concentrated."""
        return self.means.max() - self.means.min() + 2 * self.noise_std

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        check_resolved("the losses", self.means - self.noise_std, self.means + self.noise_std)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._mean(round)
        noise = self.noise_std * standard_normal(round.uniform(mean.shape))
        return None, Outcome(loss=mean + noise, mean=mean)
