import io

import pytest
from rich.console import Console

import observatory
from observatory.schema.views import Table
from observatory.views import terminal
from observatory.views.source import lens_views


def printed(views, width):
    out = Console(file=io.StringIO(), width=width)
    terminal.print_views(out, views)
    return out.file.getvalue()


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_a_column_is_whole_or_is_named_as_left_out(width):
    headings = ["name", *(f"figure{index}" for index in range(12))]
    rows = [[f"layer{row}", *(-123456 - 100 * row - index for index in range(12))] for row in range(2)]
    table, _, remark = printed([Table("Wide", headings, rows)], width).partition("A wider terminal")
    assert max(map(len, table.splitlines())) <= width and "-123,456" in table
    for heading, number in zip(headings[1:], rows[1][1:], strict=True):
        assert (f"{number:,}" in table) != (heading in remark.replace(";", " ").replace(".", " ").split())


def test_a_change_keeps_to_one_line_at_eighty_columns():
    headings = ["layer", "change", "bytes", "stored as", "computes in", "runs on"]
    rows = [
        ["layer4.1.conv1", "changed", "2.36 MB → 9.44 MB", "int8 → float32", "int8 → float32", "XNNPACK"],
        ["fc", "changed", "513 kB → 520 kB", "int8", "int8 → dynamic int8", "XNNPACK"],
    ]
    lines = printed([Table("Layers that changed", headings, rows)], 80).splitlines()
    for row in rows:
        assert any(all(cell in line for cell in (row[0], *row[2:5])) for line in lines)
    assert "In every row above: change: changed; runs on: XNNPACK." in lines


def test_eighty_columns_hold_what_matters_of_accuracy_and_quantization(record_case):
    session = observatory.open(record_case("ok_xnnpack_int8_conv"))[-1]
    [ladder] = session.find("ladder")
    assert f"{ladder.data['sqnr']:.4g}" in printed(lens_views(session, "accuracy"), 80).split()
    assert {"-128", "SQNR,", "adaptive_avg_pool2d"} <= set(
        printed(lens_views(session, "quantization"), 80).split()
    )


def test_show_leads_with_the_scorecard(record_case):
    out = Console(file=io.StringIO(), width=80)
    terminal.print_session(out, observatory.open(record_case("ok_xnnpack_int8_conv"))[-1])
    verdict, *figures = out.file.getvalue().partition("\n\n")[0].splitlines()
    assert "no findings" in verdict
    assert [line.split()[0] for line in figures] == ["accuracy", "delegation", "size", "memory", "latency"]
