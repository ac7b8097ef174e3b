"""Provide a real model and real inputs. torch is imported only when one is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def resnet18() -> torch.nn.Module:
    """Returns ResNet-18 in eval mode with timm's ImageNet weights. Offline it has seeded ones, and says so."""
    from observatory.testbed import resnet

    return resnet.resnet18()


def photographs(size: int = 224) -> list[torch.Tensor]:
    """Returns nine batches of one, normalised for ImageNet: three crops of scikit-learn's and matplotlib's photos."""
    from observatory.testbed import resnet

    return resnet.photographs(size)
