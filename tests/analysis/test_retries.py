"""A failure that the script gets past is a note. One that it only skips is not."""

import contextlib

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass

from tests.support import models


def branching():
    return models.Apply(lambda x: x if x.sum() > 0 else -x)


def severities(session):
    failed = {record.id for record in session.find(status="failed")}
    return [it.severity for it in session.findings if it.record in failed]


def test_an_export_of_another_model_is_no_retry(session):
    with contextlib.suppress(Exception):
        models.export(branching())
    models.export(torch.nn.Linear(8, 8))
    assert severities(session) == ["error"]


def test_a_lowering_that_succeeds_without_a_pass(session):
    class Broken(ExportPass):
        def call(self, graph_module):
            raise NotImplementedError("no such operator")

    for passes in ([Broken()], []):
        with contextlib.suppress(Exception):
            models.to_xnnpack(models.export(), transform_passes=passes)
            break
        assert severities(session) == ["error"]
    [found] = [it for it in session.findings if it.code == "passes.raised"]
    assert found.severity == "note" and "`to_edge_transform_and_lower` then succeeded" in found.detail


@pytest.mark.parametrize(("retried", "severity"), [(True, "note"), (False, "error")])
def test_an_inference_that_is_made_again_or_only_skipped(session, retried, severity):
    method = models.load(to_edge(models.export()).to_executorch())
    for x in (torch.ones(3, 4).double(), torch.ones(3, 4)):
        try:
            method.execute([x])
        except (RuntimeError, ValueError):
            if retried:
                method.execute([x.float()])
    assert severities(session) == [severity]
