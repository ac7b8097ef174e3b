"""Report what is wrong with a generation, in the words of whoever wrote its loop or its `LlmConfig`."""

from __future__ import annotations

import functools
import re
import statistics
from collections.abc import Iterator
from dataclasses import replace

from observatory.formats import linking
from observatory.formats.logs import explanation
from observatory.formats.logs.reading import read
from observatory.formats.logs.runs import lines_of
from observatory.lens import Finding, Record, Session, Severity, Where, counted, fenced, listed
from observatory.lens_internals import Unchecked, exporter_of
from observatory.schema.exporters import CONTEXT_SETTING, llm_setting
from observatory.schema.gaps import FLOOR_DB, QUANTIZED, decibels, rank
from observatory.schema.generation import GENERATION, LOOP, Agreement, Generation
from observatory.schema.inference import MISSING_KERNEL
from observatory.schema.transforms import EXPORT_LLM, OPTIMUM

UNWRITTEN = "generation.state-unwritten"
OF_THE_LOOP = (
    "generation.position",
    "generation.context-full",
    "generation.prompt-too-long",
    "generation.tokenizer",
    "generation.missing-kernels",
    "generation.failed",
    "generation.device-differs",
)
"""The loop, the runner or the `LlmConfig` must change."""

_RECENT_GENERATIONS = 200
"""Findings are read after every cell, so a long evaluation is not read whole."""
_FEWEST_STEPS = 8
"""Drift sets the first quarter of the steps against the last, and each needs two."""
_FALL_DB = 12.0
"""This is two bits, which is more than the steps of a sound generation differ by."""
_DECODING_BEGAN = re.compile(r"Max new tokens resolved: (\d+), given pos_ (\d+)")


def findings(session: Session) -> Iterator[Finding]:
    for record in session.find(GENERATION, last=_RECENT_GENERATIONS):
        generation = _Generation(record)
        faults = [*generation.misplaced(), *generation.state(), *generation.tokenizer()]
        yield from faults
        yield from generation.failure()
        yield from generation.device()
        if not faults:
            yield from list(generation.drift()) or generation.departure()
        yield from generation.cut_off()


def unchecked(session: Session) -> Iterator[str]:
    for record in session.find(GENERATION, last=_RECENT_GENERATIONS):
        if why := record.data.get("unchecked"):
            how = "only partly" if record.data.get("steps") else "not"
            yield Unchecked(f"A generation was {how} compared with PyTorch: {why}.", record.id)


def origin_of(data: Generation) -> str:
    """Tells the first departure and where it comes from, in a sentence or two."""
    if (found := data.departure) is None:
        return ""
    step = data.steps[found.step]
    words = (
        f"The program first leaves the float model at token {found.step + 1} (position {step.position}), where it "
        f"takes that model's choice number {step.program[0].rank}."
    )
    if found.in_pytorch is False:
        return (
            f"{words} The model that was lowered does not, so the cause lies in the lowering or the runtime."
        )
    if found.layer:
        words += f" The error begins in `{found.layer}` ({decibels(found.layer_sqnr or 0)})."
    if found.cache:
        words += f" The first wrong cache entry is {found.entry} of `{found.cache}`."
    return words


class _Generation:
    def __init__(self, record: Record) -> None:
        self.record, self.data = record, record.read(Generation)

    def _finding(
        self, code: str, severity: Severity, stage: str, title: str, detail: str, fix: str
    ) -> Finding:
        return Finding(code, severity, stage, title, detail.strip(), fix, self.record.id, self.record.where())

    @functools.cached_property
    def _exporter(self) -> str:
        """A runner's program most likely comes from `export_llm`, wherever it was made."""
        is_from_elsewhere = self.data.made_by != LOOP and not self.data.program
        return EXPORT_LLM if is_from_elsewhere else exporter_of(self.record)

    @property
    def _uses_llm_config(self) -> bool:
        return self._exporter == EXPORT_LLM

    def misplaced(self) -> Iterator[Finding]:
        if (wrong := self.data.misplaced) is None:
            return
        harm = (
            "leaves entries of the cache unwritten, which attention then reads"
            if wrong.position > wrong.expected
            else f"overwrites entry {wrong.position} of the cache"
        )
        finding = self._finding(
            "generation.position",
            "warning",
            "device",
            "The position does not advance as the tokens do" + (": it stands still" if wrong.stuck else ""),
            f"Call {wrong.call} of `{self.data.method}` goes on from {counted(wrong.expected, 'token')}, so "
            f"`{wrong.input}` should be {wrong.expected}. It is {wrong.position}, which {harm}. "
            f"{counted(wrong.calls, 'call')} had a wrong position. {origin_of(self.data)}",
            "After each call, add the number of tokens that it was given: `position += tokens.shape[-1]`.",
        )
        calls = (it for it in self.record.children if it.id == wrong.record)
        yield replace(finding, where=next(calls, self.record).where())

    def state(self) -> Iterator[Finding]:
        data = self.data
        if data.prefilled_by:
            setting = llm_setting("multimethod.share_mutable_buffers", True)
            yield self._finding(
                "generation.state-not-shared",
                "warning",
                "edge",
                f"`{data.method}` reads a cache that it never wrote: the prompt went to `{data.prefilled_by}`",
                "The position goes on from one method to the other, but each has its own copy of the cache.",
                f"Set {setting}."
                if self._uses_llm_config
                else "Give the caches the same names in both methods, and give `to_executorch` a config with "
                "`MemoryPlanningPass(share_mutable_buffers=True)`.",
            )
        if data.unwritten:
            patterns = list(dict.fromkeys(name.rpartition(".")[2].lower() for name in data.unwritten))
            code = (
                "from executorch.exir import ExecutorchBackendConfig\n"
                "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass\n"
                f"config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass({patterns})])"
            )
            finding = self._finding(
                UNWRITTEN,
                "warning",
                "edge",
                f"`{data.method}` reads {listed(data.unwritten, 2)} before anything is written there",
                "In PyTorch it starts as zeros. Those are not in the .pte, and the runtime does not clear its memory. "
                "Started with other values, the same graph gives other logits.",
                f"Pass this config to `to_executorch`, so that the initial value is stored:\n{fenced(code, 'python')}",
            )
            module = data.unwritten[0].rpartition(".")[0] or None
            yield replace(finding, where=replace(finding.where, module=module))

    def tokenizer(self) -> Iterator[Finding]:
        size, wanted = self.data.tokenizer_size, self.data.vocabulary
        # A model's table is often padded, and a tokenizer may have a few special tokens beyond it.
        if size and wanted and not 0.9 * wanted <= size <= 1.01 * wanted:
            yield self._finding(
                "generation.tokenizer",
                "warning",
                "device",
                f"The tokenizer has {size:,} tokens, and the model {wanted:,}",
                "It belongs to another model, so the ids mean other words.",
                "Give the runner the tokenizer that came with the checkpoint.",
            )

    def device(self) -> Iterator[Finding]:
        if (step := self.data.device_differs) is not None:
            finding = self._finding(
                "generation.device-differs",
                "warning",
                "device",
                f"From token {step + 1} on, the device writes another text than its program does on the host",
                "Both decode greedily, and no token that is nearly the likeliest on the host has the device's text. "
                "So the cause lies in the device's runner, its kernels or its memory.",
                "Build the runner from the version of ExecuTorch that lowered the program. If it still differs, run "
                "it with no delegate, which tells the backend's kernels from the runner.",
            )
            yield replace(finding, caused_by=(UNWRITTEN, "program.initial-state-lost"))

    def failure(self) -> Iterator[Finding]:
        """A loop's failure is also the runtime lens's, which explains all but these."""
        data, log = self.data, self.record.log
        if self.record.status != "failed":
            return
        if kernels := list(dict.fromkeys(MISSING_KERNEL.findall(log))):
            yield self._missing_kernels(kernels)
        elif found := self._overrun(log):
            calls = (it for it in self.record.children if it.status == "failed")
            yield replace(found, where=next(calls, self.record).where())
        elif data.made_by != LOOP and ((reading := read(lines_of(log))).errors or data.failed_again):
            why = explanation.explain(reading)
            title = f"The generation failed: {why.words}"
            yield self._finding("generation.failed", "error", why.stage, title, why.detail, why.fix)

    def _overrun(self, log: str) -> Finding | None:
        data, call = self.data, self.data.overrun
        if call is None or not (self._exporter or data.made_by != LOOP or call.tokens <= (data.bound or 0)):
            return None  # Of a model that the user exported, the runtime lens names the dimension.
        if data.context and call.position + call.tokens > data.context - (data.made_by != LOOP):
            return self._context_full(
                "error", f"It was given {counted(call.tokens, 'token')} at position {call.position}."
            )
        if decoding := _DECODING_BEGAN.findall(log)[-1:] if self._got_to_decoding(log) else None:
            most, position = map(int, decoding[0])
            is_full = data.context and position + most > data.context
            why = f"After a prompt that ends at position {position}, the runner went on for up to {most} tokens."
            return self._context_full("error", why) if is_full else None
        is_refused = data.made_by == LOOP or "resiz" in log  # A runner feeds a static program token by token.
        return self._too_long(call.tokens) if is_refused and data.bound and call.tokens > data.bound else None

    def _got_to_decoding(self, log: str) -> bool:
        call = self.data.overrun
        ends = [int(position) for _, position in _DECODING_BEGAN.findall(log)]
        return bool(call and ends and ends[-1] > call.position)

    def _context_full(self, severity: Severity, what: str) -> Finding:
        context = self.data.context or 0
        larger = (
            f"set {llm_setting(CONTEXT_SETTING[self._exporter], 2 * context, self._exporter)}"
            if self._exporter
            else "export with a larger cache"
        )
        stop = (
            f"Stop the loop at position {context}"
            if self.data.made_by == LOOP
            else f"Keep the prompts and `max_new_tokens` within {context} tokens, call `reset()` between conversations"
        )
        return self._finding(
            "generation.context-full",
            severity,
            "device",
            f"The context of {context} tokens is full",
            f"The cache has {context} entries. {what}",
            f"{stop}, or {larger}.",
        )

    def _too_long(self, tokens: int) -> Finding:
        data = self.data
        if data.made_by == LOOP:
            how, split = "", f"Feed it in chunks of {data.bound}"
        else:
            how = " The runner cuts a prompt into chunks of `get_max_seq_len`, which is more than that."
            split = f"Give it to `prefill` in parts of up to {data.bound} tokens"
        larger = "export with a larger `max` for the tokens' `Dim`"
        if self._uses_llm_config:
            how = f" `export_llm` bounds it at `max_seq_length - 1`.{how}"
            larger = f"set {llm_setting('export.max_seq_length', max(data.context or 0, tokens + 1))}"
        elif self._exporter == OPTIMUM:
            larger = f"set {llm_setting('max_seq_len', tokens + 1, OPTIMUM)}"
        return self._finding(
            "generation.prompt-too-long",
            "error",
            "export",
            f"A prompt of {tokens} tokens is past the exported bound of {data.bound}",
            f"One call takes up to {data.bound} tokens.{how}",
            f"{split}, or {larger}.",
        )

    def _missing_kernels(self, kernels: list[str]) -> Finding:
        finding = self._finding(
            "generation.missing-kernels",
            "error",
            "device",
            f"The runner has no kernel for {listed(kernels, 3)}",
            "The program calls kernels that are not in the core runtime.",
            linking.advice_in_python(kernels) or linking.advice_for_kernel(kernels[0]),
        )
        return replace(finding, where=replace(finding.where, op=kernels[0]))

    def cut_off(self) -> Iterator[Finding]:
        if self.data.cut_off:
            yield self._context_full(
                "note", "The runner stopped there, whether or not the text was finished."
            )

    def drift(self) -> Iterator[Finding]:
        data = self.data
        if len(data.steps) < _FEWEST_STEPS:
            return
        quarter, floor = len(data.steps) // 4, FLOOR_DB[data.precision]
        early, late = _typical(data.steps[:quarter]), _typical(data.steps[-quarter:])
        # The logits of a real quantized model vary a lot in SQNR, so there the choices must suffer too.
        is_felt = data.precision != QUANTIZED or sum(it.departs for it in data.steps[-quarter:]) * 2 > quarter
        if not (late < floor <= early and late < early - _FALL_DB and is_felt):
            return
        knee = next(
            it
            for at, it in enumerate(data.steps)
            if _typical(data.steps[at : at + 3]) < floor > rank(it.sqnr)
        )
        finding = self._finding(
            "generation.drift",
            "warning",
            "device",
            f"The error grows with the position: from {decibels(early)} to {decibels(late)}",
            f"The logits are below the {floor:g} dB that {data.precision} arithmetic explains from position "
            f"{knee.position} on. {origin_of(data)}",
            "Look at what depends on the position or is carried from step to step: the cache's precision"
            + (" (`model.quantize_kv_cache`)" if self._uses_llm_config else "")
            + ", a window or table that ends there, and rotary angles that are computed in 16 bits.",
        )
        yield replace(finding, where=self._layer(), caused_by=("accuracy.", "program.initial-state-lost"))

    def departure(self) -> Iterator[Finding]:
        data = self.data
        if data.departure:
            count = sum(it.departs for it in data.steps)
            finding = self._finding(
                "generation.departure",
                "note",
                "device",
                f"{count} of {counted(len(data.steps), 'token')} differ from the float model's by more than a near-tie",
                origin_of(data),
                "The accuracy lens shows what each stage costs.",
            )
            yield replace(finding, where=self._layer())

    def _layer(self) -> Where:
        return replace(
            self.record.where(), module=(self.data.departure and self.data.departure.layer) or None
        )


def _typical(steps: list[Agreement]) -> float:
    return statistics.median_low(rank(it.sqnr) for it in steps)
