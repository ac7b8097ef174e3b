"""A model trained with fake quantization, lowered as one of two methods."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

torch.manual_seed(0)
encoder = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(8, 4, 1))
decoder = nn.Sequential(nn.Flatten(), nn.Linear(4 * 6 * 6, 2)).eval()
images = torch.randn(4, 3, 8, 8)

config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_qat=True)
prepared = prepare_qat_pt2e(
    torch.export.export(encoder, (images,)).module(), xnnpack.XNNPACKQuantizer().set_global(config)
)
optimizer = torch.optim.SGD(prepared.parameters(), 0.01)
for _ in range(10):
    optimizer.zero_grad()
    (prepared(torch.randn_like(images)) - 1).square().mean().backward()
    optimizer.step()
converted = move_exported_model_to_eval(convert_pt2e(prepared))

methods = {
    "encode": torch.export.export(converted, (images,)),
    "decode": torch.export.export(decoder, (converted(images),)),
}
program = Runtime.get().load_program(
    to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()]).to_executorch().buffer
)
program.load_method("decode").execute(program.load_method("encode").execute([images]))
