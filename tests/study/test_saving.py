"""A save survives a reader that holds its file, and cleans up after saves that were killed."""

import errno
import os
import subprocess
import sys

import pytest

from jaxll._archive import files
from jaxll._archive.files import atomic_file
from tests.study.common import ROOT

KILLED = """
import os, sys
from jaxll._archive.files import atomic_file
with atomic_file(sys.argv[1]) as file:
    os._exit(9)
"""


def save(path, content):
    with atomic_file(path) as file:
        file.write(content)


@pytest.mark.skipif(os.name != "posix", reason="elsewhere only its age marks a leftover")
def test_a_save_removes_the_files_of_dead_writers_alone(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a"], cwd=ROOT, check=False)
    assert len(os.listdir(tmp_path)) == 1
    old, elsewhere, users = f".{'a' * 32}.tmp", f".00000000-999999999-{'b' * 32}.tmp", ".notes.tmp"
    for name in (old, elsewhere, users):
        (tmp_path / name).touch()
    for name in (old, users):
        os.utime(tmp_path / name, (0, 0))
    with atomic_file(tmp_path / "under way"):
        save(tmp_path / "b", b"")
    assert set(os.listdir(tmp_path)) == {"under way", "b", elsewhere, users}


def test_a_save_waits_while_the_file_is_open_elsewhere(tmp_path, monkeypatch):
    save(path := tmp_path / "a", b"old")
    replace, refusals = os.replace, [1, 1]

    def as_on_windows(*paths):
        if refusals and refusals.pop():
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(os, "replace", as_on_windows)
    save(path, b"new")
    refusals.append(1)
    monkeypatch.setattr(files, "_RENAME_SECONDS", -1)
    with pytest.raises(PermissionError, match="another program has it open"):
        save(path, b"newer")
    assert path.read_bytes() == b"new" and os.listdir(tmp_path) == ["a"]
