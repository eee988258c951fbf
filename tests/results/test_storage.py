import errno
import json
import os
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest

import jaxll
from tests.archive.raw import read_archive, write_archive
from tests.results.examples import from_regret, own_metrics, study

# Written by release 0.1.0. Never write it again: every later release must open it as it is.
VERSION_1 = Path(__file__).parent / "fixtures" / "result-v1.npz"
VERSION_2 = VERSION_1.with_name("result-v2.npz")


def test_version_1_opens_whole():
    assert eqx.tree_equal(jaxll.load(VERSION_1), study(), typematch=True)


def test_version_2_opens_whole(tmp_path):
    expected = own_metrics()
    jaxll.load(VERSION_2).select(learner=["a", "b"]).save(tmp_path / "again.npz")
    for path in (VERSION_2, tmp_path / "again.npz"):
        loaded = jaxll.load(path)
        assert eqx.tree_equal(loaded.metrics, expected.metrics, typematch=True)
        assert list(loaded.final_state) == ["['clock']", "['learner'][0]"]
        assert loaded.final_state["['clock']"].tolist() == expected.final_state["clock"].tolist()
        assert loaded.final_state["['learner'][0]"].ravel().tolist() == [*range(12)]
    with pytest.raises(ValueError, match="newer format"):
        read_archive(tmp_path / "again.npz", kind="result", version=1)


def test_which_cells_are_exact_is_kept():
    found = jaxll.load(VERSION_1.with_name("result-v1-exact.npz")).mean().final
    assert found.high.tolist() == [3, np.inf]


def test_numpy_alone_reads_the_documented_layout():
    with np.load(VERSION_1, allow_pickle=False) as file:
        header = json.loads(file["header"].item())
        assert file["regret"][2, 1, 2, 3] == 2124
    assert (header["format"], header["version"]) == ("jaxll.result", 1)
    assert header["axes"][1] == {"name": "env.gap", "labels": [0.1, 0.2]}


def test_round_trip_to_the_exact_path(tmp_path):
    axes = (("env.means", ((0.1, 0.2), None)), ("num_rounds", (2, 4)))
    uneven = from_regret(
        np.random.default_rng(0).random((2, 2, 3, 2)), axes=axes, save_at=[[[1, 2], [2, 4]]]
    )
    for result in (study(), uneven):
        result.save(tmp_path / "run.v2")
        assert eqx.tree_equal(jaxll.load(tmp_path / "run.v2"), result)
    assert os.listdir(tmp_path) == ["run.v2"]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "result.npz"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*result\.npz"):
        study().save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["result.npz"], b"earlier")


def test_damage_is_refused_or_harmless(tmp_path):
    whole, path, expected = VERSION_1.read_bytes(), tmp_path / "damaged.npz", study()
    for length in (0, 10, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            jaxll.load(path)
    directory = range(whole.index(b"PK\x01\x02"), len(whole))
    for position in [*range(0, len(whole), 53), *directory]:
        changed = bytearray(whole)
        changed[position] ^= 0x45
        path.write_bytes(changed)
        try:
            loaded = jaxll.load(path)
        except ValueError as error:
            assert "damaged.npz" in str(error)
        else:
            assert eqx.tree_equal(loaded, expected), position


def test_newer_foreign_and_inconsistent_files(tmp_path):
    header, arrays = read_archive(VERSION_1, kind="result", version=1)
    path = tmp_path / "file.npz"
    for changes, message in [
        ({"version": 9}, "newer format version 9.*upgrade"),
        ({"kind": "checkpoint"}, "is a jaxll checkpoint, not a result"),
        ({"arrays": {"seeds": arrays["seeds"]}}, "has no 'save_at'"),
        ({"arrays": {name: arrays[name] for name in ("seeds", "save_at")}}, "holds no regret"),
        ({"arrays": arrays | {"seeds": arrays["seeds"][:2]}}, "damaged: regret has shape"),
    ]:
        usual = {"kind": "result", "version": 1, "header": header, "arrays": arrays}
        write_archive(path, **usual | changes)
        with pytest.raises(ValueError, match=message):
            jaxll.load(path)
    np.savez(path, losses=np.zeros(3))
    with pytest.raises(ValueError, match="no jaxll header"):
        jaxll.load(path)


def test_nothing_is_pickled(tmp_path):
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="cannot be stored"):
        write_archive(tmp_path / "a", kind="result", version=1, header={}, arrays={"x": objects})
    with np.load(VERSION_1) as file:
        np.savez(tmp_path / "b.npz", **dict(file) | {"regret": objects})
    with pytest.raises(ValueError, match="allow_pickle"):
        jaxll.load(tmp_path / "b.npz")


def test_a_changed_type_is_caught_though_numpy_would_stop_reading_early(tmp_path):
    path = tmp_path / "result.npz"
    from_regret(np.ones((100, 100))).save(path)
    path.write_bytes(path.read_bytes().replace(b"'<f8'", b"'<f4'"))
    with pytest.raises(ValueError, match="checksum of regret"):
        jaxll.load(path)
