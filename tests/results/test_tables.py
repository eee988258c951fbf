import csv
import io
import pickle
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxll import Math, Result
from jaxll._results.tables import TextTable, interval_text
from jaxll._results.text import csv_table, csv_text, latex_text, markdown_text
from tests.results.examples import AWKWARD, from_regret, own_metrics, study

LEARNERS = ("a", "b", "c")


def cells(markdown):
    header, _, *rows = (line for line in markdown.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in (header, *rows)]


def bold(markdown):
    return [[cell.startswith("**") for cell in row[1:]] for row in cells(markdown)[1:]]


def race(means, seeds=6):
    """`means` is [learners, taus]. The seeds' luck is large, and shared."""
    rng = np.random.default_rng(0)
    shape = (*np.shape(means), seeds, 1)
    regret = np.array(means)[..., None, None] + rng.normal(size=shape) + 30 * rng.random(shape[2:])
    return from_regret(regret, axes=(("learner", LEARNERS), ("env.tau", range(shape[1]))))


def test_every_entry_lands_under_its_labels():
    regret = np.tensordot([100, 10, 1], np.indices((3, 2, 4)), 1)[..., None, None]
    axes = (("learner", LEARNERS), ("env.gap", (0, 1)), ("env.tau", range(4)))
    result = from_regret(regret, axes=axes)
    header, *rows = cells(result.to_markdown(rows="tau", columns="learner", best=None))
    assert header == ["env.gap", "env.tau", *LEARNERS] and len(rows) == 8
    assert rows[6] == ["1", "2", "12", "112", "212"]
    header, *rows = cells(result.mean().to_markdown(rows="learner"))
    assert (header[7], rows[2][7]) == ("gap = 1, tau = 2", "212")
    header, *rows = cells(result.to_markdown(rows=["tau", "learner"], columns="gap"))
    assert rows[3:5] == [["1", "a", "**1**", "**11**"], ["1", "b", "101", "111"]]
    assert result.to_latex(rows="learner", columns="tau").count(r"\addlinespace") == 1


def test_bold_follows_paired_tests_against_the_best():
    result = race(np.random.default_rng(1).uniform(0, 4, (3, 40)))
    final = result.regret[..., 0]
    for best, pick in (("lowest", np.argmin), ("highest", np.argmax)):
        leader = final[pick(final.mean(-1), 0), np.arange(40)]
        expected = ~(stats.ttest_rel(final, leader[None], axis=-1).pvalue < 0.05 / 2)
        assert 50 < expected.sum() < 110
        down = result.to_markdown(rows="learner", columns="tau", best=best)
        across = result.to_markdown(rows="tau", columns="learner", best=best)
        assert (bold(down), bold(across)) == (expected.tolist(), expected.T.tolist())
    assert "**" not in result.to_markdown()


def test_a_nan_is_shown_and_never_wins():
    result = race([[0, 0], [9, 9], [50, 50]])
    result.regret[0, 1, 2] = np.nan
    table = result.to_markdown(rows="learner")
    assert bold(table) == [[True, False], [False, True], [False, False]]
    assert cells(table)[1][2] == "NaN" and "NaN: some seed" in table


def test_tables_over_instances():
    result = race([[0, 40, 80], [1, 61, 71], [100, 141, 179]])
    table = result.to_markdown(rows="learner", over="tau")
    assert bold(table) == [[True], [True], [False]] and "3 values of env.tau" in table
    frame, runs = result.summary(over="tau"), result.regret[..., 0]
    of_instances, of_seeds = stats.sem(runs.mean(2), axis=1), stats.sem(runs.mean(1), axis=1)
    noise = runs - runs.mean(1, keepdims=True)
    in_both = noise.var(2, ddof=1).sum(1) / (2 * 18)
    np.testing.assert_allclose(frame.standard_error**2, of_instances**2 + of_seeds**2 - in_both)
    assert frame.num_instances.tolist() == [3] * 3


def test_a_table_has_one_style_of_interval():
    even = np.linspace(-1, 1, 30)[:, None]
    regret = np.stack([even, np.exp(4 * even), 0 * even])
    result = from_regret(regret, axes=(("learner", LEARNERS),))
    two_fields = Result._from_arrays(
        {"regret": even, "loss": regret[1]}, seeds=np.arange(30), save_at=[1], by_task=False
    )
    for shown in (result, result.mean(), result.differences(), two_fields):
        table = cells(shown.to_markdown())
        assert "±" not in str(table) and all(
            "[" in str(row) or "(" in str(row) for row in table[1:]
        )
    assert r"$0\ (-\infty, \infty)$" in result.to_latex()
    assert [row[1] for row in cells(result.select(learner=["a", "c"]).to_markdown())[1:]] == [
        "0.00 ± 0.23",
        "0 ± inf",
    ]


def test_a_metrics_own_axes_pivot_too():
    table = own_metrics().to_markdown(fields="a/b", rows="index1", columns="learner", best=None)
    header, *rows = cells(table)
    assert header[3:] == [r"b, a/b\[0\]", r"b, a/b\[1\]"] and rows[2][4].startswith("114 ±")


def test_labels_rename_and_only_math_is_typeset():
    labels = {"gap": Math(r"\Delta"), "=1+1": Math(r"50% of $|x|$ \$"), "learner": "rule_"}
    latex = study().to_latex(rows="learner", columns="gap", labels=labels)
    header, _, first, _, last = (" ".join(line.split()) for line in latex.splitlines()[3:8])
    assert header == r"rule\_ & $\Delta$ = 0.1 & $\Delta$ = 0.2 \\"
    assert first.startswith(r"50\% of $|x|$ \$ & $\mathbf{20 \pm 21}$")
    assert last.startswith(r"\$x\$ & $2020")
    pairs = cells(study().differences().to_markdown(rows="pair", labels=labels))
    assert pairs[2][0] == r"50% of $\vert{}x\vert{}$ \$ - \$x\$"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "gap", "columns": "env.gap"}, "name an axis twice"),
        ({"rows": "tau"}, "no axis 'tau'"),
        ({"rows": "gap", "over": "gap"}, "no axis 'gap'"),
        ({"rows": "gap", "best": "max"}, "best must be"),
        ({"labels": ["a"]}, "labels must map"),
        ({"fields": ["meta_weights", "regret"], "columns": "representation"}, "regret lacks"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        study().to_latex(**options)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)
def test_latex_compiles_and_prints_the_names(tmp_path):
    names = ("[a]", "*b", r"\input{c}", "50% & $d$ #1", "--e", "<f|g>", "η≤λ", "größe")
    regret = np.random.default_rng(0).exponential(size=(8, 4, 9, 1)) ** 3
    regret *= np.array([1e-20, 1e20, np.nan, 0])[:, None, None]
    result = from_regret(regret, axes=(("learner", names), ("env.tau", range(4))))
    table = result.to_latex(rows="learner", labels={"tau": Math(r"\tau^*")})
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{table}\\end{{document}}", "utf-8")
    options = {"cwd": tmp_path, "check": True, "capture_output": True, "encoding": "utf-8"}
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"], **options)
    printed = re.sub(r"\s", "", subprocess.run(["pdftotext", "t.pdf", "-"], **options).stdout)
    assert [name for name in names[:-1] if name.replace(" ", "") not in printed] == []


def test_tables_keep_text_as_text(tmp_path):
    result = study().select(gap=0.1)
    result.to_csv(tmp_path / "all.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "all.csv").read_text("utf-8"))))
    assert {row["learner"] for row in rows} == {"'=1+1", *AWKWARD[1:]}
    assert rows[0]["meta_regret"] == "-99.75"
    latex = result.to_latex(fields="regret").splitlines()
    assert latex[1] == r"\begin{tabular}{lr}"
    assert " ".join(latex[6].split()) == r"a\_b \& 50\% & $1020 \pm 21$ \\"
    assert latex[7].startswith(r"\$x\$")
    assert "| \\$x\\$ " in result.to_markdown()
    assert "2020 ± 21" in repr(result)


def test_escapes():
    cells = ["=A1", " @x", "+cmd", "-1+2", "-1.5e3", "a=b", -2]
    assert [*map(csv_text, cells)] == ["'=A1", "' @x", "'+cmd", "'-1+2", "-1.5e3", "a=b", -2]
    assert latex_text("\\x{~}\n[") == r"{\textbackslash}x\{{\textasciitilde}\} {[}"
    assert markdown_text("a|b *c* _d_ e_f <i>") == r"a\|b \*c\* \_d\_ e_f \<i\>"


def test_csv_keeps_arrow_text_and_line_breaks_inside_their_cells():
    text = pd.ArrowDtype(pytest.importorskip("pyarrow").string())
    frame = pd.DataFrame({"a": pd.array(["=1"], text), "b": ["x\r=2"]})
    assert csv_table(frame) == 'a,b\n\'=1,"x\n=2"\n'


def test_latex_prints_what_was_typed():
    assert latex_text("η≤Λ") == r"\ensuremath{\eta}\ensuremath{\leq}\ensuremath{\Lambda}"
    assert latex_text("--e\u0301") == r"-\kern0pt{}-é"
    rows = [["-inf"], [interval_text(1e30, 0.9e30, 1.1e30)]]
    latex = TextTable(["regret"], rows, 0, "").latex()
    assert r"$-\infty$" in latex
    assert r"$1.00 \times 10^{30} \pm 1.00 \times 10^{29}$" in latex


def test_labels_align_left_and_numbers_right():
    table = TextTable(["who", "n"], [["a long name", "1"], ["b", "12345"]], 1, "Note.")
    assert table.plain().splitlines() == [
        "who              n",
        "a long name      1",
        "b            12345",
        "Note.",
    ]
    assert table.markdown().splitlines()[:3] == [
        "| who         |     n |",
        "|:------------|------:|",
        "| a long name |     1 |",
    ]


def test_a_pickled_pair_can_still_be_renamed():
    paired = pickle.loads(pickle.dumps(race([[0], [1], [2]]).differences()))
    assert cells(paired.to_markdown(labels={"a": "first"}))[1][0] == "first - b"


def test_rounding_follows_the_interval():
    assert interval_text(12.3456, 12.2226, 12.4686) == "12.35 ± 0.12"
    assert interval_text(2197.3, 2000, 2300) == "2197 [2000, 2300]"
    assert interval_text(-0.0001, -1.5001, 1.4999) == "0.0 ± 1.5"
    assert interval_text(120.82081, 120.82080, 120.82083) == "120.821"
    tiny = from_regret(np.array([[1.0], [1.1], [1.2]]) * 1e-12).mean().to_latex()
    assert r"$1.10 \times 10^{-12} \pm 2.48 \times 10^{-13}$" in tiny
