"""Run a model in PyTorch with any mix of precisions, without quantizing it again for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from observatory.lens import Pipeline
from observatory.pipeline import Outputs, Sample
from observatory.pipeline.editing import TunableLayer

Form = Any
"""The whole model as one setting quantizes it. Only the mixer that made it knows more."""


class Mixer(Protocol):
    layers: list[TunableLayer]
    """Those that the user's setting quantizes, in order."""
    own: Form

    def form_of(self, edited: Pipeline) -> Form:
        """Quantizes for real, as that pipeline does."""
        ...

    def halves(self, form: Form, layer: TunableLayer) -> tuple[Form | None, Form | None]:
        """With only the weights quantized, and with only the activations. None where the layer has no such thing."""
        ...

    def stored_bits(self, form: Form, layer: TunableLayer) -> int:
        """Of its weights. A level's name does not tell: QNN's 16a8w gives an embedding 16 bits."""
        ...

    def run(self, forms: Mapping[TunableLayer, Form], calls: Sequence[Sample]) -> Outputs:
        """Each layer as it is in its form, and the others in float."""
        ...
