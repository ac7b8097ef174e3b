"""Lower the float model to XNNPACK, as a first try would. This is what `fix` is given."""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from models import MODELS, SEEN

model, inputs = MODELS[sys.argv[1]]()
exported = torch.export.export(model, (inputs[0],))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
Path("ours.pte").write_bytes(program.buffer)

method = Runtime.get().load_program("ours.pte").load_method("forward")
for x in inputs[:SEEN]:
    method.execute([x])
