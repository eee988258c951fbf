import io
import os
import stat

import numpy as np
import pytest

from jaxll._archive.files import atomic_file, is_taken
from jaxll._archive.migrations import Format


def write(path, content=b"new"):
    with atomic_file(path) as file:
        file.write(content)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, mode):
    path = tmp_path / "result"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    (tmp_path / "link").symlink_to("result")
    with atomic_file(tmp_path / "link") as file:
        assert not os.fstat(file.fileno()).st_mode & 0o077
        file.write(b"new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)
    assert path.stat().st_mtime > 0 and is_taken(path)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    write(tmp_path / "result", b"old")
    with pytest.raises(OSError, match="result"), atomic_file(tmp_path / "result") as file:
        file.write(b"ne")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_named_pipe_receives_an_archive_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        Format("result").write(pipe, {}, {"x": [1, 2]})
        assert np.load(io.BytesIO(reader.read()))["x"].tolist() == [1, 2]
    assert pipe.is_fifo() and not is_taken(pipe)


def test_open_descriptors_are_written_where_they_stand(tmp_path):
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as reader:
        with open(write_end, "wb"):
            write(f"/dev/fd/{write_end}")
        assert reader.read() == b"new"
    (log := tmp_path / "log").write_text("old ")
    with log.open("ab") as appending:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{appending.fileno()}")
        write(tmp_path / "stdout")
        appending.write(b" later")
    assert log.read_text() == "old new later"
