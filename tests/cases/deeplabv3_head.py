"""Lower the head of torchvision's DeepLabV3-MobileNetV3 to QNN in fp16."""

import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils as qnn
from torchvision.models.segmentation.deeplabv3 import DeepLabHead

torch.manual_seed(0)
head = DeepLabHead(960, 21).eval()
spec = qnn.generate_qnn_executorch_compiler_spec(
    QcomChipset.SM8850, qnn.generate_htp_compiler_spec(use_fp16=True)
)
qnn.to_edge_transform_and_lower_to_qnn(head, (torch.randn(1, 960, 9, 9),), spec)
