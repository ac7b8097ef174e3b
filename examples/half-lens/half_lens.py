"""Would the program be smaller in float16, and still right? A trial answers that, and the user's run is untouched."""

from dataclasses import dataclass, replace

from observatory.lens import Budget, Criterion, Edit, Finding, Lens, Snippet, pipeline_of, size, trial


class InFloat16(Edit):
    """The model, its example and each inference's inputs, in half precision."""

    def apply(self, pipeline):
        def change(call):
            if call.name != "export":
                return call
            model = Snippet("$model.half()").applied(model=call.value("mod"))
            return call.with_arguments(mod=model, args=tuple(map(halved, call.value("args"))))

        calls = (replace(call, inputs=list(map(halved, call.inputs))) for call in pipeline.inferences)
        return replace(pipeline.rewritten(change), inferences=tuple(calls))

    def __str__(self):
        return "the model in float16"


def halved(value):
    return value.half() if getattr(value, "is_floating_point", bool)() else value


class HalfLens(Lens):
    name = "half"
    needs = ("kept pipeline", "program")

    @dataclass
    class Config:
        least_db: float = 40.0
        seconds: float = 60.0

    def __init__(self):
        self.waiting = []

    def on_record(self, step):
        if step.kind == "program" and step.status == "ok":
            self.waiting.append(step.id)

    def flush(self):
        budget = Budget(self.config.seconds)
        while self.waiting:
            program = self.session.record(self.waiting.pop())
            if pipeline := pipeline_of(self.session, program):
                criterion = Criterion(least_db=self.config.least_db, most_size=0.75 * program.data["size"])
                verdict = trial(pipeline, [InFloat16()], criterion, budget)
                data = {"worth": verdict.sound, "outcome": str(verdict), "size": verdict.size}
                self.record("edge", "trial in float16", {**data, "was": program.data["size"]})

    def findings(self, session):
        for record in session.find(lens=self.name):
            if record.data["worth"]:
                yield Finding(
                    "half.smaller",
                    "note",
                    "export",
                    f"In float16 the program takes {size(record.data['size'])}, not {size(record.data['was'])}",
                    f"In a trial {record.data['outcome']}.",
                    "Export `model.half()`, and give it float16 inputs.",
                    record.id,
                )
