"""Long tables: (task, round, representation, hypothesis, loss)."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxll.data import read_losses

LOSSES = np.random.default_rng(0).random((2, 11, 2, 3)).round(3)
FRAME = pd.DataFrame(
    [
        (f"site {k}", t + 1, ("pca", "None")[g], h, LOSSES[k, t, g, h])
        for k, t, g, h in np.ndindex(LOSSES.shape)
    ],
    columns=["task", "round", "representation", "hypothesis", "loss"],
)


def test_a_european_file_with_other_letter_case(write):
    frame = FRAME.rename(columns=str.upper).iloc[:, ::-1].assign(remark="fine")
    frame.loc[7, "REPRESENTATION"] = "PCA "
    table = read_losses(write(frame.to_csv(sep=";", decimal=",")))
    np.testing.assert_array_equal(table.losses, LOSSES)
    assert (table.tasks, table.names) == (("site 0", "site 1"), ("pca", "None"))
    assert table.hypotheses == ("0", "1", "2")


@given(order=st.permutations(range(1, len(FRAME))))
def test_row_order_does_not_matter(order):
    np.testing.assert_array_equal(read_losses(FRAME.iloc[[0, *order]]).losses, LOSSES)


def test_keys_in_the_index_and_under_other_names():
    indexed = FRAME.set_index(["task", "round", "representation", "hypothesis"])
    np.testing.assert_array_equal(read_losses(indexed).losses, LOSSES)
    renamed = FRAME.rename(columns={"task": "site", "loss": "error"})
    table = read_losses(renamed, columns={"task": "site", "loss": "error"})
    np.testing.assert_array_equal(table.losses, LOSSES)


def test_a_single_task_with_dates_out_of_order(write):
    text = (
        "date,expert,loss\n2025-02-01,b,0.1\n2025-02-01,a,0.2\n2025-01-09,a,0.3\n2025-01-09,b,0.4"
    )
    table = read_losses(write(text))
    assert table.losses.tolist() == [[0.4, 0.3], [0.1, 0.2]]
    assert (table.names, list(table.labels)) == (("b", "a"), ["2025-01-09", "2025-02-01"])


def test_dates_are_sorted_from_any_order():
    days = ["2025-03-01", "2025-01-01", "2025-02-01"]
    table = read_losses(pd.DataFrame({"date": days, "expert": "a", "loss": [0.3, 0.1, 0.2]}))
    assert table.losses.tolist() == [[0.1], [0.2], [0.3]]


@pytest.mark.parametrize(
    "rounds",
    [
        ["1.001", "999", "1.000"],
        ["13.02.2025", "20.01.2025", "01.02.2025"],
        ["2/13/2025", "1/20/2025", "2/1/2025"],
        ["1 Mar 2025", "2 Jan 2025", "1 Feb 2025"],
    ],
)
def test_rounds_are_sorted_in_local_spellings(write, rounds):
    rows = "".join(f"{one};a;0,{loss}\n" for one, loss in zip(rounds, "312", strict=True))
    assert read_losses(write("round;expert;loss\n" + rows)).losses.tolist() == [[0.1], [0.2], [0.3]]


def rounds_of(rounds):
    return list(read_losses(pd.DataFrame({"round": rounds, "expert": "a", "loss": 0.5})).labels)


def test_rounds_keep_the_order_of_their_type():
    assert rounds_of(pd.period_range("2025", periods=2, freq="Q")[::-1]) == ["2025Q1", "2025Q2"]
    months = pd.Categorical(["Feb", "Jan"], ["Jan", "Feb"], ordered=True)
    assert rounds_of(months) == ["Jan", "Feb"]


def test_dates_with_two_orders_must_come_in_one_of_them():
    days = ["01/02/2025", "02/01/2025", "03/01/2025"]
    assert rounds_of(days) == days
    with pytest.raises(ValueError, match="may have the day or the month first"):
        rounds_of(days[::-1])


def test_one_moment_in_two_spellings_is_one_round(write):
    text = "date,expert,loss\n2025-01-06,a,0.5\n2025-01-06 00:00,b,0.25\n"
    assert read_losses(write(text), blanks="asleep").losses.tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize("names", [("3.1", "3.10"), ("007", "010"), ("NA", "None")])
def test_names_keep_their_spelling(write, names):
    text = "round,expert,loss\n" + "".join(f"1,{name},0.5\n" for name in names)
    assert read_losses(write(text)).names == names


def test_days_without_a_year_are_not_sorted_as_numbers(write):
    table = read_losses(write("date,expert,loss\n31.10,a,0.5\n15.11,a,0.25\n"))
    assert list(table.labels) == ["31.10", "15.11"]


def test_a_stray_full_stop_is_pointed_out(write):
    with pytest.raises(ValueError, match=r"'gam' and 'gam\.' count as two names"):
        read_losses(write("round,expert,loss\n1,gam,0.5\n2,gam.,0.5\n"))


def test_rounds_may_count_on_across_tasks():
    frame = FRAME.assign(round=FRAME["round"] + 11 * (FRAME["task"] == "site 1"))
    np.testing.assert_array_equal(read_losses(frame).losses, LOSSES)


def test_each_representation_may_name_its_own_hypotheses():
    table = read_losses(
        FRAME.assign(hypothesis=FRAME.representation + FRAME.hypothesis.astype(str))
    )
    np.testing.assert_array_equal(table.losses, LOSSES)
    assert table.hypotheses[0] == "pca0 / None0"


def test_shorter_tasks_keep_their_lengths():
    short = FRAME[(FRAME["task"] == "site 1") | (FRAME["round"] <= 4)]
    table = read_losses(short.assign(loss=short.loss + 1), loss_range=(1, 2))
    expected = LOSSES + 1
    expected[0, 4:] = 1
    np.testing.assert_array_equal(table.losses, expected)
    assert (table.task_lengths.tolist(), table.awake) == ([4, 11], None)
    assert table.to_env().task_lengths.tolist() == [4, 11]
    assert any("tasks have 4 to 11 rounds" in note for note in table.notes)


def test_absent_cells_may_be_asleep():
    table = read_losses(FRAME.drop(index=10), blanks="asleep")
    assert np.argwhere(~table.awake).tolist() == [[0, 1, 1, 1]]


CELL = "task 'site 0', round '2', representation 'None', hypothesis '1'"


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(index=10), f"there is no loss for {CELL}"),
        (pd.concat([FRAME, FRAME.iloc[[10]]]), "line 134, .* '1' is already on line 12"),
        (FRAME.drop(index=range(6, 12)), "task 'site 0' has no round '2'"),
        (FRAME.drop(columns="round"), "has no 'round' column"),
        (
            FRAME.assign(loss=FRAME.loss.mask(FRAME.index == 5, 7)),
            "line 7, column 'loss': the loss 7",
        ),
        (
            FRAME.assign(task=FRAME.task.mask(FRAME.index == 5)),
            "line 7, column 'task': the cell is",
        ),
    ],
    ids=["missing", "duplicated", "skipped round", "no column", "out of range", "no task"],
)
def test_faults_are_named(write, frame, message):
    with pytest.raises(ValueError, match=rf"losses\.csv.*{message}"):
        read_losses(write(frame.to_csv(index=False)))


def test_a_missing_cell_is_named_by_the_tables_own_headers():
    frame = pd.DataFrame({"step": [1, 1, 2], "expert": [*"aba"], "loss": 0.5})
    with pytest.raises(ValueError, match="no loss for step '2', expert 'b'"):
        read_losses(frame)
