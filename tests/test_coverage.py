"""Every function and test that the table of coverage in docs/checking-theorems.md names exists."""

import functools
import re
from pathlib import Path

import jaxll

ROOT = Path(__file__).resolve().parents[1]


def rows():
    page = (ROOT / "docs" / "checking-theorems.md").read_text("utf-8")
    lines = page.split("\n## Coverage\n")[1].splitlines()
    cells = [line.split("|")[1:-1] for line in lines if line.startswith("|")][2:]
    return [
        (statement, re.findall("`(.*?)`", names), re.findall("`(.*?)`", tests))
        for statement, names, tests in cells
        if not statement.startswith(" **")
    ]


def test_each_statement_has_a_public_name_and_a_test_that_exist():
    assert rows()
    for statement, names, tests in rows():
        assert names and tests, statement
        for name in names:
            *parents, last = name.split(".")
            owner = functools.reduce(getattr, parents, jaxll)
            members = [*dir(owner), *getattr(owner, "__dataclass_fields__", ())]
            assert last in getattr(owner, "__all__", members), name
        for test in tests:
            path, function = test.split("::")
            assert f"\ndef {function}(" in (ROOT / path).read_text("utf-8"), test
