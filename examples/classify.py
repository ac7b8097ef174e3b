"""Pretrained ResNet-18 on XNNPACK. It runs without an error, and its answer is wrong. `./dev demo` finds out why."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from observatory import testbed

model, photograph = testbed.resnet18(), testbed.photographs()[0]
frame = photograph.rot90(1, (2, 3)).contiguous()  # As a phone's sensor gives it: on its side.
image = frame.rot90(-1, (2, 3))

exported = torch.export.export(model, (image,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()

method = Runtime.get().load_program(program.buffer).load_method("forward")
[scores] = method.execute([image])
print(f"The program says class {scores.argmax()}, and PyTorch says {model(image).argmax()}.")
