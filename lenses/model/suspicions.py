"""Test values that a program seems to lack. They count only if the model gives another result with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from observatory.lens import confined
from observatory.schema.model import LeftOut

if TYPE_CHECKING:
    from observatory.pipeline.keeping import ModelCopy, Stage

_REPLAY_SECONDS = 60
"""The replay is a few calls of the model, and only a run that is under suspicion waits for it."""
_MOST_TRIED_ALONE = 8
"""More numbers than this are one setting of every layer."""


@dataclass
class Suspicion:
    export: int
    data: LeftOut
    values: dict[str, Any]
    """These are the tensors or numbers that the user meant the model to have, by their paths in it."""
    inputs: list[Any] | None = None
    """These are the inputs of a call of the program. Without them, the export's example is taken."""

    def confirmed(self, stage: Stage) -> Suspicion | None:
        """Returns the part of it that changes the model's result, if any does."""
        inputs = self.inputs or stage.example
        if not (stage.models and inputs):
            return None
        for names, gap in confined(lambda: self._effects(stage.models[0], inputs), _REPLAY_SECONDS).results:
            numbers = {name: it for name, it in self.data.numbers.items() if name in names}
            data = replace(self.data, names=names, numbers=numbers, gap=gap)
            return replace(self, data=data, values={name: self.values[name] for name in names})
        return None

    def _effects(self, model: ModelCopy, inputs: list[Any]) -> Iterator[tuple[list[str], str]]:
        import torch

        from observatory.pipeline.judging import unexplained

        def run(names: list[str]) -> tuple[list[Any], set[str]]:
            """Returns the outputs, and the numbers that the call has changed. Those are state, and no settings."""
            running = model.start()
            running.set_values({name: self.values[name] for name in names})
            before = numbers_of(running.module)
            torch.manual_seed(0)
            outputs = running(inputs)
            return outputs, {name for name, _ in before.items() ^ numbers_of(running.module).items()}

        torch.set_grad_enabled(False)
        exported, state = run([])

        def matters(name: str) -> bool:
            outputs, changed = run([name])
            return name not in changed and unexplained(outputs, exported) is not None

        names = [name for name in self.values if name not in state]
        if self.data.numbers and len(names) <= _MOST_TRIED_ALONE:
            names = list(filter(matters, names))
        if names and (gap := unexplained(run(names)[0], exported)):
            yield names, gap.clause


def numbers_of(model: Any) -> dict[str, float]:
    """Returns the numbers in plain attributes. A flag is none, as one is often set for the export and then put back."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if type(value) in (int, float)
    }
