"""Adversaries with a fixed strategy, for one task or for either level of a lifelong problem."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.checks import as_choice, as_count
from jaxll._core.environment import Environment
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex, Simplex, Space

OBLIVIOUS = ("alternating", "switching", "coins")
ADAPTIVE = ("punish_leader", "punish_heavy", "reward_lightest")


def space_from_counts(
    num_experts: int | None, num_representations: int | None, num_hypotheses: int | None
) -> Space:
    """Return the space of one task over experts, or of tasks over representations."""
    if num_experts is not None and num_representations is None and num_hypotheses is None:
        return Simplex(num_experts)
    if num_experts is None and num_representations is not None and num_hypotheses is not None:
        return JointSimplex(num_representations=num_representations, num_hypotheses=num_hypotheses)
    raise ValueError("give either num_experts, or both num_representations and num_hypotheses")


class Adversary(Environment):
    """Losses of 0 or 1, chosen by a strategy. It lasts as long as the run asks.

    Oblivious strategies hold their losses for `period` steps:

    - `"alternating"`: even-numbered and odd-numbered experts take turns to lose 1.
    - `"switching"`: one expert loses 0 and the rest 1; the role passes to each in turn.
    - `"coins"`: independent fair coins, drawn afresh for each seed.

    Adaptive strategies see the weights of the round, never a draw from them:

    - `"punish_leader"`: the first expert of largest weight loses 1.
    - `"punish_heavy"`: that expert and all of more than average weight lose 1.
    - `"reward_lightest"`: all lose 1 but the first expert of smallest weight.

    Args:
        strategy: one of the names above.
        num_experts: M, for a single task.
        num_representations: G, for a lifelong problem.
        num_hypotheses: H, for a lifelong problem.
        level: what a lifelong adversary attacks. With `"meta"` its experts are the representations
            and its steps are tasks. With `"within"` they are each representation's hypotheses and
            the rounds of a task. `"both"` is the average of those two losses.
        period: steps between an oblivious strategy's changes.

    >>> import jaxll
    >>> env = jaxll.envs.Adversary("punish_leader", num_experts=2)
    >>> float(jaxll.replay(jaxll.learners.Hedge(0.0), env, num_rounds=10).regret[-1])
    5.0
    """

    strategy: str = eqx.field(static=True)
    num_experts: int | None = eqx.field(static=True)
    num_representations: int | None = eqx.field(static=True)
    num_hypotheses: int | None = eqx.field(static=True)
    level: str = eqx.field(static=True)
    period: int = eqx.field(static=True)
    independent_tasks = True

    def __init__(
        self,
        strategy: str,
        *,
        num_experts: int | None = None,
        num_representations: int | None = None,
        num_hypotheses: int | None = None,
        level: str = "both",
        period: int = 1,
    ) -> None:
        self.strategy = as_choice("strategy", strategy, OBLIVIOUS + ADAPTIVE)
        space = space_from_counts(num_experts, num_representations, num_hypotheses)
        self.num_experts = getattr(space, "num_experts", None)
        self.num_representations = getattr(space, "num_representations", None)
        self.num_hypotheses = getattr(space, "num_hypotheses", None)
        self.level = as_choice("level", level, ("meta", "within", "both"))
        self.period = as_count("period", period)
        if self.level == "meta" and num_experts is not None:
            raise ValueError("level 'meta' needs num_representations and num_hypotheses")
        if self.period != 1 and not self.oblivious:
            raise ValueError(f"period must be 1 for {strategy!r}, which answers every play")

    @property
    def space(self) -> Space:
        return space_from_counts(self.num_experts, self.num_representations, self.num_hypotheses)

    @property
    def oblivious(self) -> bool:
        return self.strategy in OBLIVIOUS

    def init(self, problem: Problem, key: PRNGKeyArray) -> PRNGKeyArray:
        # A round's own draws change with the task, but the meta level's coins may outlast one.
        return key

    def step(self, state: PRNGKeyArray, round: Round, play: PyTree) -> tuple[PRNGKeyArray, Outcome]:
        shape = self.space.loss_shape
        if len(shape) == 1:
            return state, Outcome(loss=self._losses(shape, round, play))
        parts = []
        if self.level != "within":
            task = Round.from_key(state).replace(index=round.task)
            parts.append(self._losses(shape[:1], task, play.meta)[:, None])
        if self.level != "meta":
            parts.append(self._losses(shape, round, play.within))
        return state, Outcome(loss=jnp.broadcast_to(sum(parts) / len(parts), shape))

    def _losses(self, shape: tuple[int, ...], round: Round, weights: Array) -> Array:
        experts, turn = jnp.broadcast_to(jnp.arange(shape[-1]), shape), round.index // self.period
        if self.strategy == "coins":
            return round.replace(index=turn).bernoulli(jnp.full(shape, 0.5))
        if self.strategy == "alternating":
            loses = (experts + turn) % 2 == 1
        elif self.strategy == "switching":
            loses = experts != turn % shape[-1]
        elif self.strategy == "reward_lightest":
            loses = experts != weights.argmin(-1, keepdims=True)
        else:
            loses = experts == weights.argmax(-1, keepdims=True)
            if self.strategy == "punish_heavy":
                # The margin keeps rounding from lifting equal weights above their own average.
                loses |= weights > (1 + 1e-6) / shape[-1]
        return loses.astype(float)
