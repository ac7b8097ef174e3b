"""A lens that weighs each exported model. Once this package is installed, every session has it."""

from collections.abc import Iterator
from dataclasses import dataclass

from observatory.lens import Call, Finding, Hook, Lens, Session, Table, View, Where, hook, size


class WeightsLens(Lens):
    name = "weights"

    @dataclass
    class Config:
        budget_mb: float = 100.0

    @hook("torch.export:export")
    def export(self, call: Call) -> Hook:
        program = yield
        self.record("export", "weights", {name: weight.nbytes for name, weight in program.state_dict.items()})

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(lens=self.name):
            if (total := sum(record.data.values())) > self.config.budget_mb * 1e6:
                largest = max(record.data, key=record.data.get)
                yield Finding(
                    "weights.over-budget",
                    "warning",
                    "export",
                    f"The weights take {size(total)}, which is over budget",
                    detail=f"The largest is `{largest}`.",
                    fix="Quantize them, or raise `weights.budget_mb`.",
                    record=record.id,
                    where=Where(module=largest.rpartition(".")[0]),
                )

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(lens=self.name, last=1):
            yield Table("Weights", ["name", "bytes"], list(record.data.items()), bars=["bytes"])
