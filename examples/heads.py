"""From digits and three extractors to a table and a picture: python examples/heads.py"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge

import jaxll
from jaxll import envs, learners, plot

images, digits = load_digits(return_X_y=True)
sample, unused, rows, y = images[:297], set(range(297, 1797)), [], []
for pair in np.random.default_rng(0).permutation(np.transpose(np.triu_indices(10, 1))):
    own = [row for row in sorted(unused) if digits[row] in pair][:24]  # no task or row recurs
    unused, rows, y = unused - set(own), rows + own, y + list(digits[own] == pair[1])
X, task = images[rows], np.arange(len(rows)) // 24

extractors = {
    "pca": PCA(8).fit(sample),
    "fourier": RBFSampler(gamma=5e-4, n_components=64, random_state=0).fit(sample),
    "row sums": lambda X: X.reshape(-1, 8, 8).sum(2),
}
env = envs.Examples(X, y, task, representations=extractors, sample=sample, shuffle=True)
rivals = {"Algorithm 5": learners.algorithm5(), "every round": learners.every_round()}
result = jaxll.run(rivals, env, key=0, seeds=16, record={"mistakes": jaxll.metrics.Mistakes()})
print(result.to_markdown(fields="mistakes"))

wrong = np.full(len(y), 0.5)  # a coin for each task's first row, then a refit on the task so far
for row in np.flatnonzero(np.diff(task) == 0) + 1:
    earlier = slice(24 * task[row], row)
    wrong[row] = (Ridge(300).fit(X[earlier], y[earlier]).predict(X[[row]])[0] > 0.5) != y[row]
print(f"Ridge on the pixels, started afresh: {wrong.sum():.1f}")
baseline = {"ridge, afresh": wrong.cumsum()[23::24]}
plot.regret(result, "mistakes", bounds=baseline).figure.savefig("mistakes.png")
