"""Seeded learners made of whatever a user might write, to try the tuned back end on."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

import jaxll


def place(x):
    """An index that differs between seeds, and that rounding cannot move: `x` holds 0 and 1."""
    return x.sum().astype(jnp.int32) % len(x)


def ramp(x):
    return jnp.arange(len(x), dtype=x.dtype) / len(x)


def arithmetic(x, loss, key):
    parts = [jnp.sin(x), jnp.cos(x), jnp.exp(x), jnp.exp2(x), jnp.expm1(x), jnp.log1p(x * x), x**3]
    parts += [jnp.log(x + 2), (x + 2) ** x, lax.rsqrt(x + 2), jnp.sqrt(x + 2), jax.nn.sigmoid(x)]
    parts += [special.erf(x), special.erfc(x), special.erfinv(x / 2), special.gammaln(x + 2)]
    parts += [jnp.nextafter(x, loss), lax.clamp(-loss, x, loss), jnp.isfinite(x), jnp.square(x)]
    parts += [f(loss * 2.5 - 1.2) for f in (jnp.ceil, jnp.floor, jnp.round, jnp.sign, jnp.abs)]
    return jnp.stack(parts).mean(0)


def reductions(x, loss, key):
    best = (loss.argmax() - loss.argmin()) / len(x)
    flags = loss.any().astype(x.dtype) + loss.all()
    return x.max() - x.min() + jnp.prod(1 + x / len(x)) + flags + best * x.mean() * x


def draws(x, loss, key):
    first, second = jax.random.split(jax.random.fold_in(key, place(loss)))
    return x + jax.random.normal(first, x.shape) * jax.random.randint(second, (), 0, 3)


def own_trips(x, loss, key):
    def turn(carry):
        return carry[0] + 1, 0.9 * carry[1] + loss

    return lax.while_loop(lambda carry: carry[0] < place(loss) % 4, turn, (0, x))[1]


def twin_carries(x, loss, key):
    """Parts that start equal and part ways late, beside ones that never change."""

    def turn(carry):
        count, a, b, c, d, fixed = carry
        return count + 1, a + b, b + c, c + d, d + fixed * loss, fixed

    zero = jnp.zeros_like(x)
    _, *parts = lax.while_loop(lambda carry: carry[0] < 5, turn, (0, zero, zero, zero, zero, x))
    return sum(part / (1 + weight) for weight, part in enumerate(parts)) / 10


def scan_with_own_places(x, loss, key):
    def turn(row, value):
        return lax.dynamic_update_index_in_dim(row, value, place(loss), 0), row[0]

    return sum(lax.scan(turn, x, x))


def solve(x, loss, key):
    return jnp.linalg.solve(jnp.eye(len(x)) + jnp.outer(x, x), loss)


NATIVE = {
    "arithmetic": arithmetic,
    "reductions": reductions,
    "draws": draws,
    "own trips": own_trips,
    "twin carries": twin_carries,
    "gather": lambda x, loss, key: x[(jnp.arange(len(x)) + place(loss)) % len(x)] * x[place(loss)],
    "table": lambda x, loss, key: x + jnp.outer(ramp(x), ramp(x))[place(loss)],
    "shapes": lambda x, loss, key: jnp.pad(jnp.roll(x, 1)[::-1], 1)[2:] + sum(jnp.unstack(x[:2])),
    "outer": lambda x, loss, key: (x[:, None] * (loss - x)[None]).T.mean(1) + x,
    "branch": lambda x, loss, key: lax.cond(loss[0] > 0, lambda: x * x, lambda: loss - x),
    "switch": lambda x, loss, key: lax.switch(place(loss) % 3, [jnp.sin, jnp.abs, jnp.cos], x),
    "scan": lambda x, loss, key: lax.scan(lambda c, v: (c / 2 + v, c), x[0], x)[1],
    "bits": lambda x, loss, key: x + (((place(loss) << 3) ^ 21) >> 1 | 2) % 5 / 5,
    "sort": lambda x, loss, key: jnp.sort(x + loss),
    "product": lambda x, loss, key: jnp.outer(x, ramp(x)) @ loss / len(x),
    "cumulative sum": lambda x, loss, key: jnp.cumsum(x) / len(x),
    "scatter": lambda x, loss, key: x.at[place(loss)].add(1),
    "update": lambda x, loss, key: lax.dynamic_update_index_in_dim(x, 0.5, place(loss), 0),
    "scan with own places": scan_with_own_places,
    "top": lambda x, loss, key: x - lax.top_k(x, 2)[0][1],
    "solve": solve,
    "barrier": lambda x, loss, key: lax.optimization_barrier(x + loss),
}
THROUGH_XLA = {
    "factor": lambda x, loss, key: abs(jnp.linalg.qr(jnp.outer(x, loss) + jnp.eye(len(x)))[1][0]),
    "transform": lambda x, loss, key: jnp.fft.fft(x).real / len(x),
    "half": lambda x, loss, key: x + loss.astype(jnp.bfloat16) * 3,
}
MOVES = NATIVE | THROUGH_XLA


class Composed(jaxll.Learner):
    """Scores that pass through the named moves in each round, and then take a step on the loss."""

    moves: tuple[str, ...] = eqx.field(static=True)
    rate: float = 0.3
    randomized = True

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts), key

    def play(self, state, round):
        return state, jax.nn.softmax(state[0])

    def update(self, state, feedback):
        (scores, key), loss = state, feedback.loss
        key = jax.random.fold_in(key, 1)
        for name in self.moves:
            # Bounded and contracting, so that rounding does not grow.
            scores = 0.7 * scores + 0.1 * jnp.tanh(MOVES[name](scores, loss, key))
        return jnp.tanh(scores - self.rate * loss) * 0.9, key


def random_case(seed):
    """A learner, an environment and a number of seeds."""
    rng = np.random.default_rng(seed)
    names = [*rng.choice(list(NATIVE), 3), *rng.choice(list(THROUGH_XLA), int(seed % 4 == 1))]
    learner = Composed(tuple(map(str, rng.permutation(names))))
    env = jaxll.envs.Bernoulli(rng.random(rng.choice([3, 16, 37, 70])))
    return learner, env, int(rng.choice([1, 5, 70]))
