"""Every way in, as a function of a user's learner or environment over two experts."""

import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd

import jaxll
from jaxll._cli import main

LOSSES = np.tile([0.0, 1.0], (8, 1))
DAYS = pd.DataFrame({"date": pd.date_range("2025-01-06", periods=8), "y": 0.0, "a": 0.0, "b": 1.0})


def command_line(learner, env, *, seeds, num_rounds):
    """`jaxll run` on an experiment file. Its failure is raised with the line that it printed."""
    with tempfile.TemporaryDirectory() as name:
        folder, held = Path(name), types.SimpleNamespace(learner=learner, env=env)
        module = f"own_{abs(hash(name))}"
        functions = (f"def {part}(): return held.{part}\n" for part in vars(held))
        (folder / f"{module}.py").write_text("import held\n" + "".join(functions))
        (folder / "study.toml").write_text(
            f'seeds = {seeds}\nnum_rounds = {num_rounds}\nrecord = ["loss"]\n'
            f'learner = "{module}:learner()"\nenv = "{module}:env()"\n'
        )
        sys.modules["held"], errors = held, folder / "errors"
        try:
            with errors.open("w") as stream, mock.patch.object(sys, "stderr", stream):
                code = main(["run", str(folder / "study.toml"), "--out", str(folder / "out")])
        finally:
            del sys.modules["held"]
        if code:
            raise ValueError(" ".join(errors.read_text().split()))
        return jaxll.load(folder / "out" / "result.npz")


def _replayed(learner, env, *, seeds, num_rounds):
    played = jaxll.replay(learner, env, num_rounds=num_rounds, record="loss")
    return types.SimpleNamespace(**{name: row[None] for name, row in played.metrics.items()})


def _jitted(learner, env, **options):
    return jax.jit(lambda key: jaxll.simulate(learner, env, key=key, record="loss", **options))(0)


WITH_AN_ENV = {
    "simulate": lambda *sides, **options: jaxll.simulate(*sides, key=0, record="loss", **options),
    "jit": _jitted,
    "run": lambda *sides, **options: jaxll.run(*sides, key=0, record="loss", **options),
    "replay": _replayed,
    "command line": command_line,
}
"""Each gives `loss`, `regret` and any `pseudo_regret`, as `[seeds, saves]`."""


def _scanned(learner):
    stepper = jaxll.Stepper(learner, 2)
    jax.lax.scan(lambda state, loss: (stepper.update(state, loss), None), stepper.init(0), LOSSES)


def _live(learner):
    live = jaxll.Live(learner, 2)
    for loss in LOSSES:
        live.update(loss)


def _combined(learner):
    jaxll.data.combine(learner, jaxll.data.read_forecasts(DAYS, target="y"))


def _combiner(learner):
    combiner = jaxll.data.Combiner(learner, target="y")
    combiner.update(DAYS[:-1])
    combiner.predict(DAYS[-1:].drop(columns="y"))


def _on_a_table(entry):
    return lambda learner: entry(learner, jaxll.envs.Table(LOSSES), seeds=2, num_rounds=8)


WITH_A_LEARNER = {name: _on_a_table(entry) for name, entry in WITH_AN_ENV.items()} | {
    "Stepper": _scanned,
    "Live": _live,
    "combine": _combined,
    "Combiner": _combiner,
}
