"""Load ResNet-18 and a few photographs, without torchvision, which would pin the user's torch."""

from __future__ import annotations

import sys
from collections import OrderedDict

import torch
from torch import nn

_WEIGHTS = "timm/resnet18.a1_in1k"
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = (nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class ResNet18(nn.Sequential):
    pretrained = False

    def __init__(self) -> None:
        layers = OrderedDict(
            conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            bn1=nn.BatchNorm2d(64),
            act1=nn.ReLU(),
            maxpool=nn.MaxPool2d(3, 2, 1),
        )
        for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            layers[f"layer{number}"] = nn.Sequential(
                ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)
            )
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
        super().__init__(layers)


def resnet18() -> ResNet18:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = ResNet18()
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(_WEIGHTS, "model.safetensors"))
    except Exception as error:  # Each HTTP client has errors of its own for "no network".
        print(
            f"observatory: cannot fetch {_WEIGHTS} ({type(error).__name__}), so this ResNet-18 has seeded "
            "random weights.",
            file=sys.stderr,
        )
    else:
        model.load_state_dict(weights)
        model.pretrained = True
    model.eval()
    return model


def photographs(size: int = 224) -> list[torch.Tensor]:
    from matplotlib import cbook, image
    from sklearn.datasets import load_sample_images

    portrait = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    pictures = [*load_sample_images().images, image.imread(portrait)]
    mean, deviation = (torch.tensor(values).view(1, 3, 1, 1) for values in (_MEAN, _DEVIATION))
    batches = []
    for place in (0.5, 0.0, 1.0):
        for picture in pictures:
            pixels = torch.tensor(picture).permute(2, 0, 1)[None] / 255
            side = min(pixels.shape[2:])
            top, left = (int(place * (length - side)) for length in pixels.shape[2:])
            square = pixels[..., top : top + side, left : left + side]
            scaled = nn.functional.interpolate(square, size, mode="bilinear", antialias=True)
            batches.append(((scaled - mean) / deviation).contiguous())
    return batches
