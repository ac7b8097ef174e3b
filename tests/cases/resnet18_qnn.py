import timm
import torch
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils.utils import (
    generate_htp_compiler_spec,
    generate_qnn_executorch_compiler_spec,
    to_edge_transform_and_lower_to_qnn,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)

# timm starts each block's last norm at zero, which would switch half of the untrained network off.
model = timm.create_model("resnet18", num_classes=10, zero_init_last=False).eval()
x = torch.randn(1, 3, 32, 32)

prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), QnnQuantizer())
prepared(x)
converted = convert_pt2e(prepared)

spec = generate_qnn_executorch_compiler_spec(
    soc_model=QcomChipset.SM8650,
    backend_options=generate_htp_compiler_spec(use_fp16=False),
)
program = to_edge_transform_and_lower_to_qnn(converted, (x,), spec).to_executorch()
print(f"{len(program.buffer)} bytes")
