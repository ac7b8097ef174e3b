"""What the judge reads from the two sides of a changed file."""

from textwrap import indent

import pytest

from observatory.proving.changes import ChangedSource

BEFORE = """\
def scaled(x, rare):
    if rare:
        x = x + 1
        x = x * 2
    else:
        x = -x
    return round(
        x,
        2,
    )
"""


def source(own, other=""):
    return ChangedSource("net.py", own.encode(), other.encode())


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("        x = x + 1\n", "", [3]),
        ("        x = x * 2\n", "", [3]),
        ("x = x * 2", "# x = x * 2", [3]),
        ("x = -x", "pass", [6]),
        ("        2,\n", "", [7]),
        ("x = -x", "x = 0 - x", [6]),
        ("    else:", "    # Otherwise.\n    else:", []),
    ],
)
def test_the_statement_beside_removed_code_has_to_run(old, new, lines):
    patched = source(BEFORE.replace(old, new), BEFORE)
    assert [it.lineno for it in patched.statements_not_run(set())] == lines
    assert patched.lines_of_helpers() == set(lines)


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("        x = -x\n    return", "        x = -x\n        return", [7]),
        (BEFORE.partition("\n")[2], "    with quiet():\n" + indent(BEFORE.partition("\n")[2], "    "), [2]),
        (BEFORE, BEFORE.replace("    ", "\t"), []),
    ],
    ids=["into a branch", "under a new head", "tabs for spaces"],
)
def test_indentation_counts_only_where_it_moves_a_line_to_another_block(old, new, lines):
    patched = source(BEFORE.replace(old, new), BEFORE)
    assert [it.lineno for it in patched.statements_not_run(set())] == lines


def test_a_negative_number_keeps_its_sign():
    assert source("y = torch.where(ids == -100, 0, ids)\n").thresholds() == [-100]
    [(strict, _)], [(lax, _)] = (source(f"assert sqnr > {least}\n").checks() for least in (30, -30))
    assert strict != lax


@pytest.mark.parametrize(("test", "checks"), [("ok", 1), ("ok or lax", 1), ("ok or True", 0), ("True", 0)])
def test_an_assertion_that_cannot_fail_is_no_check(test, checks):
    assert len(list(source(f"assert {test}\n").checks())) == checks


@pytest.mark.parametrize(
    ("before", "is_as_strict"),
    [
        ("LIMIT = 1\nassert error < LIMIT, f'over {LIMIT}'\n", False),
        ("LIMIT, other = 1, 5\nif error > LIMIT:\n    raise ValueError\n", False),
        ("def check(error, limit=1):\n    assert error < limit\n", False),
        ("def check(error, limit):\n    assert error < limit\ncheck(e, limit=1)\n", False),
        ("LONGEST = 1\nrows = Dim('rows', max=LONGEST)\nassert n <= LONGEST\n", True),
        ("rows = Dim('rows', max=1)\nassert max(errors) < 0.5\n", True),
    ],
)
def test_a_limit_may_stand_behind_a_name(before, is_as_strict):
    [(old, _)], [(new, _)] = (source(it).checks() for it in (before, before.replace("1", "9")))
    assert (old == new) == is_as_strict
