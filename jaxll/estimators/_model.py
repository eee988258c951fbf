"""An estimator's state: what lasts, and each open task's."""

from collections.abc import Hashable, Iterable

import jax
import numpy as np
from jaxtyping import Float

from jaxll._core.learner import Learner
from jaxll.envs._examples.features import Features, Layout, Representations
from jaxll.envs._examples.hypotheses import Hypotheses
from jaxll.estimators._programs import Packed, programs_for
from jaxll.estimators._steps import OpenEnded, Steps


class Model:
    """Its callers have checked the rows. It keeps the precision with which it began."""

    def __init__(
        self,
        representations: Representations,
        layout: Layout,
        classes: dict[Hashable, int],
        hypotheses: Hypotheses,
        learner: Learner,
        x64: bool,
    ) -> None:
        self.representations, self.layout = representations, layout
        self.classes, self.x64 = classes, bool(x64)
        with jax.enable_x64(self.x64):
            try:
                stepper = OpenEnded(learner, hypotheses.shape, loss_range=(0, 1))  # type: ignore[call-arg, arg-type]
            except (TypeError, ValueError) as error:
                raise ValueError(
                    "an estimator, which knows neither num_rounds nor num_tasks, cannot start "
                    f"this {type(learner).__name__}: {error}"
                ) from error
            self.steps = Steps(hypotheses, stepper)
            self.programs = programs_for(self.steps)
            self.lasting: Packed = self.programs.init()
        self.open: dict[Hashable, Packed] = {}

    def predict(self, features: Features, task: Hashable) -> Float[np.ndarray, "rows outputs"]:
        with jax.enable_x64(self.x64):
            state = self._state_of(task)
            rows = [self.programs.predict(self.lasting, state, x) for x in self._cast(features)]
        if not np.isfinite(predictions := np.array(rows, float)).all():
            raise ValueError("a head or the learner has given a number that is not finite")
        return predictions

    def learn(self, features: Features, targets: Iterable[np.ndarray], task: Hashable) -> None:
        with jax.enable_x64(self.x64):
            for x, y in zip(self._cast(features), map(self._cast, targets), strict=True):
                state = self._state_of(task)
                self.lasting, self.open[task] = self.programs.learn(self.lasting, state, x, y)

    def end_task(self, task: Hashable) -> None:
        with jax.enable_x64(self.x64):
            self.lasting = self.programs.end_task(self.lasting, self.open[task])
        del self.open[task]

    def weights(self) -> Float[np.ndarray, "G H"]:
        with jax.enable_x64(self.x64):
            return np.array(self.programs.weights(self.lasting), float)

    def _state_of(self, task: Hashable) -> Packed:
        return self.open[task] if task in self.open else self.programs.start_task(self.lasting)

    def _cast(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array, np.float64 if self.x64 else np.float32)

    def __getstate__(self) -> dict[str, object]:
        # Copies in NumPy: a step may overwrite its arrays, and JAX unpickles float64 as float32.
        tasks = {task: list(map(np.array, state)) for task, state in self.open.items()}
        lasting = list(map(np.array, self.lasting))
        return vars(self) | {"lasting": lasting, "open": tasks, "programs": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        with jax.enable_x64(self.x64):
            self.programs = programs_for(self.steps)
