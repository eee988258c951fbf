"""Wide tables in text files, as people save them."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxll.data import read_losses

LOSSES = [[0.5, 0.25], [0.125, 1.0], [0.0, 0.75]]
ROWS = "0.5,0.25\n0.125,1\n0,0.75\n"
EUROPEAN = "0,5;0,25\n0,125;1\n0;0,75\n"


def labelled(header, *labels):
    rows = zip(labels, ROWS.splitlines(), strict=True)
    return f"{header},é,b\n" + "".join(f"{label},{row}\n" for label, row in rows)


DATED = labelled("when", "2025-01-06", "2025-01-13", "2025-01-20")

SAME = {
    "plain": "é,b\n" + ROWS,
    "windows": ("é,b\n" + ROWS).replace("\n", "\r\n"),
    "old mac": ("é,b\n" + ROWS).replace("\n", "\r"),
    "old mac with a title": ("Losses\n\né,b\n" + ROWS).replace("\n", "\r"),
    "old mac with a margin": ",é,b\r,0.5,0.25\r,0.125,1\r,0,0.75\r",
    "quoted title on two lines": 'Run, "first\ntry"\n\né,b\n' + ROWS,
    "decimal comma": "é;b\n" + EUROPEAN,
    "tabs with decimal comma": ("é;b\n" + EUROPEAN).replace(";", "\t"),
    "quoted decimal comma": 'é,b\n"0,5","0,25"\n"0,125",1\n0,"0,75"\n',
    "separator line": "sep=;\né;b\n" + EUROPEAN,
    "spaces": "é , b \n0.5 , 0.25\n 0.125, 1\n0,0.75 \n",
    "savetxt": "# é b\n5e-01 2.5e-01\n1.25e-01 1e+00\n0e+00 7.5e-01\n",
    "savetxt with commas": "# é,b\n" + ROWS,
    "write.table": '"é" "b"\n"1" 0.5 0.25\n"2" 0.125 1\n"3" 0 0.75\n',
    "title": "Losses 2025\n\né,b\n" + ROWS,
    "title with a comma": "Losses, second run\n\né,b\n" + ROWS,
    "padded title": "Losses,\n,\né,b\n" + ROWS,
    "metadata with a number": "Seed,42\n" + DATED,
    "group names": "Details,Values,\n" + DATED,
    "units": "é,b\n[-],[-]\n" + ROWS,
    "empty rows": "é,b\n\n0.5,0.25\n,\n0.125,1\n   \n0,0.75\n,\n\n",
    "trailing separator": ("é,b\n" + ROWS).replace("\n", ",\n"),
    "percent": "é,b\n50%,25 %\n12.5%,100%\n0%,75%\n",
    "code fence": "```csv\né,b\n" + ROWS + "```\n",
    "total and footnote": DATED + "Total,0.625,2\nSource: our own runs\n",
    "dates": DATED,
    "day-first dates": labelled("Tag", "06.01.2025", "13.01.2025", "20.01.2025"),
    "serial dates": labelled("when", 45663, 45670, 45678),
    "pandas index": labelled("", 7, 3, 9),
    "fractional times": labelled("time", 0.1, 0.25, 0.7),
    "repeated units": DATED.replace("b\n", "b\n,kW,kW\n"),
    "counter": labelled("nth", 0, 1, 2),
    "named counter": labelled("Step", 10, 10, 30),
    "remarks": "é,b,remark\n0.5,0.25,fine; really\n0.125,1,\n0,0.75,a;b\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_every_spelling_gives_the_same_table(write, text):
    table = read_losses(write(text))
    assert table.losses.tolist() == LOSSES
    assert table.names == ("é", "b")
    assert table.awake is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("header", ["é;b\n", ""])
def test_encodings(write, encoding, header):
    table = read_losses(write(header + EUROPEAN, encoding=encoding))
    assert table.losses.tolist() == LOSSES
    assert table.names == (("é", "b") if header else ("expert 1", "expert 2"))


def test_a_named_encoding(write):
    path = write("да;нет\n" + EUROPEAN, encoding="cp1251")
    assert read_losses(path, encoding="cp1251").names == ("да", "нет")
    with pytest.raises(ValueError, match=r"losses\.csv: cannot be read"):
        read_losses(path, encoding="utf-8")
    for name in ("klingon", "hex"):
        with pytest.raises(ValueError, match=f"unknown encoding: {name}|'{name}' is not a text"):
            read_losses(path, encoding=name)


def test_a_large_file_whose_first_accent_is_near_its_end(write):
    text = "name,a\n" + f"{'e' * 100},0.5\n" * 42_000 + "été,0.25\n"
    assert read_losses(write(text, encoding="cp1252")).labels[-1] == "été"


def test_a_file_large_enough_to_be_read_in_parallel(write):
    half = "0,123456789012;0,25\n" * 160_000
    text = f"Title\n\na;b\n{half}\n{half}"
    assert read_losses(write(text)).losses.sum(axis=0) == pytest.approx([39506.17248384, 80_000])
    with pytest.raises(ValueError, match="line 320005, column 'b': 'oops'"):
        read_losses(write(text + "0,5;oops\n"))


def test_gzip(tmp_path):
    path = tmp_path / "losses.csv.gz"
    path.write_bytes(gzip.compress(ROWS.encode()))
    assert read_losses(path).losses.tolist() == LOSSES


def test_reference_files_agree(shared):
    expected = np.loadtxt(shared / "files" / "no_header.csv", delimiter=",")
    paths = sorted((shared / "files").iterdir())
    assert len(paths) >= 14
    for path in paths:
        table = read_losses(path)
        np.testing.assert_array_equal(table.losses, expected, err_msg=path.name)
        assert "no_header" in path.name or table.names == ("Modèle A", "B", "C")


@given(
    losses=arrays(float, (4, 3), elements=st.floats(0, 1, width=32)),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", ","), (",", ","), ("|", ".")]),
    header=st.booleans(),
    index=st.booleans(),
)
def test_whatever_pandas_writes_reads_back(tmp_path_factory, losses, dialect, header, index):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame = pd.DataFrame(losses, columns=["a", "b", "c"])
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], header=header, index=index)
    np.testing.assert_allclose(read_losses(path).losses, losses, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    ("cell", "value"),
    [('"1,234.5"', 1234.5), ("1 234.5", 1234.5), ("\u22122.5", -2.5), ("(2.5)", -2.5), ("3-", -3)],
)
def test_number_spellings(write, cell, value):
    table = read_losses(write(f"a,b\n0.5,0.5\n0.5,{cell}\n"), loss_range=(-5, 2000))
    assert table.losses[1, 1] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n0.5,0.5\n0.5,\n", "line 3, column 'b': the cell is empty"),
        ("Title\n\na,b\n0.5,0.5\n\noops,0.5\n", "line 6, column 'a': 'oops' is not a number"),
        ("a,b\n0.5,oops\n0.5,0.5\n", "line 2, column 'b': 'oops' is not a number"),
        ("a,b\n0.5,0.5\nNA,NA\n0.5,0.5\n", "line 3, column 'a': 'NA' is not a finite"),
        ("a,b\n#DIV/0!,#DIV/0!\n0.5,0.5\n", "line 2, column 'a': '#DIV/0!' is not a number"),
        ("NA,NA\n0.5,0.5\n", "line 1, column 1: 'NA' is not a finite"),
        ("0,1\ninf,0\n0,1\n", "line 2, column 1: 'inf' is not a finite"),
        ("a,b\n0,5\n-1,2\n", r"line 2, column 'b': the loss 5 is outside \[0, 1\]"),
        ("a,b\n0.5,0.5 kg\n0.5,0.7 kg\n", "line 2, column 'b': '0.5 kg' is not a number"),
        ("a,b\n0.5,0.5\n0.5,0.5\n0.5,0.5,0.5\n", "line 4, column 3: .* no name"),
        ("a,b\n" + "0.5,0.5\n" * 500 + "0.5,0.5,0.5\n", "Expected 2 fields in line 502"),
        ("a,b\n0.5,0.5\na,b\n0.5,0.5\n", "line 3, column 'a': 'a' is not a number"),
        ("a;b\n0,5;0,5\n0,5;0.5\n", "line 3, column 'b': '0.5' .* decimal mark ','"),
        ("a;b\n1.234;2.500\n", "line 2, column 'a': '1.234' may have a decimal or a thousands"),
        ("a,b\nc,d\n0.5,0.5\n", "lines 1 and 2 could each be the header"),
        ("0,1\n0.5,0.5\n", "0 and 1 could be column names or losses"),
        ("a,a\n0.5,0.5\n", "two experts are named 'a'"),
        (DATED + "2025-01-27,,\n", "line 5, column 'é': the cell is empty"),
        ("a,b\n0.5,oops\n", "line 2, column 'b': 'oops'"),
        ('"two\nlines",b\n0.5,0.5\n0.5,oops', "line 4, column 'b': 'oops'"),
        ("a,b\n?,?\n0.5,0.5\n", "line 2, column 'a': '\\?'"),
        ("date,a,b\n2025-01-06,-,-\n2025-01-13,0.5,0.5\n", "line 2, column 'a': '-'"),
        ('name,a\n"two\nlines",0.5\nx,0.5\ny,oops\n', "line 5, column 'a': 'oops'"),
        ("n,a\n" + "x,0.5\n" * 500 + '"two\nlines",0.5\ny,oops', "line 504, column 'a'"),
        ("n,a\n" + "x,0.5\n" * 500 + '"y,0.5\nz,0.5', "a quote in line 502 is never closed"),
        ("a,b\r" + "0.5,0.5\r" * 500 + "0.5,0.5,0.5\r", "Expected 2 fields in line 502"),
        ('a,b,remark\n0.5,0.5,fine\n0.5,0.5,"\n0.5,0.5,"\n', "quotes join lines 3 to 4"),
        ("a,b\n", "no rows of numbers"),
        ("\n \n", "no rows of numbers"),
        ("", "empty"),
    ],
    ids=lambda value: value[:24],
)
def test_errors_name_the_file_and_the_place(write, text, message):
    with pytest.raises(ValueError, match=rf"losses\.csv.*{message}") as error:
        read_losses(write(text))
    assert "\n" not in str(error.value)


def test_options_settle_what_is_ambiguous(write):
    path = write("a;b\n1.234;2.500\n")
    assert read_losses(path, decimal=",", loss_range=(0, 3e3)).losses.tolist() == [[1234, 2500]]
    assert read_losses(path, decimal=".", loss_range=(0, 3)).losses.tolist() == [[1.234, 2.5]]
    path = write("0,1\n0.5,0.5\n")
    assert read_losses(path, header=1).names == ("0", "1")
    assert read_losses(path, header=0).losses.tolist() == [[0, 1], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("text", "experts"),
    [
        ("0,1,2\n0.1,0.2,0.3\n", ("0", "1", "2")),
        (",0,1\n0,0.1,0.2\n1,0.1,0.2\n", ("0", "1")),
        ("round,0.1,0.5\n1,0.1,0.2\n2,0.1,0.2\n", ("0.1", "0.5")),
        ("S,T,week\n0,1,0.5\n1,0,0.25\n1,1,0\n", ("S", "T", "week")),
        ("=1+1,a_b & 50%,$x$\n0.1,0.2,0.3\n", ("=1+1", "a_b & 50%", "$x$")),
        ("True,False\n0.5,0.25\n0.5,0.25\n", ("True", "False")),
        ("l1,l2,inf\n0.1,0.2,0.3\n", ("l1", "l2", "inf")),
        ("NA,None\n0.5,0.25\n", ("NA", "None")),
        ("TRUE,FALSE\nFALSE,TRUE\n", ("expert 1", "expert 2")),
        ("only\n0.5\n0.25\n", ("only",)),
    ],
)
def test_odd_expert_names(write, text, experts):
    assert read_losses(write(text)).names == experts


def test_labels_and_skipped_lines_are_reported(write):
    table = read_losses(write("Report\n" + DATED + "Total,0.625,2\n"))
    assert table.labels.name == "when"
    assert list(table.labels) == ["2025-01-06", "2025-01-13", "2025-01-20"]
    assert table.notes == (
        "skipped line 1 above the data",
        "skipped line 6 below the table: 'Total'",
        "not experts: column 'when'",
    )
    newest_first = read_losses(write(labelled("date", "2025-03", "2025-02", "2025-01")))
    assert "runs backwards" in newest_first.notes[-1]


@pytest.mark.parametrize("labels", [["01.10", "02.10", "03.10"], ["01102025", "02102025", "3"]])
def test_labels_keep_their_spelling(write, labels):
    assert list(read_losses(write(labelled("date", *labels))).labels) == labels


def test_chosen_columns(write):
    path = write("x,A,B,C\n0.7,0.1,0.2,0.3\n")
    assert read_losses(path, experts=["c", "A"]).losses.tolist() == [[0.3, 0.1]]
    assert read_losses(path, index="x").names == ("A", "B", "C")
    with pytest.raises(ValueError, match="no column is named 'D'"):
        read_losses(path, experts=["D"])


def test_rescaling_and_clipping_happen_on_request_and_are_reported(write):
    path = write("a,b\n0,5\n-1,2\n")
    rescaled = read_losses(path, rescale=True)
    np.testing.assert_allclose(rescaled.losses, [[1 / 6, 1], [0, 0.5]])
    assert "from [-1, 5] to [0, 1]; regret times 6" in rescaled.notes[0]
    clipped = read_losses(path, clip=True, loss_range=(0, 2))
    assert clipped.losses.tolist() == [[0, 2], [0, 2]]
    assert (clipped.notes, clipped.loss_range) == (("clipped 2 of 4 losses to [0, 2]",), (0, 2))
    assert read_losses(path, loss_range=(-1, 5)).losses.tolist() == [[0, 5], [-1, 2]]
    assert read_losses([[3.0, 3.0]], rescale=True).losses.tolist() == [[0, 0]]


def test_blanks_as_asleep(write):
    table = read_losses(write("a,b,c\n,0.5,NA\n0.25,,\n0.5,0.5,1\n"), blanks="asleep")
    assert table.awake.tolist() == [[False, True, False], [True, False, False], [True] * 3]
    assert table.losses[table.awake].tolist() == [0.5, 0.25, 0.5, 0.5, 1]
    assert np.isfinite(table.losses).all()
    assert table.notes == ("4 of 9 cells are blank and count as asleep",)
    with pytest.raises(ValueError, match=r"line 3.*every expert is asleep"):
        read_losses(write("a,b\n0.5,0.5\nNA,NA\n"), blanks="asleep")
    with pytest.raises(ValueError, match="'oops' is not a number"):
        read_losses(write("a,b\n0.5,0.5\n0.5,oops\n"), blanks="asleep")


def test_reading_does_not_import_jax(write):
    code = "import sys, jaxll.data as d; d.read_losses(sys.argv[1]); print('jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, write(ROWS)], text=True)
    assert output.strip() == "False"
