"""Pretrained DINOv2-small on a photograph, to XNNPACK with int8 weights."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers import AutoModel

from observatory import testbed

model, photographs = AutoModel.from_pretrained("facebook/dinov2-small").eval(), testbed.photographs(112)
config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
quantizer = xnnpack.XNNPACKQuantizer().set_operator_type(torch.ops.aten.linear.default, config)
prepared = prepare_pt2e(torch.export.export(model, (photographs[0],)).module(), quantizer)
prepared(photographs[0])
exported = torch.export.export(convert_pt2e(prepared), (photographs[0],))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
embedding = Runtime.get().load_program(program.buffer).load_method("forward").execute([photographs[1]])[1]
assert torch.cosine_similarity(embedding, model(photographs[1]).pooler_output) > 0.9
