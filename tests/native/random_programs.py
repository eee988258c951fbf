"""Seeded programs that strain fusion and the reuse of buffers. Integers make every answer exact.

`python -m tests.native.random_programs 1000` tries that many.
"""

import random
import sys

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.native.harness import check

EXTENTS = (1, 2, 3, 5, 6, 17, 35)


class Writer:
    """Each method gives a new value from those in the pool. It is built again for each trace."""

    def __init__(self, seed, pool, depth=0):
        self.random, self.pool, self.depth = random.Random(seed), list(pool), depth

    def write(self, count):
        moves = [self.combine] * 4 + [self.fold, self.view, self.view, self.update, self.choose]
        moves += [self.join, self.look_up, self.scatter, self.running, self.centre]
        moves += [self.loop, self.branch, self.queue] * (self.depth < 2)
        for _ in range(count):
            self.pool.append(self.random.choice(moves)())
        return self

    def any(self):
        """Recent values are likelier, so that chains grow long."""
        return self.pool[-1 - int(self.random.expovariate(0.25)) % len(self.pool)]

    def array(self):
        return jnp.atleast_1d(self.any())

    def like(self, shape):
        fitting = [x for x in self.pool if x.shape == shape[len(shape) - x.ndim :]]
        if fitting and self.random.random() < 0.9:
            return jnp.broadcast_to(self.random.choice(fitting[-4:]), shape)
        return jnp.resize(self.any(), shape)

    def index(self):
        return self.any().ravel()[0] % 9 - 1

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def combine(self):
        x, how = (
            self.any(),
            self.random.choice([jnp.add, jnp.subtract, jnp.maximum, jnp.bitwise_xor]),
        )
        return how(x * 3, self.like(x.shape)) + 1

    def centre(self):
        x = self.array()
        return x - x.max(self.axis(x), keepdims=True)

    def fold(self):
        x, how = self.array(), self.random.choice([jnp.sum, jnp.min, jnp.argmax])
        return how(x, self.random.choice([None, self.axis(x)])).astype(x.dtype)

    def running(self):
        return lax.cumsum(x := self.array(), self.axis(x), reverse=self.random.random() < 0.5)

    def view(self):
        x = self.array()
        axis, extent = self.axis(x), self.random.choice(EXTENTS)
        start = self.random.randrange(x.shape[axis])
        return self.random.choice(
            [
                lambda: x.T,
                lambda: jnp.flip(x, axis),
                lambda: x.reshape(x.shape[::-1]),
                lambda: x.ravel(),
                lambda: lax.index_in_dim(x, start, axis, False),
                lambda: lax.slice_in_dim(x, start, None, 1 + start % 2, axis),
                lambda: (
                    jnp.expand_dims(x, axis)
                    * jnp.arange(extent).reshape(-1, *[1] * (x.ndim - axis))
                    if x.size < 99 and x.ndim < 3
                    else x
                ),
            ]
        )()

    def join(self):
        x = self.array()
        how = self.random.choice([jnp.stack, jnp.concatenate] if x.ndim < 3 else [jnp.concatenate])
        return how([x, self.like(x.shape), x + 1], self.axis(x)) if x.size < 200 else x

    def look_up(self):
        x = self.array()
        rows = self.index() if self.random.random() < 0.7 else self.like((3,)) % 7
        return jnp.take(x, rows, self.axis(x), mode="clip") if rows.ndim else x[rows]

    def update(self):
        x = self.array()
        axis = self.axis(x)
        row = self.like(x.shape[:axis] + x.shape[axis + 1 :])
        return lax.dynamic_update_index_in_dim(x, row, self.index(), axis)

    def scatter(self):
        x, rows = self.array(), self.random.choice([self.index(), self.like((5,)) % 7])
        return x.at[rows].add(self.like(rows.shape + x.shape[1:]))

    def choose(self):
        """Arms long enough to be skipped, one inside the other, which are seldom taken."""
        x = arm = self.any()
        for _ in range(2):
            for _ in range(6):
                arm = arm * 5 ^ self.like(x.shape)
            cases = self.random.sample([arm, x], 2)
            arm = jnp.where(self.like(x.shape) % self.random.choice([2, 23]) == 0, *cases)
        return arm

    def inside(self, seed, values):
        """What a loop or a branch makes of some values: new ones, the same, or each other."""
        inner = Writer(seed, [*self.pool, *values], self.depth + 1).write(5)
        return [
            inner.random.choice([x, x.at[...].add(1), inner.like(x.shape), inner.like(x.shape)])
            for x in values
        ]

    def loop(self):
        x, seed = self.any(), self.random.random()
        trips = self.random.choice([3, self.index() % 3])
        carry = [x, self.like(x.shape), self.any()]
        *rest, last = lax.fori_loop(0, trips, lambda n, c: self.inside(seed, [*c, n])[:-1], carry)
        self.pool += rest
        return last

    def branch(self):
        values, seeds = [self.any(), self.any()], [self.random.random() for _ in range(3)]
        branches = [lambda seed=seed: self.inside(seed, values) for seed in seeds]
        first, second = lax.switch(self.index() % 3, branches)
        self.pool.append(first)
        return second

    def queue(self):
        """A row is read, replaced, and then used."""

        def turn(number, carry):
            rows, total = carry
            old = rows[number % len(rows)]
            return lax.dynamic_update_index_in_dim(
                rows, total, number % len(rows), 0
            ), total * 3 + old

        rows = self.array()
        rows, total = lax.fori_loop(0, 7, turn, (rows, self.like(rows.shape[1:])))
        self.pool.append(rows)
        return total


def check_random_program(seed):
    rng = np.random.default_rng(seed)
    rows, (m, n) = int(rng.choice([1, 5, 37])), map(int, rng.choice(EXTENTS, 2))
    shapes = [(m, n), (n,), (), (rows, m, n), (rows, n)]
    arguments = [rng.integers(-50, 50, shape, np.int32) for shape in shapes]
    order = rng.permutation(5)

    def program(*given):
        pool = Writer(seed, [given[place] for place in order]).write(14).pool
        return pool[5 + seed % 3 :: 3] + pool[-2:]

    check(program, *arguments, own=(3, 4))


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end=" ", flush=True)
        check_random_program(seed)
