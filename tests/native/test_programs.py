"""Whole programs: random ones, other processors, the cache, and stopping."""

import collections
import dataclasses
import itertools
import platform
import shutil
import subprocess
import threading

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from jax import lax

from jaxll._backends import kernels
from jaxll._backends.native import load
from jaxll._backends.native.compiler import compile_jaxpr
from jaxll._backends.native.emit import CONTROL_WORDS, ROWS
from jaxll._backends.native.fuse import turn_of
from jaxll._backends.native.ops import Buffer, View, number
from jaxll._backends.native.target import Target, host
from tests.native.harness import (
    arrays_for,
    assert_same,
    check,
    expected_of,
    kernel_for,
    run_guarded,
)
from tests.native.random_programs import check_random_program

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program(seed):
    check_random_program(seed)


def test_a_rows_temporaries_take_one_rows_space():
    def rows(x):
        weights = jnp.exp(x - x.max(1, keepdims=True))
        return (weights / weights.sum(1, keepdims=True) * x).sum()

    kernel = compile_jaxpr(jax.make_jaxpr(rows)(np.zeros((1000, 512), "f")))
    assert kernel.scratch_bytes < 3 * 512 * 4  # the weights, and what one stage hands the next


def test_a_queue_is_changed_in_place():
    def delay(losses):
        def turn(number, carry):
            queue, total = carry
            oldest, queue = queue[number % 1000], queue.at[number % 1000].set(losses)
            return lax.cond(
                number > 5, lambda: (queue.at[0].add(1), total + oldest), lambda: (queue, total)
            )

        return lax.fori_loop(0, 1500, turn, (jnp.zeros((1000, 32)), losses))[1]

    losses = RNG.integers(0, 9, (2, 32)).astype("f")
    check(delay, losses)
    assert kernel_for(delay, [losses], (0,), 1).scratch_bytes < 1.1 * 1000 * 32 * 4


def test_an_arm_waits_for_its_select_only_if_its_operands_stay():
    def turn(_, carry):
        x, y = carry
        slow = scrambled(x)
        return y - 1, jnp.where(y % 3 == 0, slow, y + 1)

    def scrambled(x):
        for power in range(8):
            x = x * 3 ^ power
        return x

    check(lambda x, y: lax.fori_loop(0, 5, turn, (x, y)), *RNG.integers(0, 9, (2, 3, 9), np.int32))


@pytest.mark.parametrize("own", [(0,), (0, 1)])
def test_a_masked_sum_skips_only_what_adds_nothing(own):
    def sums(x, mask):
        rows = mask[:, None]
        return [
            *(jnp.where(rows, x * x, 0).sum(axis) for axis in (0, 1, None)),
            jnp.where(rows, x, 1).sum(1),
            jnp.where(rows, 0, x).sum(1),
            jnp.where(x[:1] > 0, x, 0).sum(1),
            jnp.where(rows, x, 0).max(1),
        ]

    x, mask = np.float32(RNG.integers(-9, 9, (3, 7, 21))), RNG.random((3, 7)) < 0.5
    for place in range(7):  # apart, or they would share a loop
        one = lambda *given, place=place: sums(*given)[place]  # noqa: E731
        check(one, x, mask if 1 in own else mask[0], own=own)


def test_views_that_may_share_a_loop_never_meet_in_different_turns():
    buffer, turns = Buffer(999, np.dtype("f")), collections.defaultdict(list)
    for inner, *strides, offset in itertools.product((2, 3), (1, 2, 4), (0, 1, 3, 12), range(5)):
        view = View(buffer, (3, inner), tuple(strides), offset)
        assert turn_of(view.shifted([(number(0, np.dtype("i")), 1)]), 0) is None
        if (turn := turn_of(view, 0)) is not None:
            turns[turn].append(
                offset + np.add.outer(np.arange(3) * strides[0], np.arange(inner) * strides[1])
            )
    assert sum(map(len, turns.values())) > 50
    for alike in turns.values():
        positions = np.concatenate(alike, 1)
        assert sum(len(set(row)) for row in positions.tolist()) == len(set(positions.flat))


def body_beside_the_test(x, y):
    return lax.while_loop(lambda c: c[0].max() < 20, lambda c: (c[0] + 3, c[1] * 3), (x[0], y[0]))


def branch_that_some_rows_take(x, y):
    doubled = 2 * x
    return lax.cond(
        y[0, 0] > 4, lambda: lax.dynamic_update_slice(doubled, y[:1], (0, 0)), lambda: doubled
    )


def value_that_every_turn_reads(x, y):
    steady = x * y

    def turn(_, carry):
        total = (carry + steady).sum()
        return carry + (carry * total + 1)[::-1]

    return lax.fori_loop(0, 3, turn, x)


def array_made_beside_a_rows_temporaries(x, y):
    product = x * y
    totals = (product - product.max(1, keepdims=True)).sum(1, keepdims=True)
    return (x * totals)[::-1] + 1


@pytest.mark.parametrize(
    "function",
    [
        body_beside_the_test,
        branch_that_some_rows_take,
        value_that_every_turn_reads,
        array_made_beside_a_rows_temporaries,
    ],
)
def test_nothing_is_overwritten_too_soon(function):
    check(function, *RNG.integers(0, 9, (2, 5, 6, 7), np.int32))


def mixture(x, seed):
    """A little of everything that differs between processors."""
    draws = jax.random.normal(jax.random.key(seed), x.shape)
    weights = jax.nn.softmax(x + draws)
    total = lax.while_loop(lambda t: t < seed, lambda t: t + weights.max(), 0.0)
    tiny = x[0, 0] * 1e-20 * 1e-20 * x[0, 1]
    return (
        weights,
        total,
        jnp.sort(x),
        x[seed % 3],
        jnp.sin(x),
        x > 0,
        seed // (seed - 2),
        tiny != 0,
    )


MIXTURE = [RNG.normal(size=(35, 3, 21)).astype("f"), np.arange(35, dtype=np.int32)]
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
void kernel(void **, void *, void *);
int main(int count, char **sizes) {
  void *arrays[99];
  for (int n = 1; n < count; n++) {
    arrays[n] = aligned_alloc(64, (atol(sizes[n]) | 63) + 1);
    if (fread(arrays[n], 1, atol(sizes[n]), stdin) != atol(sizes[n])) return 1;
  }
  kernel(arrays + 3, arrays[1], arrays[2]);
  for (int n = 1; n < count; n++) fwrite(arrays[n], 1, atol(sizes[n]), stdout);
}
"""


@pytest.mark.parametrize("lanes", [1, 16])
def test_arm_under_emulation(lanes, tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs Debian's gcc-aarch64-linux-gnu and qemu-user")
    target = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "")
    kernel = kernel_for(mixture, MIXTURE, (0, 1), lanes, target)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    (tmp_path / "kernel.o").write_bytes(load.assemble(kernel.text, target))
    (tmp_path / "main.c").write_text(_DRIVER)
    subprocess.run(
        ["aarch64-linux-gnu-gcc", "-static", "main.c", "kernel.o", "-lm"], cwd=tmp_path, check=True
    )
    arrays, results, rows = arrays_for(kernel, MIXTURE, (0, 1))
    control = np.zeros(CONTROL_WORDS, np.int64)
    control[ROWS] = rows
    given = [np.zeros(kernel.scratch_bytes, np.uint8), control, *arrays]
    command = ["qemu-aarch64", tmp_path / "a.out", *(str(one.nbytes) for one in given)]
    answer = subprocess.check_output(command, input=b"".join(one.tobytes() for one in given))
    starts = np.cumsum([0, *(one.nbytes for one in given)])[2:]
    found = [
        np.frombuffer(answer, a.dtype, a.size, n).reshape(a.shape)
        for a, n in zip(arrays, starts, strict=False)
    ]
    assert_same(found[results], expected_of(mixture, MIXTURE, (0, 1)), 2e-5, 1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86")
@pytest.mark.parametrize("lanes", [1, 32])
def test_other_kinds_of_x86(lanes, monkeypatch):
    """AVX-512's code is assembled, and its widths are run on what this processor has."""
    wide = dataclasses.replace(host(), cpu="skylake-avx512", features="+avx512f")
    kernel = kernel_for(mixture, MIXTURE, (0, 1), lanes, wide)
    assert "<32 x float>" in kernel.text
    assert load.assemble(kernel.text, wide) != load.assemble(kernel.text, host())
    for target in (host(), dataclasses.replace(host(), cpu="sandybridge", features="")):
        found = run_guarded(dataclasses.replace(kernel, target=target), MIXTURE, (0, 1), True)
        assert_same(found, expected_of(mixture, MIXTURE, (0, 1)), 2e-5, 1e-6)


def test_a_kernel_leaves_the_callers_arithmetic_as_it_was():
    kernel = compile_jaxpr(jax.make_jaxpr(lambda x: x * x)(np.float32(0)))
    kernel.bind([np.array(1e-20, "f")], results := kernel.blank_outputs())()
    assert results[0] == 0 < np.float32(1e-20) * np.float32(1e-20)


def test_arrays_that_do_not_fit_are_refused():
    kernel = kernel_for(jnp.sum, [np.zeros((2, 4), "f")], (0,), 1)
    good, rows, outputs = np.zeros((2, 4), "f"), np.int32([0, 1]), kernel.blank_outputs(2)
    kernel.bind([good], outputs, [rows], 2)
    for array, sources in [
        (good[:1], rows),
        (good.T.copy().T, rows),
        (good.astype(float), rows),
        (good, rows - 1),
    ]:
        with pytest.raises(ValueError, match="contiguous rows"):
            kernel.bind([array], outputs, [sources], 2)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    settings = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": str(tmp_path)}
    monkeypatch.setattr(type(jax.config), "values", {**jax.config.values, **settings})
    load.load.cache_clear()
    return tmp_path


def test_the_cache_is_by_code_and_processor_and_repairs_itself(cache, monkeypatch):
    def double(table):
        load.load.cache_clear()
        kernel = compile_jaxpr(jax.make_jaxpr(lambda x: 2 * x + table)(np.float32(0)))
        kernel.bind([np.array(1, "f")], results := kernel.blank_outputs())()
        return kernel, results[0].tolist()

    kernel, _ = double(np.float32([1, 2]))
    (entry,) = cache.glob("*-kernel")
    whole = entry.read_bytes()
    for damaged in (whole[:-9], b"", whole[:200] + bytes(9 * [7]) + whole[209:]):
        entry.write_bytes(damaged)
        assert double(np.float32([1, 2]))[1] == [3, 4]
        assert entry.read_bytes() == whole
    load.load(kernel.text, dataclasses.replace(host(), features=""))
    assert len(list(cache.glob("*-kernel"))) == 2
    monkeypatch.setattr(load, "assemble", None)
    assert double(np.float32([5, 6]))[1] == [7, 8]


def test_an_endless_loop_reports_and_can_be_stopped():
    def endless(x):
        return lax.while_loop(
            lambda c: c[0] < 2**30,
            lambda c: (c[0] + 1, lax.while_loop(lambda v: v < c[0] * 1e38, jnp.cos, c[1])),
            (0, x),
        )

    kernel, seen = kernel_for(endless, [np.zeros(1, "f")], (0,), 1), []

    def report(done):
        seen.append(done)
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        arguments = [np.zeros(1, "f")], kernel.blank_outputs(1), [np.zeros(1, np.int32)]
        kernels.launch(kernel, *arguments, threads=2, report=report)
    assert seen[-1] == 2**-30
    for thread in threading.enumerate():
        if thread.name == "jaxll kernel":
            thread.join(10)
            assert not thread.is_alive()
