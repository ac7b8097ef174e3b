"""Pretrained MobileNetV3 with XNNPACK's default int8, on crops of three photographs."""

import timm
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from observatory import testbed

SIZE, BATCH = 128, 6


def crops():
    batch = []
    for at in torch.randperm(len(photographs))[:BATCH]:
        side = int(torch.randint(SIZE, 224, ()))
        top, left = torch.randint(225 - side, (2,))
        crop = photographs[at][..., top : top + side, left : left + side]
        batch.append(torch.nn.functional.interpolate(crop, SIZE, mode="bilinear"))
    return torch.cat(batch)


torch.set_grad_enabled(False)
model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
torch.manual_seed(0)
photographs = testbed.photographs()
calibration, samples = [crops() for _ in range(3)], [crops() for _ in range(15)]

quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
prepared = prepare_pt2e(torch.export.export(model, (calibration[0],)).module(), quantizer)
for batch in calibration:
    prepared(batch)
exported = torch.export.export(convert_pt2e(prepared), (calibration[0],))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")

agrees = torch.cat([method.execute([it])[0].argmax(-1) == model(it).argmax(-1) for it in samples])
print(f"top-1 agreement {agrees.double().mean():.1%}")
