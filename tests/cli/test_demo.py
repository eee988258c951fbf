"""What the demo prints, against plain float64 loops."""

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxll
from jaxll._cli import main
from tests.learners.lifelong.reference import adaptive
from tests.learners.transfer.reference import transfer_lifelong

SHAPE = (50, 4, 3, 4)
RNG = np.random.default_rng(0)
MEANS = RNG.random((3, *SHAPE[2:]))[RNG.integers(3, size=SHAPE[0])]
LOSSES = (RNG.random(SHAPE) < MEANS[:, None]).astype(float)


class SmallDigits(jaxll.envs.Table):
    """As on the digits, tasks recur, their means are known, and best hypotheses often tie."""

    def step(self, state, round, play):
        state, outcome = super().step(state, round, play)
        return state, outcome.replace(mean=jnp.asarray(MEANS)[round.task])


def split(joint):
    """After each task: the regret, its meta part and its within-task part."""
    suffered, at_best, totals, rows = 0.0, 0.0, np.zeros(SHAPE[2]), []
    for weights, task in zip(joint, LOSSES, strict=True):
        suffered += (weights * task).sum()
        for g in range(SHAPE[2]):
            sums = task[:, g].sum(0)
            totals[g] += sums.min()
            at_best += weights[:, g].sum(1) @ task[:, g, sums == sums.min()].mean(1)
        rows.append((suffered - totals.min(), at_best - totals.min(), suffered - at_best))
    return np.array(rows)


def alone(task):
    meta, within = adaptive(task[None])
    return (meta[..., None] * within)[0]


def test_the_demo_prints_each_learners_regret_and_its_split(tmp_path, capsys, monkeypatch):
    results, run = [], jaxll.run
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxll._study.cache.use_compilation_cache", lambda folder: None)
    monkeypatch.setattr(jaxll.datasets, "digits", lambda: SmallDigits(LOSSES))
    monkeypatch.setattr("jaxll.run", lambda *a, **k: results.append(run(*a, **k)) or results[0])
    assert main(["demo", "--seeds", "2"]) == 0
    out = capsys.readouterr().out

    expected = {
        "transfer": split(transfer_lifelong(LOSSES)[0].reshape(SHAPE)),
        "alone": split([alone(task) for task in LOSSES]),
    }
    for name, parts in expected.items():
        one = results[0].select(learner=name)
        found = np.transpose([one.regret[0], one.meta_regret[0], one.within_regret[0]])
        assert_allclose(found, parts[np.asarray(one.save_at) - 1], atol=2e-3)
        row = next(line for line in out.splitlines() if line.startswith(f"{name}  "))
        assert_allclose([float(cell) for cell in row.split()[1:4]], parts[-1], atol=0.01)
    first, last = expected["transfer"][[44, -1], 0] / expected["alone"][[44, -1], 0]
    assert f"has {last:.2f} of the regret of learning each task alone, and {first:.2f}" in out
    assert "updates/s" in out
    assert (tmp_path / "jaxll-demo.png").read_bytes().startswith(b"\x89PNG")
