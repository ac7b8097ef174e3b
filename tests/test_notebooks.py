"""Each tutorial ends in asserts, so to run it is to test it."""

import json
import re

import nbformat
import pytest

from notebooks.refresh import TUTORIALS, WIDGET, run
from observatory import testbed

ABSOLUTE_PATH = re.compile(
    r"(?<![\w./<])/(?:home|Users|root|tmp|var|usr|opt|work|mnt)/|site-packages|[A-Z]:\\\\"
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def to_run(path):
    marks = [pytest.mark.qnn] if "testbed.qnn()" in path.read_text(encoding="utf-8") else []
    marks += [pytest.mark.arm] if "testbed.arm()" in path.read_text(encoding="utf-8") else []
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.mark.slow
@pytest.mark.parametrize("path", [to_run(path) for path in TUTORIALS])
def test_a_tutorial_proves_its_fix(path, tmp_path, request):
    if request.node.get_closest_marker("arm"):
        request.getfixturevalue("arm_runner")
    if "assert model.pretrained" in path.read_text(encoding="utf-8") and not testbed.resnet18().pretrained:
        pytest.skip("the pretrained weights cannot be fetched")

    notebook = run(path, tmp_path)

    assert code_cells(notebook)[-1].execution_count == len(code_cells(notebook))
    assert "observatory-line" in json.dumps(outputs(notebook))


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_reads_well_without_a_kernel(path):
    notebook, text = nbformat.read(path, as_version=4), path.read_text(encoding="utf-8")
    cells = code_cells(notebook)

    nbformat.validate(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert outputs(notebook) and all(output.output_type != "error" for output in outputs(notebook))
    assert all(output.get("name") != "stderr" for output in outputs(notebook))
    assert WIDGET not in text and "widgets" not in notebook.metadata
    assert not ABSOLUTE_PATH.search(re.sub(r'"image/png": "[^"]*"', "", text))
    assert len(text) < 150_000
    assert "assert " in text.partition("## The proof")[2]
    for link in re.findall(r"\]\(([\w./-]+)\)", text):
        assert (path.parent / link).exists(), link


def test_the_tour_links_to_every_other_tutorial():
    tour, *others = TUTORIALS
    assert len(others) == 12
    assert all(f"({other.name})" in tour.read_text(encoding="utf-8") for other in others)


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_no_view_in_a_tutorial_was_overtaken_by_a_later_cell(path):
    views = [
        it.data["text/html"]
        for it in outputs(nbformat.read(path, as_version=4))
        if "text/html" in it.get("data", {})
    ]
    for view in views:
        assert "Since replaced" not in view
        assert not (
            "first leaves the float model" in view and re.search("First departure</td><td[^>]*>none", view)
        )
