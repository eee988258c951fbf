import subprocess
import sys

PROGRAM = """
import jax.numpy as jnp, numpy as np, jaxll

class Rotating(jaxll.Learner):
    def init(self, problem, key): return jnp.eye(32)
    def play(self, basis, round): return basis, basis[:, 0] ** 2 / (basis[:, 0] ** 2).sum()
    def update(self, basis, feedback): return jnp.linalg.qr(basis + feedback.loss)[0]

env = jaxll.envs.Bernoulli(np.full(32, 0.5))
result = jaxll.run(Rotating(), env, key=0, seeds=512, block_size=32, num_rounds=10)
assert "through XLA" in result.info["backend"] and np.isfinite(result.regret).all()
"""


def test_blocks_that_call_lapack_do_not_deadlock():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=300)
