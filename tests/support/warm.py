"""Imported once by the fork server, so that no script that a test runs pays for imports."""

import contextlib
import gc
import importlib

import torch

from observatory import testbed
from observatory.backends.xnnpack import Xnnpack
from observatory.pipeline.running.patterns import skip_needless_tracing
from observatory.recording import catalog
from observatory.recording.torch_shortcuts import skip_repeated_lookups
from tests.support import garbage

with contextlib.suppress(testbed.Unavailable):
    testbed.qnn()
    # Not its quantizer, which registers kernels that a script may have to do without.
    import executorch.backends.qualcomm.utils.utils

import executorch.backends.xnnpack.quantizer.xnnpack_quantizer  # noqa: F401
import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

garbage.collect_seldom()
skip_repeated_lookups()
Xnnpack().skip_needless_work()
skip_needless_tracing()

# A first lowering spends seconds on imports of its own.
_exported = torch.export.export(torch.nn.Linear(2, 2).eval(), (torch.ones(1, 2),))
to_edge_transform_and_lower(_exported, partitioner=[XnnpackPartitioner()]).to_executorch()

for _name in catalog.names():
    catalog.load(_name)
for _name in (
    "cli",
    "commands.run",
    "commands.fix",
    "commands.prove",
    "lenses.accuracy.replay",
    "lenses.cures.search",
    "patching.editor",
    "pipeline.keeping.tracker",
):
    importlib.import_module(f"observatory.{_name}")
gc.freeze()  # A collection in a fork would touch, and so copy, every page of the server.
