"""Workbooks, Parquet, NumPy files, data in memory, and the limits on all of them."""

import gzip
import re
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from jaxll.data import read_losses
from jaxll.data._tables import sheet

LOSSES = np.array([[0.5, 0.25], [0.125, 1.0], [0.0, 0.75]])
FRAME = pd.DataFrame(LOSSES, columns=["a", "b"], index=pd.date_range("2025-01-06", periods=3))


@pytest.fixture
def workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")

    def save(**sheets):
        book = openpyxl.Workbook(write_only=True)
        for title, rows in sheets.items():
            page = book.create_sheet(title)
            for row in rows:
                page.append(row)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return save


@pytest.mark.parametrize(
    "frame",
    [FRAME, FRAME.reset_index(), FRAME.astype("Float64"), FRAME.astype(str)],
    ids=["index", "column", "nullable", "text"],
)
def test_data_frames(frame):
    table = read_losses(frame)
    np.testing.assert_array_equal(table.losses, LOSSES)
    assert table.names == ("a", "b")
    assert list(table.labels) == list(FRAME.index)


def test_an_index_is_never_an_expert_and_the_input_is_left_alone():
    frame = FRAME.set_axis(pd.Index([0.3, 0.1, 0.2], name="dose")) * 2
    assert read_losses(frame, rescale=True).names == ("a", "b")
    array = LOSSES * 2
    read_losses(array, rescale=True)
    np.testing.assert_array_equal(frame, LOSSES * 2)
    np.testing.assert_array_equal(array, LOSSES * 2)


def test_an_empty_row_of_a_data_frame_is_an_error():
    with pytest.raises(ValueError, match="the DataFrame, row 1, column 'a': the cell is empty"):
        read_losses(pd.DataFrame({"a": [0.5, None], "b": [0.5, None]}))


def test_columns_of_other_types():
    exact = pd.DataFrame({"a": [Decimal("1.234")], "b": [Decimal("1.500")]})
    assert read_losses(exact, loss_range=(0, 2)).losses.tolist() == [[1.234, 1.5]]
    for name, labels in [
        ("season", pd.period_range("2025", periods=3, freq="Y")),
        ("round", pd.array([1, None, 3], "Float64")),
    ]:
        assert read_losses(FRAME.reset_index(drop=True).assign(**{name: labels})).names == (
            "a",
            "b",
        )
    zoned = FRAME.tz_localize("UTC").reset_index().set_axis(pd.Index([3, 5, 7], name="nth"))
    assert read_losses(zoned.reset_index()).names == ("a", "b")


def test_columns_with_other_names():
    levels = pd.MultiIndex.from_tuples([("plain", ""), ("ridge", 0.1)])
    assert read_losses(pd.DataFrame(LOSSES, columns=levels)).names == ("plain", "ridge 0.1")
    assert read_losses(pd.DataFrame(LOSSES), experts=[1]).names == ("1",)
    assert read_losses(FRAME.add_prefix("my "), experts="my a").names == ("my a",)


def test_a_masked_cell_is_blank():
    masked = np.ma.masked_equal(LOSSES, 1)
    np.testing.assert_array_equal(read_losses(masked, blanks="asleep").awake, ~masked.mask)


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    FRAME.to_parquet(tmp_path / "losses.parquet")
    table = read_losses(tmp_path / "losses.parquet")
    np.testing.assert_array_equal(table.losses, LOSSES)
    assert list(table.labels) == list(FRAME.index)


def test_a_workbook_with_a_cover_and_an_offset_table(workbook):
    rows = [[None, day.to_pydatetime(), *row] for day, row in zip(FRAME.index, LOSSES, strict=True)]
    rows[1][2] = "0,125"
    data = [["Report"], [], [None, "when", "a", "b"], *rows, [None, "Total", 0.625, 2]]
    table = read_losses(workbook(Cover=[["Year", 2025]], Data=data))
    np.testing.assert_array_equal(table.losses, LOSSES)
    assert table.names == ("a", "b")


def test_a_workbook_with_two_tables_needs_a_choice(workbook):
    path = workbook(First=LOSSES.tolist(), Second=(1 - LOSSES).tolist())
    with pytest.raises(ValueError, match="set sheet to one of 'First', 'Second'"):
        read_losses(path)
    np.testing.assert_array_equal(read_losses(path, sheet="second").losses, 1 - LOSSES)


def test_a_spreadsheet_error_is_not_a_sleeping_expert(workbook):
    path = workbook(Data=[["a", "b"], [0.5, 0.5], [0.5, "#DIV/0!"]])
    with pytest.raises(ValueError, match="row 3, column 'b': '#DIV/0!' is not a number"):
        read_losses(path, blanks="asleep")


def with_cell(path, markup):
    """The workbook with its cell B3 as another program would write it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, re.sub('<c r="B3".*?</c>', f'<c r="B3"{markup}</c>', text))
    return path


def test_a_formula_counts_only_with_a_saved_value(workbook):
    path = workbook(Data=[["a", "b"], [0.5, 0.5], [0.5, "=A3/2"]])
    for markup in ("><f>A3/2</f><v />", "><f>A3/2</f><v>0</v>", ' t="str"><f>A3/2</f>'):
        with pytest.raises(ValueError, match=r"row 3, column 'b': .*formula has no saved value"):
            read_losses(with_cell(path, markup), blanks="asleep")
    assert read_losses(with_cell(path, "><f>A3/2</f><v>0.25</v>")).losses[1, 1] == 0.25
    assert not read_losses(with_cell(path, ' t="str"><f>""</f><v/>'), blanks="asleep").awake[1, 1]
    with pytest.raises(ValueError, match="a formula has no saved value"):
        read_losses(workbook(Data=[["a", "b"], ["=1/2", "=1/3"]]))


def test_merged_keys_and_a_format_far_from_the_table(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "long.xlsx", engine="openpyxl") as writer:
        FRAME.stack().rename_axis(["date", "expert"]).rename("loss").to_excel(writer)
        writer.book.active["XFD16000"].number_format = "0%"
    np.testing.assert_array_equal(read_losses(tmp_path / "long.xlsx").losses, LOSSES)


def test_numpy_files(tmp_path):
    np.save(tmp_path / "one.npy", LOSSES)
    np.save(tmp_path / "records.npy", FRAME.to_records(index=False))
    np.savez(tmp_path / "only.npz", LOSSES)
    np.savez(tmp_path / "named.npz", seeds=np.arange(5), losses=LOSSES)
    np.savez(tmp_path / "columns.npz", a=LOSSES[:, 0], b=LOSSES[:, 1])
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_losses(path).losses, LOSSES, err_msg=path.name)
    np.savez(tmp_path / "two.npz", x=LOSSES, y=1 - LOSSES)
    with pytest.raises(ValueError, match="set sheet to one of 'x', 'y'"):
        read_losses(tmp_path / "two.npz")
    np.testing.assert_array_equal(read_losses(tmp_path / "two.npz", sheet="y").losses, 1 - LOSSES)


def test_arrays():
    table = read_losses(np.zeros((2, 3, 4, 5)))
    assert (len(table.tasks), len(table.names), len(table.hypotheses)) == (2, 4, 5)
    assert read_losses([[np.nan, 1]], blanks="asleep").awake.tolist() == [[False, True]]
    for losses, message in [
        ([[0, 1], [np.inf, 0]], r"position \[1, 0\]: inf"),
        ([[0, np.nan]], r"position \[0, 1\]: nan"),
        ([[0, 5], [-1, 2]], r"position \[0, 1\]: the loss 5"),
        ([0, 1], "the shape must be"),
        ([["a"]], "real numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_losses(losses)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "npz", "csv.gz", "xls"])
def test_a_damaged_file_is_named(write, suffix):
    with pytest.raises(ValueError, match=rf"bad\.{suffix}: "):
        read_losses(write("a,b\n0.5,0.5\n", f"bad.{suffix}"))


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", LOSSES.astype(object))
    np.savez(tmp_path / "objects.npz", LOSSES.astype(object))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="cannot be read"):
            read_losses(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(4 * 2**30 + 1)
    with pytest.raises(ValueError, match="past the limit of 4,294,967,296 bytes"):
        read_losses(tmp_path / "huge.csv")


def test_limits_apply_to_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setitem(sheet.LIMITS, "bytes", (2000, ""))
    np.savez_compressed(tmp_path / "zeros.npz", np.zeros((1000, 2)))
    (tmp_path / "zeros.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 1000))
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 2000
        with pytest.raises(ValueError, match="past the limit"):
            read_losses(path)


def test_limits_on_cells_and_columns(write, monkeypatch):
    with pytest.raises(ValueError, match="past the limit of 100,000 columns"):
        read_losses(write(",".join("0" * 100_001)))
    monkeypatch.setitem(sheet.LIMITS, "cells", (5, ""))
    for source in (write("0,0\n" * 3), FRAME, LOSSES):
        with pytest.raises(ValueError, match="past the limit of 5 cells"):
            read_losses(source)


def test_a_workbook_whose_styles_openpyxl_cannot_read_gives_one_line(workbook):
    path = workbook(Data=LOSSES.tolist())
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, re.sub("<fill>.*?</fill>", "<fill/>", text, count=1))
    with pytest.raises(ValueError, match=r"^[^\n]*XLSX: cannot be read[^\n]*$"):
        read_losses(path)
