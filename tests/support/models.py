"""Tiny models and pipelines that many tests share."""

from importlib.metadata import version

import pytest
import torch
from packaging.version import Version
from torch import nn

EXECUTORCH = Version(version("executorch")).release[:2]

needs_the_tracer = pytest.mark.skipif(EXECUTORCH < (1, 6), reason="older runtimes have no event tracer")
mended_in_1_7 = pytest.mark.skipif(EXECUTORCH >= (1, 7), reason="ExecuTorch 1.7 no longer has this fault")


class Net(nn.Module):
    """A stem, the block under test as `mix.1`, and a head."""

    def __init__(self, block=None):
        super().__init__()
        self.stem = nn.Linear(4, 8)
        self.mix = nn.Sequential(nn.Linear(8, 8), block or nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.mix(self.stem(x)))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def example():
    return (torch.linspace(-1, 1, 12).reshape(3, 4),)


def export(block=None, **options):
    torch.manual_seed(0)
    return torch.export.export(Net(block).eval(), example(), **options)


def to_xnnpack(exported, **options):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()], **options)


def with_a_delegates_ptd(model, folder, name):
    """Writes `name.pte`, and `name.ptd` with the weights of its XNNPACK delegate."""
    from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted

    module = torch.export.export(model.eval(), example()).module()
    delegate_external_constants_pass_unlifted(module, gen_tag_fn=lambda node: name)
    program = to_xnnpack(torch.export.export(module, example())).to_executorch()
    (folder / f"{name}.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(folder))
    return folder / f"{name}.pte", folder / f"{name}.ptd"


def qnn_spec(fp16=True, soc="SM8650", **options):
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    backend = utils.generate_htp_compiler_spec(use_fp16=fp16)
    return utils.generate_qnn_executorch_compiler_spec(QcomChipset[soc], backend, **options)


def to_qnn(model, inputs, spec=None, **options):
    from executorch.backends.qualcomm.utils.utils import to_edge_transform_and_lower_to_qnn

    return to_edge_transform_and_lower_to_qnn(model, inputs, spec or qnn_spec(), **options)


def load(program, method="forward"):
    return loaded(program.buffer, method)


def loaded(pte, method="forward"):
    from executorch.runtime import Runtime

    found = Runtime.get().load_program(pte).load_method(method)
    found.pte = pte  # On ExecuTorch 1.4 a method reads these bytes, but does not keep them alive.
    return found


def alarms(session):
    return [finding for finding in session.findings if finding.severity != "note"]


def finding(session, code):
    """The one finding with that code."""
    matching = [each for each in session.findings if each.code == code]
    assert len(matching) == 1, f"{code} is not once among {[each.code for each in session.findings]}"
    return matching[0]
