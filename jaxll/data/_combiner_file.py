"""A `Combiner`'s file: its rows, and the learner's state a few rows before their end."""

import numpy as np

from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.final_state import FinalState
from jaxll._core.sameness import UNKNOWN, Identity
from jaxll.data._history import History
from jaxll.data._method import Progress
from jaxll.data._stamps import Stamps

_STATE = "state/"
_ROWS = ("forecasts", "target", "widths", "order")
_CLOCKS = ("clocks", "has_zone", "is_timed")


def _to_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 had only the rows, and did not say when a target or an expert came."""
    target, identity = arrays["target"], Identity({"learner": header["learner"]}, {}, UNKNOWN)
    header = header | {"identity": identity._asdict(), "traced_rounds": [], "snapshot": None}
    header |= {"has_zone": None, "is_timed": True}
    try:
        if len(target):
            Stamps(header["clocks"], arrays["stamps"]).parse()
    except ValueError:
        header["is_timed"] = False
    return header, arrays | {
        "offsets": np.zeros(len(target), np.int64),
        "widths": np.full(len(target), len(header["names"])),
        "order": np.flatnonzero(~np.isnan(target)),
    }


FORMAT = Format("combiner", (_to_version_2,))


def pack(history: History, snapshot: Progress) -> tuple[Header, Arrays]:
    stamps, saved = history.stamps, snapshot._asdict()
    header: Header = {"names": history.names, "snapshot": None}
    header |= {name: getattr(stamps, name) for name in _CLOCKS}
    arrays = {name: getattr(history, name) for name in _ROWS}
    if (state := saved.pop("state")) is not None:
        header["snapshot"] = saved
        arrays |= {_STATE + name: array for name, array in state.to_arrays().items()}
    return header, arrays | {"stamps": stamps.texts, "offsets": stamps.offsets}


def unpack(header: Header, arrays: Arrays) -> tuple[History, Progress]:
    clocks = {name: header[name] for name in _CLOCKS}
    stamps = Stamps(texts=arrays["stamps"], offsets=arrays["offsets"], **clocks)
    history = History((*header["names"],), stamps, *(arrays[name] for name in _ROWS))
    if not header["snapshot"]:
        return history, Progress()
    state = {name.removeprefix(_STATE): arrays[name] for name in arrays if name.startswith(_STATE)}
    return history, Progress(**header["snapshot"], state=FinalState.from_arrays(state))
