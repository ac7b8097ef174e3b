"""Run a model in PyTorch with any mix of precisions, without quantizing it again for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from observatory.lens import Pipeline
from observatory.pipeline import Outputs, Sample
from observatory.pipeline.editing import TunableLayer

Form = Any
"""This is the whole model as one setting quantizes it. Only the mixer that made it knows more."""


class Mixer(Protocol):
    layers: list[TunableLayer]
    """These are the layers that the user's setting quantizes, in order."""
    own: Form

    def form_of(self, edited: Pipeline) -> Form:
        """Quantizes for real, as that pipeline does."""
        ...

    def halves(self, form: Form, layer: TunableLayer) -> tuple[Form | None, Form | None]:
        """Returns the layer with only its weights quantized, and with only its activations. Either is None where it has
        none."""
        ...

    def stored_bits(self, form: Form, layer: TunableLayer) -> int:
        """Returns the bits of a layer's weights. A level's name does not tell: QNN's 16a8w gives an embedding 16
        bits."""
        ...

    def run(self, forms: Mapping[TunableLayer, Form], calls: Sequence[Sample]) -> Outputs:
        """Runs the calls with each of these layers as it is in its form, and the others in float."""
        ...
