"""Tell the columns that label the rows from those that are experts."""

import re

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import is_missing, is_spoilt_number, is_value, text_of
from jaxll.data._tables.dates import is_date, time_of_day
from jaxll.data._tables.sheet import Sheet, name_key

_ALWAYS_LABEL = re.compile(r"date|date ?time|time ?stamp|datum|fecha|round|cutoff|unnamed: 0|#")
# These also name experts (columns A to T, a forecast from last week), so the values must agree.
_OFTEN_LABEL = re.compile(
    r"(t|n|k|idx|no\.?|nr|row|ds|step|trial|iter|iteration|epoch|period|task|second|minute|hour|day"
    r"|week|month|quarter|year|(.* )?(id|index|date|time))( \(.*\)| id| no\.?| number)?"
)
_SPELLINGS_STUDIED = 1000
_CELLS_STUDIED = 10**6
_ENOUGH_FOR_FRACTIONS = 10  # in fewer rows, forecasts often rise or fall throughout


def is_label_name(name: str) -> bool:
    return any(pattern.fullmatch(name_key(name)) for pattern in (_ALWAYS_LABEL, _OFTEN_LABEL))


def tells_time(sheet: Sheet, column: int) -> bool:
    """Tell whether a column of labels may say when a row is, and not whose it is."""
    name, first = name_key(sheet.names[column]), sheet.cells[column].iloc[0]
    if sheet.holds_times(column) or is_date(first) or time_of_day(text_of(first)):
        return True
    return is_label_name(name) and not name.endswith("id") and name != "unnamed: 0"


def labels_rows(sheet: Sheet, column: int, *, is_excerpt: bool) -> bool | None:
    """Tell whether the column is a label and not an expert; None if it could be either.

    An excerpt, such as one day's rows, may be too short for a counter to have passed 1.
    """
    cells, name = sheet.cells[column], name_key(sheet.names[column])
    is_index = column < sheet.num_index_columns or (sheet.has_header and column == 0 and not name)
    if is_index or _ALWAYS_LABEL.fullmatch(name):
        return True
    if cells.dtype.kind not in "biuf" and (sheet.holds_times(column) or _is_text(cells, sheet.na)):
        return True
    is_letter = len(name) == 1 and name.isalpha()
    is_in_a_run = is_letter and sheet.matching(chr(ord(name) - 1))  # expert K, after J
    is_named = _OFTEN_LABEL.fullmatch(name) and not is_in_a_run
    if not (is_named or column == 0):
        return False
    values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    values = values[np.isfinite(values)]  # one gap must not turn a counter into an expert
    if not len(values):
        return False
    whole, steps = bool(np.all(values % 1 == 0)), np.diff(values)
    rises = len(values) > 2 and bool(np.all(steps > 0))
    if not is_named:
        if not (whole and rises) or len(sheet.names) < 2:
            return False
        is_row_number = len(values) > 9 and values[0] in (0, 1) and np.all(steps == 1)
        return bool(is_row_number or _other_numbers(sheet, column).abs().max() <= 1)
    if rises and (column == 0 or len(values) > 9):
        return True
    if not (whole and (is_excerpt or values.max() > 1 or values.tolist() == [0, 1])):
        return (whole or None) if name == "index" else False
    if name == "index" or _counts(values):
        return True
    # Whole numbers in no order: codes, if they are unlike the rest, or else perhaps an expert.
    rest = _other_numbers(sheet, column)
    if rest.min() <= np.median(values) <= rest.max():
        return False if is_letter else None
    return None if is_letter else True


def _is_text(cells: pd.Series, na: frozenset[str]) -> bool:
    spellings = cells.dropna().unique()[:_SPELLINGS_STUDIED]
    filled = [cell for cell in spellings if not (is_missing(cell) or text_of(cell) in na)]
    return bool(filled) and not any(map(is_value, filled))


def _counts(values: np.ndarray) -> bool:
    """Tell whether they never turn back, mostly take one step, or fill an even grid."""
    steps = np.diff(values)
    steps = steps[steps != 0]
    if (steps > 0).all() or (steps < 0).all():
        return True
    if np.unique(steps, return_counts=True)[1].max() > 0.6 * len(steps):
        return True
    grid, counts = np.unique(values, return_counts=True)
    return bool(np.ptp(counts) == 0 and np.ptp(np.diff(grid)) == 0)


def _other_numbers(sheet: Sheet, column: int) -> pd.Series:
    """Return the first rows' numbers in the columns that nothing marks as labels."""
    named = (j for j, name in enumerate(sheet.names) if len(name) > 1 and is_label_name(name))
    others = [j for j in sheet.cells.columns.drop([column, *named]) if not sheet.holds_times(j)]
    cells = sheet.cells.head(1000)[others].to_numpy(object).ravel()
    return pd.Series(pd.to_numeric(cells, errors="coerce")).astype(float)


def refuse_doubtful(sheet: Sheet, doubtful: list[int]) -> None:
    if doubtful:
        raise sheet.error(
            f"{', '.join(map(sheet.title, doubtful[:10]))} could be a label, such as a code or a "
            "counter; name each label with index, or list the experts with experts"
        )


def refuse_numbers_with_units(sheet: Sheet, column: int, *, is_excerpt: bool) -> None:
    """Refuse a column of `0.5 kg` or `#DIV/0!`, which was meant as an expert and not as labels."""
    cells = sheet.cells[column]
    first = text_of(cells.iloc[cells.notna().argmax()])
    # In a table of one row, text after the first column is as likely a typo as a remark.
    is_lone = len(cells) == 1 and column >= max(1, sheet.num_index_columns) and not is_date(first)
    is_lone &= not is_excerpt
    if (is_lone or is_spoilt_number(first)) and not is_label_name(sheet.names[column]):
        sheet.numbers(column, allow_blanks=True)


def are_integers(sheet: Sheet, columns: list[int]) -> np.ndarray:
    return np.array([dtype.kind in "iu" for dtype in sheet.cells.dtypes])[columns]


def doubtful_experts(
    values: np.ndarray, is_integer: np.ndarray, target: np.ndarray | None
) -> np.ndarray:
    """Find the columns that look like a code or a counter: patterned, and unlike the rest."""
    rows = slice(max(100, _CELLS_STUDIED // values.shape[1]))
    table = pd.DataFrame(values[rows])  # whose sums pass over blanks
    if len(table) < 4:
        # No pattern shows yet, but a whole number far above all the fractional ones stands out.
        far = 20 * (1 + table.loc[:, ~is_integer].abs().max().max())
        return np.flatnonzero(is_integer & (table.abs().min() > far) & (target is not None))
    is_patterned = are_patterned(values[rows])
    if len(table) < _ENOUGH_FOR_FRACTIONS:
        is_patterned &= is_integer
    if target is None:
        is_whole = ~(table % 1 > 0).any()
        is_apart = is_whole & (table.max() > max(1, table.loc[:, ~is_whole].max().max()))
        is_doubtful = is_patterned & is_apart & (not is_whole.all())
    else:
        truth = pd.Series(target[rows])
        errors = table.sub(truth, axis="index")
        size = errors.abs().mean()
        follows = (size <= 3 * size.min()) | (errors.std() < 0.99 * truth.std())
        # A mean, a zero or a choice of two levels is a forecast, if a crude one.
        takes_three_values = ((table > table.min()) & (table < table.max())).any()
        is_near = table.min().between(truth.min(), truth.max()) | (table.min() == 0)
        is_crude = ~is_integer & ~takes_three_values & is_near
        is_odd = (is_patterned & ~is_crude) | (is_integer & (truth % 1 > 0).any())
        is_doubtful = is_odd & ~follows & (truth.nunique() > 1)
    return np.flatnonzero(is_doubtful)


def are_patterned(values: np.ndarray) -> np.ndarray:
    """Mark the columns that never turn back, or count in one step and start again."""
    steps = np.diff(values, axis=0)
    is_usual = np.isclose(steps, steps.max(0), atol=0) | np.isclose(steps, steps.min(0), atol=0)
    return (steps >= 0).all(0) | (steps <= 0).all(0) | (is_usual | (steps == 0)).all(0)
