"""Write a file whole or not at all, and remove what killed writers left behind."""

import contextlib
import errno
import functools
import io
import os
import re
import shutil
import socket
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]

_RENAME_SECONDS = 5
_ABANDONED_SECONDS = 3600
# Earlier releases named no writer.
_TEMPORARY = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9})-)?[0-9a-f]{32}\.tmp")


@contextlib.contextmanager
def atomic_file(path: PathLike, *, tidy: bool = True) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` once it is whole and on the disk, or not at all.

    A file that is replaced keeps its permissions. A pipe, a device or an open descriptor such as
    `/dev/stdout` is not replaced: it receives the bytes once they are all there.
    With `tidy`, what killed saves left in the folder is removed first, which lists the folder.
    """
    target = Path(path).expanduser()
    try:
        if not _is_stream(target):
            yield from _replacing(Path(os.path.realpath(target)), tidy)
            return
        yield (whole := io.BytesIO())  # an archive's writer seeks, which a stream cannot follow
        descriptor = _descriptor(target)
        with open(target if descriptor is None else os.dup(descriptor), "wb") as stream:
            stream.write(whole.getvalue())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def is_taken(path: PathLike) -> bool:
    """Tell whether writing to `path` would replace something."""
    target = Path(path).expanduser()
    return os.path.lexists(target) and not _is_stream(target)


def _is_stream(path: Path) -> bool:
    return path.exists() and not (path.is_dir() or (path.is_file() and _descriptor(path) is None))


def _descriptor(path: Path) -> int | None:
    """Return N if `path` leads to /dev/fd/N. That may be a plain file, which a shell holds open."""
    while os.path.realpath(path.parent) != os.path.realpath("/dev/fd"):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


def _replacing(target: Path, tidy: bool) -> Iterator[IO[bytes]]:
    if tidy:
        _remove_leftovers(target.parent)
    temporary = target.with_name(f".{_host()}-{os.getpid()}-{uuid.uuid4().hex}.tmp")
    is_new = not target.is_file()
    if not (is_new or os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "is read-only")
    opener = functools.partial(os.open, mode=0o666 if is_new else 0o600)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
            file.flush()
            if not is_new:
                _copy_permissions(target, temporary)
            os.fsync(file.fileno())
        _rename(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    # This makes the rename durable. Windows and some network file systems cannot sync a folder.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
        os.fsync(folder)


def _rename(temporary: Path, target: Path) -> None:
    """Windows replaces no file while a reader or a virus scanner has it open, so wait for those."""
    deadline = time.monotonic() + _RENAME_SECONDS
    while True:
        try:
            return os.replace(temporary, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                why = "cannot be replaced; if another program has it open, close it there"
                raise PermissionError(error.errno, why) from None
            time.sleep(0.05)


def _copy_permissions(source: Path, copy: Path) -> None:
    old = source.stat()
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(copy, *owner)
    with contextlib.suppress(OSError):
        shutil.copystat(source, copy)  # with any access control list
        os.utime(copy)
        if copy.stat().st_gid != old.st_gid:
            copy.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


def _remove_leftovers(folder: Path) -> None:
    """Remove the files of dead writers. Other processes and hosts may still be saving theirs."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_TEMPORARY.fullmatch, os.listdir(folder))):
            path = folder / match.string
            with contextlib.suppress(OSError):
                is_dead = match["host"] == _host() and _has_ended(int(match["process"]))
                if is_dead or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def _host() -> str:
    """Name the place in which a process id has one meaning. A container numbers them afresh."""
    numbering = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {numbering}'.encode()):08x}"


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows this would signal the process, and not just look
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False
