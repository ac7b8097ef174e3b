"""The code in a fix runs where it is pasted, and the fault is then gone."""

import pytest
import torch

from observatory.views.prose import blocks
from observatory.views.source import ViewSource
from tests.support.models import mended_in_1_7

QNN = """
import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils as qnn
spec = qnn.generate_qnn_executorch_compiler_spec(QcomChipset.SM8850, qnn.generate_htp_compiler_spec(use_fp16=True))
"""
LOWER = "edge = qnn.to_edge_transform_and_lower_to_qnn(net, (x,), spec, dep_table=order)\n"
TABLE = f"""{QNN}
from executorch.backends.qualcomm import _passes
net, x = torch.nn.Linear(4, 4).eval(), torch.ones(1, 4)
order = _passes.qnn_pass_manager.get_qnn_pass_manager_cls().get_passes_dependency_for_capture_program()
order[_passes.TagQuantIO] = [_passes.FoldQDQ]
""".strip()
DILATED = f"""{QNN}
net = torch.nn.Sequential(torch.nn.Conv2d(960, 4, 3, padding=36, dilation=36)).eval()
x, order = torch.randn(1, 960, 5, 5), None
"""
LIMITER = """
import torch

class Limiter(torch.nn.Module):
    def forward(self, x):
        if x.max() > 2:
            x = x / 2
        return x
"""
WATCHDOG = """
from observatory import testbed
open("model.pte", "wb").write(edge.to_executorch().buffer)
with testbed.device(soc_model="SM8850") as device:
    adb = device.simple_adb("model.pte")
    adb.push(inputs=[(x,)])
    device.inject("watchdog")
    adb.execute()
"""


def finding(notebook, code):
    return next(it for it in notebook.session.findings if it.code == code)


def code_in(found):
    [code] = [block.text for block in blocks(found.fix) if block.language == "python"]
    return code


def attempt(notebook, cell):
    notebook.shell.run_cell(cell, store_history=True)


@pytest.mark.qnn
@mended_in_1_7
def test_a_dropped_constraint_names_its_line_and_trying_an_order_records_nothing(notebook):
    notebook.run("%observatory start accuracy.enabled=false")
    notebook.run(TABLE)
    attempt(notebook, LOWER)
    found, session = finding(notebook, "passes.dropped-constraint"), notebook.session
    assert (found.where.file, found.where.line) == ("Cell In[4]", len(TABLE.splitlines()))

    count, [schedule] = session.count(), session.find("schedule")
    question = {"lens": "passes", "record": schedule.id, "arcs": schedule.data["default"]}
    assert not ViewSource([session]).answer("respond", {"session": 0, "question": question})["problem"]
    assert session.count() == count

    notebook.run(code_in(found))
    notebook.run("%observatory start accuracy.enabled=false")
    assert "no warnings" in notebook.run(LOWER)


@pytest.mark.qnn
def test_a_watchdog_leads_to_its_run_and_has_the_code_that_splits_the_layer(notebook):
    notebook.run("%observatory start accuracy.enabled=false")
    notebook.run(DILATED + LOWER)
    notebook.run(WATCHDOG, raises=RuntimeError)
    hazard, watchdog = (finding(notebook, code) for code in ("hazards.dilated-convolution", "adb.watchdog"))
    explorer = notebook.session.view()
    explorer.select(watchdog)
    assert (explorer.selected.kind, explorer.selected.status) == ("inference", "failed")

    assert code_in(watchdog) == code_in(hazard)
    notebook.run(code_in(hazard))
    notebook.run("%observatory start accuracy.enabled=false")
    assert "no warnings" in notebook.run(LOWER)


def test_a_model_in_an_earlier_cell_is_corrected_there_and_stays_as_it_is(notebook):
    export = "exported = torch.export.export(Limiter(), (torch.ones(3),))"
    notebook.run("%observatory start cures.automatic=true")
    notebook.run(LIMITER)
    code = notebook.shell.user_ns["Limiter"].forward.__code__
    attempt(notebook, export)
    [corrected] = notebook.session.fix().cells.values()
    assert notebook.shell.user_ns["Limiter"].forward.__code__ is code

    notebook.run(corrected)
    notebook.run(export)
    assert notebook.shell.user_ns["exported"].module()(torch.full((3,), 8.0)).tolist() == [4, 4, 4]
