"""A `Combiner`'s file: its rows, and the learner's state a few rows before their end."""

import numpy as np

from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.final_state import FinalState
from jaxll._core.sameness import UNKNOWN, Identity
from jaxll.data._history import History
from jaxll.data._method import Progress
from jaxll.data._runner import Snapshot
from jaxll.data._stamps import Stamps, check_order

_STATE = "state/"
_ROWS = ("forecasts", "target", "widths", "order")


def _to_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 had only the rows, and did not say when a target or an expert came."""
    target, clocks, is_timed = arrays["target"], tuple(header["clocks"]), True
    try:
        if len(target):
            check_order(Stamps(clocks, arrays["stamps"]).sheet())
    except ValueError:
        is_timed = False
    header = header | {
        "identity": Identity({"learner": header["learner"]}, {}, UNKNOWN)._asdict(),
        "traced_rounds": [],
        "has_zone": None,
        "is_timed": is_timed,
        "snapshot": None,
    }
    return header, arrays | {
        "offsets": np.zeros(len(target), np.int64),
        "widths": np.full(len(target), len(header["names"])),
        "order": np.flatnonzero(~np.isnan(target)),
    }


FORMAT = Format("combiner", (_to_version_2,))


def pack(history: History, snapshot: Snapshot) -> tuple[Header, Arrays]:
    stamps, (events, progress, made_by) = history.stamps, snapshot
    header: Header = {
        "names": history.names,
        "clocks": stamps.clocks,
        "has_zone": stamps.has_zone,
        "is_timed": history.is_timed,
        "snapshot": None,
    }
    arrays = {name: getattr(history, name) for name in _ROWS}
    if progress.state is not None:
        header["snapshot"] = {"events": events, "largest": progress.largest, "made_by": made_by}
        arrays |= {_STATE + name: array for name, array in progress.state.to_arrays().items()}
    return header, arrays | {"stamps": stamps.texts, "offsets": stamps.offsets}


def unpack(header: Header, arrays: Arrays) -> tuple[History, Snapshot]:
    history = History(
        names=(*header["names"],),
        stamps=Stamps(
            (*header["clocks"],), arrays["stamps"], arrays["offsets"], header["has_zone"]
        ),
        is_timed=header["is_timed"],
        **{name: arrays[name] for name in _ROWS},
    )
    if not (saved := header["snapshot"]):
        return history, Snapshot()
    state = {name.removeprefix(_STATE): arrays[name] for name in arrays if name.startswith(_STATE)}
    progress = Progress(FinalState.from_arrays(state), saved["largest"])
    return history, Snapshot(saved["events"], progress, saved["made_by"])
