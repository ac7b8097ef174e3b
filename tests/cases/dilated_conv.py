"""Lower an atrous pyramid to QNN in fp16."""

import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils as qnn


class Pyramid(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = torch.nn.ModuleList(
            torch.nn.Conv2d(960, 256, 3, padding=rate, dilation=rate, bias=False) for rate in (12, 24, 36)
        )

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], dim=1)


torch.manual_seed(0)
spec = qnn.generate_qnn_executorch_compiler_spec(
    soc_model=QcomChipset.SM8850,
    backend_options=qnn.generate_htp_compiler_spec(use_fp16=True),
)
edge = qnn.to_edge_transform_and_lower_to_qnn(Pyramid().eval(), (torch.randn(1, 960, 65, 65),), spec)
print(len(edge.to_executorch().buffer))
