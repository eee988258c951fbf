"""The format of `Live.save`, and its older versions. docs/formats.md gives the layout."""

import contextlib
from collections.abc import Iterator

from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.sameness import UNKNOWN, Identity
from jaxll._engine.live_code import DifferentLearnerError, shapes_of
from jaxll._game.stepper import Stepper


class FirstStepper(Stepper):
    """For states of version 1, which may have been made with what is now refused."""

    _unstated_horizon = 1000  # 0.1.0 tuned a few learners to it

    def _check_range(self) -> None:
        pass


def _from_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It compared a user's code by the plays of a few rounds, which prove nothing."""
    pending = {name: arrays[name] for name in ("awake", "hint", "context") if name in arrays}
    if parts := {n.partition(".")[2]: arrays[n] for n in arrays if n.startswith("context.")}:
        pending["context"] = parts  # type: ignore[assignment]
    return header | {
        "identity": Identity({"learner": header["learner"]}, {}, UNKNOWN)._asdict(),
        "traced_rounds": [],
        "pending": shapes_of(pending) if header["has_played"] else None,
        "names": header.get("names", {}),
        "from_version_1": True,
        "offset": 0,
        "spread": 0,
        "negative": 1,
    }, arrays


FORMAT = Format("live", (_from_version_1,))


@contextlib.contextmanager
def resuming(name: object) -> Iterator[None]:
    """Blame the file for what goes wrong with its contents."""
    try:
        yield
    except DifferentLearnerError:
        raise
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it has no {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be resumed: {error}") from None
