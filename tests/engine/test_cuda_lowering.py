"""What a GPU would be given, checked without one."""

import functools
import re

import jax
import numpy as np
import pytest

import jaxll
from jaxll import envs, learners
from jaxll._backends.lane import PerSeedArgs, SharedArgs, trace_lane
from jaxll._backends.layout import choose_backend
from jaxll._core.leaves import freeze
from jaxll._game.game import RunInputs
from jaxll._game.plan import make_plan

RNG = np.random.default_rng(0)
TASKS = envs.Bernoulli(RNG.random((5, 2, 3)))
UNEQUAL = envs.Table(RNG.random((3, 40, 2, 3)), task_lengths=[40, 7, 33])
CASES = {
    "staged": (learners.algorithm5(), TASKS, {}),
    "sequential": (learners.adaptive_lifelong(), envs.Resampled([RNG.random((3, 2, 2))]), {}),
    "unequal tasks": (learners.algorithm5(), UNEQUAL, {"record": ["weights"]}),
    "single task": (learners.Exp3(), envs.Bernoulli([0.3, 0.5]), {"save_at": [4, 34, 40]}),
}
# A loop from a constant to a constant, which XLA can count when it compiles.
COUNTED = re.compile(
    r"stablehlo.while\((?:.*, )?(%iterArg\w*) = %c[\w#]*\b.*\n\s*cond \{\n"
    r"\s*(%\w+) = stablehlo.constant .*\n.*stablehlo.compare\s+LT, \1, \2\b"
)


@pytest.mark.parametrize(("case", "unroll"), [*((case, 1) for case in CASES), ("unequal tasks", 4)])
def test_a_gpus_program_never_waits_for_the_host_and_equals_the_plain_one(
    case, unroll, monkeypatch
):
    monkeypatch.setattr("jaxll._backends.layout.ACCELERATOR_UNROLL", unroll)
    learner, env, options = CASES[case]
    plan = make_plan(learner, env, num_rounds=40, **options)
    backend = choose_backend(env, plan, num_seeds=4, platform="gpu")
    arguments = (
        SharedArgs(freeze(RunInputs(learner, env, {})), jax.random.key(0)),
        PerSeedArgs(np.uint32(range(4))),
    )
    lane = trace_lane(backend.loops, plan, *arguments)
    block = jax.jit(functools.partial(backend.run, lane))
    text = block.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert len(COUNTED.findall(text)) == text.count("stablehlo.while") > 0
    # A product is the only way into TF32.
    assert not re.search("stablehlo.case|stablehlo.if|dot_general|callback", text)
    plain = jaxll.simulate(learner, env, key=0, seeds=4, num_rounds=40, backend="plain", **options)
    for name, values in block(*arguments).metrics.items():
        np.testing.assert_allclose(values, plain.metrics[name], atol=1e-4)


def test_an_accelerator_runs_tasks_side_by_side():
    env = envs.Bernoulli(np.full((20, 8, 16), 0.5))
    plan = make_plan(learners.algorithm5(), env, num_rounds=200)
    backend = choose_backend(env, plan, num_seeds=1024, platform="gpu")
    assert (backend.seeds, backend.loops.tasks) == (1024, 20)
