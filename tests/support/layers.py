"""Lower a model, and read its table of layers."""

import torch

from observatory.analysis.layers import newest_layers
from tests.support.models import to_xnnpack


def lower(model, *inputs, **options):
    return to_xnnpack(torch.export.export(model, inputs)).to_executorch(**options)


def table_of(session):
    assert session.records
    return newest_layers(session)


def rows_of(session):
    return {row.path: row for row in table_of(session).rows}
