"""The identity of a learner whose state is saved, so that no other learner goes on from it."""

import warnings
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._archive.migrations import Header
from jaxll._core.checks import is_stepped
from jaxll._core.describe import classes_in
from jaxll._core.fingerprint import trace_afresh
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, is_built_in, thaw
from jaxll._core.records import Feedback, Outcome
from jaxll._core.sameness import UNKNOWN, Identity, difference, identify
from jaxll._core.streams import BLANK_STREAM
from jaxll._game.player import Move
from jaxll._game.stepper import Stepper

REVEALED = ("awake", "hint", "context")
"""The arguments of `play`. A round's others are those of `update`."""


def shapes_of(tree: PyTree) -> PyTree:
    """Describe nested dicts of arrays as JSON. Pairs keep a key that is no string."""
    if isinstance(tree, Mapping):
        return [[key, shapes_of(tree[key])] for key in sorted(tree) if tree[key] is not None]
    return {"shape": list(tree.shape), "dtype": jax.dtypes.canonicalize_dtype(tree.dtype).name}


def zeros_of(shapes: PyTree) -> PyTree:
    if isinstance(shapes, list):
        return {key: zeros_of(part) for key, part in shapes}
    return np.zeros(shapes["shape"], shapes["dtype"])


class LearnerCode:
    """Traces of a learner's own four methods, for each kind of round that it has played.

    The game around them is left out, so that a new release of jaxll need not change them.
    Built-in learners are known by their arguments, and are never traced.
    """

    def __init__(self, stepper: Stepper) -> None:
        self._learner, self._stepper = stepper.learner, stepper
        self._rounds: list[PyTree] = []
        self._traces: list[object] = []
        self.state: PyTree = None  # the shapes of the stepper's, after those rounds
        if not (is_built_in(stepper.learner) or is_stepped()):
            self._stepper = thaw(freeze(stepper))  # so that 2 and 2.0 are one rate
            self._player = player = self._stepper._player(BLANK_STREAM)
            self.state, key = jax.eval_shape(lambda: (self._stepper.init(0), player.key(0)))
            self._trace(lambda key: player.learner.init(player.problem, key), key)
            ending = self.state.learner, key
            self._trace(lambda s, key: player.learner.end_task(s, player.problem, key), *ending)

    def add_round(self, given: Mapping[str, PyTree]) -> None:
        """Trace a round with arguments like these. Without a `loss`, only the play is traced."""
        if not self._traces or (shapes := shapes_of(given)) in self._rounds:
            return
        outcome, player, stepper = zeros_of(shapes), self._player, self._stepper
        revealed = {name: outcome.pop(name) for name in REVEALED if name in outcome}

        def feedback(move: Move, given: PyTree) -> Feedback:
            outcome = Outcome(**given | {"loss": jax.numpy.zeros(stepper.space.loss_shape)})
            score = outcome.score(stepper.space, move.play, move.round.awake)
            return player.feedback(move, outcome, score)

        _, move = trace_afresh(lambda s, r: stepper.play(s, **r)[0].move, self.state, revealed)
        self._trace(player.learner.play, self.state.learner, move.round)
        if outcome:
            told = jax.eval_shape(feedback, move, outcome)
            # A plain 0 may have become an array.
            later = self._trace(player.learner.update, move.state, told)
            self.state = self.state._replace(learner=later)
        self._rounds.append(shapes)

    def _trace(self, method: PyTree, *arguments: PyTree) -> PyTree:
        jaxpr, shapes = trace_afresh(method, *arguments)
        self._traces.append(jaxpr)
        return shapes

    def header(self) -> Header:
        """Return the entries of a file's header that `check` reads."""
        identity = identify({"learner": self._learner}, lambda: self._traces)
        return {"identity": identity._asdict(), "traced_rounds": self._rounds}

    def check(self, name: object, header: Header, *, same_code: bool) -> None:
        """Take up the rounds in the file called `name`, and refuse other code than it had."""
        for shapes in header["traced_rounds"]:
            self.add_round(zeros_of(shapes))
        if header["identity"]["fingerprint"] == UNKNOWN and not same_code:
            same_code = True  # or the file could not be opened as its release documented
            if self._traces:
                message = f"{name} is from a release that stored nothing to compare your code with"
                warnings.warn(f"{message}; it is taken to be the same", stacklevel=4)
        check_learner_is(name, header, self._learner, self._traces, same_code=same_code)


def check_learner_is(
    name: object, header: Header, learner: Learner, traces: object = (), *, same_code: bool = True
) -> None:
    """Refuse a learner of another class or with other arguments; with `traces`, other code too."""
    now = identify({"learner": learner}, lambda: traces)
    stored = Identity(**header["identity"]).up_to_date(classes_in(learner))
    # A state stays valid when jaxll corrects its learner, and goes on under the corrected rule.
    if why := difference(stored._replace(revisions=now.revisions), now, same_code=same_code):
        raise ValueError(f"{name} was saved from a different learner: {why}")
