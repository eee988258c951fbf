"""Each primitive against `jax.lax`, on the values where compilers go wrong."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from jaxll._backends.native.arithmetic import C_FUNCTIONS, ELEMENTWISE
from jaxll._backends.native.compiler import compile_jaxpr
from jaxll._backends.native.ops import Unsupported
from tests.native.harness import check

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 1e-30, 0.5, 1, 1.5, 2.5, 127.5, 300, 2.0**31, 2.0**32, 1e19, 1e30, np.inf]
        return np.array([*sizes, *-np.array(sizes), np.nan], dtype)
    limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
    small = np.array([0, 1, 2, 7, bits - 1, bits, bits + 1, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def pairs(dtype):
    """Rows that hold every pair of edge values."""
    return tuple(np.meshgrid(edges(dtype), edges(dtype)))


def check_all(functions, *arguments, **options):
    """One kernel for many functions, since compiling is what takes the time."""
    names = [getattr(one, "__name__", repr(one)) for one in functions]
    check(lambda *given: [one(*given) for one in functions], *arguments, names=names, **options)


def named(names):
    return [getattr(lax, name) for name in names.split()]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    binary = named("add sub mul div rem max min lt le gt ge eq ne bitwise_and bitwise_or mulhi")
    binary += named("bitwise_xor shift_left shift_right_logical shift_right_arithmetic")
    check_all([*binary, lambda a, b: lax.clamp(a, b, a + a)], *pairs(dtype))
    unary = named("neg sign bitwise_not clz population_count square" + " abs" * (dtype[0] == "i"))
    check_all([*unary, lambda x: x**3, lambda x: x // 3, lambda x: x << 3], pairs(dtype)[0][:3])


def test_booleans():
    check_all(named("bitwise_and bitwise_or bitwise_xor max min lt le gt ge eq ne"), *pairs(bool))
    check_all([lax.bitwise_not, jnp.any, jnp.all, jnp.max, jnp.min, jnp.argmax], pairs(bool)[1])


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_arithmetic_on_floats(dtype):
    binary = named("add sub mul div rem max min lt le gt ge eq ne")
    binary += [
        lambda a, b: lax.clamp(a, b, abs(a)),
        lambda a, b: jnp.maximum(a, 1) + jnp.minimum(2, b),
    ]
    check_all(binary, *pairs(dtype))
    even = functools.partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)
    unary = [*named("neg abs sign floor ceil round sqrt is_finite square"), even, jnp.signbit]
    check_all([*unary, lambda x: x**0, lambda x: jnp.maximum(x, np.nan)], pairs(dtype)[0][:3])


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_functions_at_the_edges(dtype):
    unary = "exp exp2 expm1 log log1p logistic tanh erf_inv rsqrt sin cos tan asin acos atan sinh"
    unary = named(unary + " cosh asinh acosh atanh cbrt erf erfc")
    tolerances = {"rtol": 2e-5 if dtype == "float32" else 1e-12, "atol": 1e-37}
    check_all(
        [*unary, lambda x: x**-3, lambda x: lax.lgamma(abs(x) + 3)],
        pairs(dtype)[0][:3],
        **tolerances,
    )
    check_all(named("pow atan2 nextafter"), *pairs(dtype), **tolerances)


def spread(low, high):
    return np.concatenate([np.geomspace(low, high, 20_000), np.linspace(low, min(high, 3), 20_000)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("ours", "exact", "points", "units"),
    [
        (lax.exp, np.exp, np.linspace(-86.9, 88.72, 40_000), 2),
        (lax.exp2, np.exp2, np.linspace(-125.4, 127.99, 40_000), 2),
        (lax.expm1, np.expm1, np.outer([1, -1], spread(1e-30, 80)), 4),
        (lax.log, np.log, spread(2e-38, 3e38), 2),
        (lax.log1p, np.log1p, np.append(spread(1e-30, 3e38), -spread(1e-30, 0.9999)), 3),
        (lax.tanh, np.tanh, np.outer([1, -1], spread(1e-30, 50)), 4),
        (lax.logistic, special.expit, np.linspace(-80, 80, 40_000), 3),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_formulas_are_right_to_a_few_units_in_the_last_place(ours, exact, points, units, dtype):
    points = points.astype(dtype).reshape(2, -1)
    expected = exact(points.astype(float)).astype(dtype)
    check(ours, points, expected=[expected], rtol=units * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-13)])
def test_the_inverse_error_function_is_right_far_into_the_tails(dtype, rtol):
    points = np.stack([-spread(1e-30, 0.9), 1 - spread(np.finfo(dtype).epsneg, 0.9)]).astype(dtype)
    expected = special.erfinv(points.astype(float)).astype(dtype)
    check(lax.erf_inv, points, expected=[expected], rtol=rtol)


def test_powers_are_rounded_once():
    x = np.float32(spread(1e-30, 1e30)).reshape(2, -1)
    y = np.float32(RNG.uniform(-85, 85, x.shape) / np.maximum(abs(np.log(x)), 1))
    check(lax.pow, x, y, expected=[np.float32(np.float64(x) ** y)], rtol=1.2e-7)
    whole = np.meshgrid(*np.float32([range(-6, 7), range(-4, 9)]))
    check(lax.pow, *whole)


@pytest.mark.parametrize(("dtype", "small"), [("float32", 0), ("float64", 0), ("float32", 48)])
def test_lapack_gives_what_it_gives_xla(dtype, small, monkeypatch):
    monkeypatch.setattr("jaxll._backends.native.lapack._SMALL", small)

    def everything(a, wide):
        gram = a @ a.mT + jnp.eye(5, dtype=dtype)
        flags = ("left_side", "lower", "transpose_a", "unit_diagonal")
        solves = [
            lax.linalg.triangular_solve(gram, a, **{one: one in chosen for one in flags})
            for count in (1, 2)
            for chosen in itertools.combinations(flags, count)
        ]
        return [
            *(jnp.linalg.cholesky(one) for one in (gram, -gram, 0 * gram, gram[0, :1, :1])),
            *(lax.linalg.eigh(a, lower=lower, symmetrize_input=False) for lower in (True, False)),
            *(jnp.linalg.svd(*case) for case in ((wide, True), (wide.T, False))),
            *(lax.linalg.lu(one) for one in (a, wide, wide.T)),
            (solves, jnp.linalg.solve(gram, a), jnp.linalg.slogdet(a)),
        ]

    arguments = (RNG.normal(size=shape).astype(dtype) for shape in ((3, 2, 5, 5), (3, 3, 6)))
    check(everything, *arguments, atol=3000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("own", [(0,), (0, 1)])
def test_large_products_go_to_blas(own):
    def products(a, b):
        return jnp.einsum("bikl,lbkj->bij", a, b), jnp.einsum("bikl,mbnk->bilmn", a, b[..., :7])

    a, b = (np.float32(RNG.integers(-9, 9, (3, *s))) for s in ((2, 50, 7, 9), (9, 2, 7, 60)))
    check(products, a, b if 1 in own else b[0], own=own)
    assert "lapack_sgemm" in compile_jaxpr(jax.make_jaxpr(products)(a[0], b[0])).text


def test_sizes_that_are_numpys_integers():
    """`jnp.split` gives its primitive such sizes."""
    check(lambda x: [part.max() for part in jnp.split(x, [37])], RNG.normal(size=(3, 60)))


def test_a_matrix_that_is_not_finite_has_no_spectrum():
    a = np.float32([np.eye(3), np.diag([1, np.nan, 1]), np.diag([1, np.inf, 1])])
    expected = np.float32([[1] * 3, [np.nan] * 3, [np.nan] * 3])
    check(lambda a: (jnp.linalg.eigvalsh(a), jnp.linalg.svd(a)[1]), a, expected=[expected] * 2)


def test_exponentials_and_logarithms_are_exact_where_ties_depend_on_it():
    x = np.float32([[0, 1, -20, 127]])
    check(
        lambda x: (jnp.exp(x[0]), jnp.log(x[1]), lax.exp2(x)), x, expected=[x[:, 1], x[:, 0], 2**x]
    )


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_conversions(dtype):
    others = [np.dtype(other) for other in ["bool", *INTEGERS, *FLOATS]]
    functions = [functools.partial(lax.convert_element_type, new_dtype=one) for one in others]
    if dtype != "bool":
        sizes = [one for one in others[1:-2] if one.itemsize <= np.dtype(dtype).itemsize]
        functions += [functools.partial(lax.bitcast_convert_type, new_dtype=one) for one in sizes]
        functions.append(
            lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.uint8), dtype)
        )
    check_all(functions, pairs(dtype)[0][:3])


def awkward(shape, dtype):
    """Rows of small whole numbers with ties. Among floats, some rows hold edge values."""
    values = RNG.integers(-3, 4, (19, *shape)).astype(dtype)
    if values.dtype.kind == "f" and values.size:
        for row, edge in zip(values, itertools.cycle([np.nan, np.inf, -np.inf, -0.0, 1])):
            row.reshape(-1)[RNG.integers(row.size)] = edge
    return values


@pytest.mark.parametrize("shape", [(1, 2), (3, 5), (16, 4), (7, 37), (0, 6)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reductions_and_running_totals(shape, dtype):
    def folds(xp, x):
        kinds = [xp.sum, lambda x, axis: xp.prod(xp.sign(x), axis), xp.any, xp.all]
        kinds += [xp.max, xp.min, xp.argmax, xp.argmin] * (0 not in shape)
        return [one(x, axis=axis) for one in kinds for axis in (0, 1, None)]

    # NumPy is the reference here, since XLA's maximum of a long array can lose a NaN.
    rows = awkward(shape, dtype)
    with np.errstate(invalid="ignore"):
        expected = [
            np.stack(column) for column in zip(*(folds(np, row) for row in rows), strict=True)
        ]
    check(functools.partial(folds, jnp), rows, expected=expected)
    totals = itertools.product(named("cumsum cummax cummin"), (0, 1))
    check_all([functools.partial(one, axis=n, reverse=bool(n)) for one, n in totals], rows)


def test_running_products_and_logarithms():
    x = np.where(RNG.random((5, 9)) < 0.2, -np.inf, RNG.normal(size=(5, 9)))
    check_all([lax.cumprod, lax.cumlogsumexp], x, rtol=1e-13)


@pytest.mark.parametrize("count", [1, 2, 5, 16, 37])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_sorting(count, dtype):
    functions = [jnp.sort, jnp.argsort, lambda x: jnp.argsort(x, 0), lambda x: jnp.lexsort(x)]
    functions += [
        lambda x: lax.top_k(x, min(3, count))[1],
        lambda x: jnp.searchsorted(jnp.sort(x[0]), x[1]),
    ]
    check_all(functions, awkward((3, count), dtype))


def test_changes_of_shape():
    def pad(edges):
        return lambda x: lax.pad(x, x[0, 0, 0], edges)

    functions = [
        *(lambda x: x.T, lambda x: x[::-1, 1:, ::3], lambda x: x[1], lambda x: x[:, :0]),
        *(lambda x, s=shape: x.reshape(s) for shape in [-1, (6, 15), (2, 45), (3, 1, 5, 2, 3)]),
        *(lambda x: x.T.reshape(-1), lambda x: x[:, ::2].reshape(9, 6), lambda x: jnp.roll(x, 2)),
        lambda x: lax.reshape(x, (10, 9), (2, 0, 1)),
        lambda x: jnp.broadcast_to(x[:, :1], (2, 3, 4, 6)).reshape(6, 24),
        *(lambda x, a=axis: jnp.stack([x, -x], a) for axis in range(4)),
        *(lambda x, a=axis: jnp.concatenate([x, x + 1, x], a) for axis in range(3)),
        *(lambda x: jnp.split(x, [1, 1], 1)[2], lambda x: jnp.unstack(x, axis=1)[3]),
        *(lambda x: jnp.tile(x, (2, 1, 3)), lambda x: jnp.tril(x[0]), lambda x: jnp.diag(x[0])),
        pad([(1, 0, 0), (0, 2, 1), (2, 3, 2)]),
        pad([(-1, 0, 1), (-3, -2, 2), (4, -8, 0)]),
    ]
    check_all(functions, RNG.normal(size=(3, 3, 5, 6)))


INDICES = np.array([0, 1, 4, 5, 6, -1, -6, -7, 2**31 - 1, -(2**31), 255, 2, 2])


@pytest.mark.parametrize("own", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("dtype", ["int32", "uint8", "int64"])
def test_indices_out_of_range(own, dtype):
    functions = [
        lambda x, i: lax.dynamic_slice(x, (i[0], i[1]), (2, 5), allow_negative_indices=False),
        lambda x, i: lax.dynamic_update_slice(x, -x[:2, :5], (i[0], i[1])),
        lambda x, i: jnp.take_along_axis(x, i[:6, None], 1, mode="clip"),
        lambda x, i: jax.vmap(lambda row, j: row.at[j].add(1.0))(x, i[:6]),
        lambda x, i: jnp.arange(7)[i],
    ]
    for mode in ("clip", "fill"):
        functions += [
            lambda x, i, mode=mode: x.at[i].get(mode=mode),
            lambda x, i, mode=mode: x.at[i[0], i].get(mode=mode, fill_value=7),
            lambda x, i, mode=mode: x.at[:, i[:3]].get(mode=mode),
            lambda x, i, mode=mode: x.at[i[0]].set(x[1], mode=mode),
            lambda x, i, mode=mode: x.at[i].add(x[0], mode=mode),
            lambda x, i, mode=mode: x.at[i, i[::-1]].multiply(2, mode=mode),
            lambda x, i, mode=mode: x.at[:, i].max(0, mode=mode).at[i[1]].min(1, mode=mode),
            lambda x, i, mode=mode: x.at[i[2], 1:].subtract(1, mode=mode),
        ]
    tables = RNG.integers(-9, 9, (len(INDICES), 6, 7)).astype(np.float32)
    indices = np.stack([np.roll(INDICES, n) for n in range(len(INDICES))]).astype(dtype)
    arguments = [one if place in own else one[0] for place, one in enumerate([tables, indices])]
    check_all(functions, *arguments, own=own)


def test_products():
    specs = ["ij,jk", "ij,ij", "ij,jk->ki", "ij,kl", "ij,ij->i", "ij,ik", "ij,ji->"]
    functions = [lambda a, b, spec=spec: jnp.einsum(spec, a[:5, :5], b[:5, :5]) for spec in specs]
    functions += [
        jnp.matmul,
        lambda a, b: a[0] @ b,
        lambda a, b: a @ b[:, 0],
        lambda a, b: a[:, :0] @ b[:0],
    ]
    functions += [lambda a, b: (a > 0) @ (b > 2), lambda a, b: a.astype(int) @ b.astype(int)]
    functions.append(lambda a, b: jnp.matmul(a, b, preferred_element_type=np.float64))
    check_all(functions, *(RNG.integers(-3, 4, (3, *s)).astype("f") for s in [(6, 19), (19, 9)]))


@pytest.mark.parametrize("partitionable", [True, False])
def test_random_draws_keep_their_bits(partitionable):
    def draws(seed):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 3), (2, 3))
        key = jnp.where(seed % 2, keys[1, seed % 3], keys[0, 0])
        return [
            jax.random.key_data(jax.vmap(jax.random.split)(keys[0])),
            *(jax.random.bits(key, (2, 5), kind) for kind in ("uint8", "uint32", "uint64")),
            *(jax.random.uniform(key, (7,), kind) for kind in FLOATS),
            jax.random.bernoulli(jax.random.PRNGKey(seed), 0.3, (9,)),
            jax.random.randint(key, (3,), -5, 1000),
            jax.random.permutation(key, 11),
            jax.random.categorical(key, jnp.arange(5.0), shape=(4,)),
        ]

    with jax.threefry_partitionable(partitionable):
        check(draws, np.arange(5, dtype=np.uint32))


def test_continuous_draws_agree_to_rounding():
    def draws(seed):
        key = jax.random.key(seed)
        return jax.random.normal(key, (50,), "float32"), jax.random.gamma(
            key, jnp.float32([0.3, 4]), dtype="float32"
        )

    check(draws, np.arange(20, dtype=np.uint32), rtol=1e-5)


def test_loops_and_branches_on_which_rows_disagree():
    def control(x, n):
        def halve(carry):
            return carry[0] - 1, carry[1].at[carry[0]].add(1) / 2

        def step(carry, row):
            return carry + row, (carry, row.sum())

        return (
            lax.while_loop(lambda carry: carry[0] > 0, halve, (n, x)),
            jax.vmap(lambda v: lax.while_loop(lambda v: v < n, lambda v: v + 2, v))(x),
            lax.switch(n - 1, [lambda: x, lambda: -x, lambda: x.at[0].set(9)]),
            lax.select_n(n % 3, x, -x, 2 * x),
            lax.scan(step, x, jnp.outer(x, x), reverse=True),
            lax.scan(step, x, jnp.zeros((0, 6))),
            jax.checkpoint(jax.nn.relu)(x),
            jax.grad(lambda x: lax.scan(step, x, jnp.outer(x, x))[0].sum())(x),
            lax.platform_dependent(x, cuda=jnp.sin, default=jnp.abs),
        )

    for own in [(0,), (1,), (0, 1)]:
        given = RNG.integers(-4, 4, (20, 6)).astype(float), np.arange(20) % 6
        check(
            control, *(one if place in own else one[3] for place, one in enumerate(given)), own=own
        )


def test_the_c_library_has_every_function_that_is_left_to_it():
    assert C_FUNCTIONS < ELEMENTWISE
    functions = [
        lambda x, f=f: f(x, x) if f.__name__ in ("atan2", "nextafter", "pow") else f(x)
        for f in named(" ".join(C_FUNCTIONS))
    ]
    check_all(functions, np.array([[0.3, 0.9]]), rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (jnp.linalg.qr, "qr"),
        (lambda x: x.astype(jnp.float16), "float16"),
        (lambda x: jax.debug.print("{}", x), "debug"),
        (lambda x: jax.pure_callback(np.abs, x, x), "pure_callback"),
        (lambda x: jax.random.bits(jax.random.key(0, impl="rbg")), "rbg"),
        (lambda x: x.at[0].apply(jnp.sin), "scatter"),
    ],
)
def test_what_the_compiler_lacks_is_refused_by_name(function, cause):
    with pytest.raises(Unsupported, match=cause):
        compile_jaxpr(jax.make_jaxpr(function)(jnp.eye(3)))
