"""Name the temporary file of a save, and remove those whose writers were killed."""

import contextlib
import os
import re
import socket
import time
import uuid
import zlib
from pathlib import Path

# Earlier releases named no writer.
_NAME = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9})-)?[0-9a-f]{32}\.tmp")
_ABANDONED_SECONDS = 3600


def temporary_name() -> str:
    return f".{_host()}-{os.getpid()}-{uuid.uuid4().hex}.tmp"


def remove_leftovers(folder: Path) -> None:
    """Other processes and hosts may be saving into the folder, so their files must stay."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_NAME.fullmatch, os.listdir(folder))):
            path = folder / match.string
            with contextlib.suppress(OSError):
                is_dead = match["host"] == _host() and _has_ended(int(match["process"]))
                if is_dead or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def _host() -> str:
    """Equal where process ids mean the same. A container numbers its processes afresh."""
    numbering = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {numbering}'.encode()):08x}"


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows this would signal the process, and not just look
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False
