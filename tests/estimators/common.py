import jax.numpy as jnp
import numpy as np

from jaxll.estimators import Head, LifelongClassifier, LifelongRegressor


def whole(X):
    return X


def last(X):
    return np.asarray(X)[:, 2:]


REPRESENTATIONS = {"whole": whole, "last": last}
CLASSES = ["cat", "dog", "eel"]


def stream(seed=0, lengths=(12, 5, 9, 12)):
    """Three classes that the first two features tell apart. The third is noise."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(len(lengths)), lengths)
    codes = rng.permutation(np.arange(len(task)) % 3)
    X = rng.normal(size=(len(task), 3)) + np.array([[3, 0, 0], [0, 3, 0], [0, 0, 0]])[codes]
    return X, np.array(CLASSES)[codes], task


def classifier(**options):
    return LifelongClassifier(**{"representations": REPRESENTATIONS, "classes": CLASSES} | options)


def regressor(**options):
    return LifelongRegressor(REPRESENTATIONS, **options)


def play(model, X, y, task):
    """Each row's prediction before it is learned. A task ends at its last row."""
    predict, found = getattr(model, "predict_proba", model.predict), []
    for row, name in enumerate(task):
        found.append(predict(X[row : row + 1], task=name)[0])
        model.partial_fit(X[row : row + 1], y[row : row + 1], task=name)
        if name not in task[row + 1 :]:
            model.end_task(name)
    return np.array(found)


class Frequency(Head):
    def init(self, width, num_outputs):
        return jnp.zeros(())

    def start_task(self, prior):
        return jnp.ones(3)

    def predict(self, prior, state, x):
        return jnp.log(state)

    def update(self, prior, state, x, y):
        return prior, state + y
