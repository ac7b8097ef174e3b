"""Run one method in PyTorch, on this machine and on Arm, and compare the results. It runs in a worker.

A small program is run whole. Emulation is too slow for a large one, so its layers are run alone, and their errors are
put into PyTorch's run to see what they do to the output. Only if that is much is the whole program run as well.
"""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from observatory.lens import failure_of, listed
from observatory.pipeline import NotReplayable, Outputs, Sample
from observatory.pipeline.judging import (
    FEW_VALUES,
    TWO_ROUNDINGS_DB,
    compare,
    gap_between,
    is_unexplained,
    leaves,
)
from observatory.pipeline.running import (
    Announcement,
    ArmRunFailed,
    ArmRunner,
    ArmRunTimedOut,
    Built,
    Core,
    HostRunner,
    build_program,
    host_is_arm,
)
from observatory.schema.arm import ArmCheck, CoreResult, LayerResult
from observatory.schema.gaps import HARMLESS_DB, Gap, rank
from observatory.schema.inference import MISSING_KERNEL

from .layers import LayerError, ReferenceRun, SummingLayer
from .methods import TORCHAO, MethodToCheck
from .parts import SideBySide

_PRODUCTS_A_SECOND = 60e6
"""This is what qemu manages in float16 on one core of a server. Integers are quicker."""
_PRODUCTS_A_VALUE = 8
"""This is what an activation function costs under emulation, and the packing of eight weights."""
_WHOLE_AT_ONCE_SECONDS = 3.0
"""A program that is emulated this quickly is run whole, since lowering its layers alone would take longer."""
_LAYERS_AT_ONCE = 32
"""A batch shares one lowering and one start of the emulator, and a time-out loses only the batch under way."""
_MOST_SUSPECTS = 8
"""Following each suspect's error to the output takes a run of the whole graph."""
_TWICE_THE_NOISE_DB = 3.0
"""A layer is suspect once Arm gives it twice the noise that this machine does."""

_WELL_CLEAR_DB = HARMLESS_DB + 10
"""Layers are blamed until the others leave this much, so that a cure also holds for inputs that were not seen."""
_LONGEST_LOG = 2000
"""Only the end of the runner's log is stored, which is where it says why it failed."""


@dataclass
class Checker:
    method: MethodToCheck
    check: ArmCheck
    cores: Sequence[Core]
    seconds: float
    whole: bool = False
    """This says whether to run the whole program and every layer, however long that takes."""
    _errors: dict[str, dict[int, LayerError]] = field(default_factory=dict)
    _results: dict[str, dict[int, LayerResult]] = field(default_factory=dict)

    def __call__(self) -> Iterator[ArmCheck | str]:
        """Yields the check as it grows, so that a crash or a time-out loses nothing, and says what it is doing."""
        torch.set_grad_enabled(False)
        self._deadline = time.monotonic() + self.seconds
        yield "running it in PyTorch"
        self._reference = ReferenceRun(self.method.graph, self.method.calls)
        self.check.cores = [CoreResult(core.name, str(core), bool(core.emulated_as)) for core in self.cores]
        pairs = list(zip(self.cores, self.check.cores, strict=True))
        is_whole = self.whole or self._whole_seconds < _WHOLE_AT_ONCE_SECONDS or host_is_arm()
        self._on_host = self._gaps_on_host(may_build=is_whole)
        if is_whole:
            for core, result in pairs:
                yield from self._run_whole(core, result)
                yield self.check
        if self.whole or any(it.is_wrong or not (it.on_arm or it.failure) for it in self.check.cores):
            yield from self._run_layers()
            for core, result in pairs:
                self._estimate(result)
                yield self.check
                # An estimate is good to a few decibels, so one that is wrong or nearly so is put to the test.
                if not is_whole and _is_near_wrong(result) and self._whole_seconds < self._seconds_left:
                    yield from self._run_whole(core, result)
                if result.is_wrong:
                    self._blame(result)
                yield self.check
        for result in self.check.cores:
            if not (result.on_arm or result.failure or self.check.unchecked):
                self.check.leave_out("it is too large to emulate unasked. `--set arm.whole=true` runs it")
        yield self.check

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def _whole_seconds(self) -> float:
        others = self.method.graph.work * _PRODUCTS_A_VALUE * len(self.method.calls)
        return (self._reference.products + others) / _PRODUCTS_A_SECOND

    @functools.cached_property
    def _built(self) -> Built:
        return self.method.built()

    def _gaps_on_host(self, may_build: bool) -> list[Gap]:
        """Compares this machine's run with PyTorch's, unless it is Arm, lacks a kernel or would take long to build."""
        if host_is_arm():
            return []
        if all(call.outputs for call in self.method.calls):
            return compare(self._reference.outputs, [leaves(call.outputs) for call in self.method.calls])
        if self.method.pte is None and not may_build:
            return []
        try:
            return compare(self._reference.outputs, list(HostRunner().run(self._built, self.method.calls)))
        except RuntimeError:
            return []

    def _run_whole(self, core: Core, result: CoreResult) -> Iterator[str]:
        doing = f"running it whole on {core}"
        yield Announcement(doing) if self._whole_seconds > _WHOLE_AT_ONCE_SECONDS else doing
        try:
            outputs = list(ArmRunner(core, seconds=self._seconds_left).run(self._built, self.method.calls))
        except ArmRunTimedOut:
            if not result.on_arm:
                self.check.leave_out("the time ran out. Raise `arm.seconds`")
        except ArmRunFailed as failure:
            missing = list(dict.fromkeys(MISSING_KERNEL.findall(failure.log)))
            if missing:
                self.check.leave_out(f"ExecuTorch's Arm wheel has no {listed(missing, 2)}")
            elif not self._on_host and TORCHAO.encode() not in self._built.pte:
                self.check.leave_out("it fails on this machine too")
            else:
                result.failure, result.log = failure.ending, failure.log[-_LONGEST_LOG:]
                result.on_host = next(iter(self._on_host), None)
        else:
            self._judge(result, outputs, is_estimate=False)

    def _judge(self, result: CoreResult, outputs: Outputs, is_estimate: bool) -> None:
        on_arm = compare(self._reference.outputs, outputs)
        on_host = self._on_host if len(self._on_host) == len(on_arm) else [None] * len(on_arm)
        judged = [(self._is_wrong(arm, host), arm, host) for arm, host in zip(on_arm, on_host, strict=True)]
        result.is_wrong, result.on_arm, result.on_host = min(
            judged, key=lambda it: (not it[0], rank(it[1].sqnr))
        )
        result.is_estimate = is_estimate

    def _is_wrong(self, on_arm: Gap, on_host: Gap | None) -> bool:
        """What is as wrong on this machine is not Arm's doing, and the accuracy lens reports it."""
        precision = self.method.graph.precision
        if on_host is None:
            return bool(on_arm.mismatch) or is_unexplained(on_arm, precision)
        if on_arm.mismatch or on_host.mismatch:
            return not on_host.mismatch
        if on_arm.unequal is not None or on_arm.values < FEW_VALUES:
            return is_unexplained(on_arm, precision) and not is_unexplained(on_host, precision)
        return rank(on_arm.sqnr) < min(HARMLESS_DB, rank(on_host.sqnr) - TWO_ROUNDINGS_DB)

    def _run_layers(self) -> Iterator[ArmCheck | str]:
        left = self._reference.layers
        # Half of the time is kept for what follows from the layers' errors.
        while left and self._seconds_left > self.seconds / 2:
            yield f"running layers alone, with {len(left)} to go"
            batch, left = left[:_LAYERS_AT_ONCE], left[_LAYERS_AT_ONCE:]
            for delegated, group in itertools.groupby(
                sorted(batch, key=self._is_delegated), self._is_delegated
            ):
                try:
                    self._run_batch(list(group), delegated)
                except Exception as error:
                    why = error if isinstance(error, NotReplayable | ArmRunFailed) else failure_of(error)
                    self.check.leave_out(f"some layers could not be run alone: {str(why).splitlines()[0]}")
            yield self.check
        if left and any(not it.on_arm for it in self.check.cores):
            self.check.leave_out(
                "the time ran out before the layers with the shortest sums. Raise `arm.seconds`"
            )

    def _is_delegated(self, layer: SummingLayer) -> bool:
        return bool(self.method.graph.ops[layer.index].backend)

    def _run_batch(self, layers: list[SummingLayer], delegated: bool) -> None:
        parts = [layer.part for layer in layers]
        call = Sample([it for part in parts for it in part.inputs], method=self.check.method)
        built = self._lowered(torch.export.export(SideBySide(parts), tuple(call.inputs)), delegated)
        right = [part.compute(*part.inputs, *part.weights) for part in parts]
        [on_host] = [right] if host_is_arm() else HostRunner().run(built, [call])
        for core, result in zip(self.cores, self.check.cores, strict=True):
            [on_arm] = ArmRunner(core, seconds=self._seconds_left).run(built, [call])
            for layer, wanted, arm, host in zip(layers, right, on_arm, on_host, strict=True):
                arm_gap, host_gap = gap_between(wanted, arm), gap_between(wanted, host)
                error, where = LayerError.between(wanted, arm), self.method.graph.where(layer.index)
                found = LayerResult(where, layer.arithmetic, layer.terms, arm_gap, host_gap, error.gain)
                result.layers.append(found)
                self._results.setdefault(core.name, {})[layer.index] = found
                self._errors.setdefault(core.name, {})[layer.index] = error

    def _lowered(self, program: torch.export.ExportedProgram, delegated: bool) -> Built:
        """A layer must meet the kernel that it has in the user's program."""
        from executorch.exir import EdgeCompileConfig, to_edge

        if not delegated:
            edge = to_edge(
                {self.check.method: program}, compile_config=EdgeCompileConfig(_check_ir_validity=False)
            )
            return Built(edge.to_executorch().buffer)
        if self.method.pipeline is None:
            raise NotReplayable("the calls that made the program were not kept")
        return build_program(self.method.pipeline.lowering_another({self.check.method: program}))

    def _estimate(self, result: CoreResult) -> None:
        if not (result.on_arm or result.failure) and (errors := self._errors.get(result.core)):
            self._judge(result, self._reference.outputs_with(errors), is_estimate=True)

    def _blame(self, result: CoreResult) -> None:
        """A layer may lose much and matter little, so each suspect's error is followed to the output."""
        layers = self._results.get(result.core, {})
        worse = [
            at
            for at, it in layers.items()
            if rank(it.on_arm.sqnr) < rank(it.on_host.sqnr) - _TWICE_THE_NOISE_DB
        ]
        suspects = sorted(worse, key=lambda at: rank(layers[at].on_arm.sqnr))[:_MOST_SUSPECTS]
        effect_of = functools.partial(self._effect, result)
        for index in suspects:
            layers[index].effect = effect_of([index])
        for index in sorted(suspects, key=lambda at: layers[at].effect or 0.0):
            if effect_of(worse) >= _WELL_CLEAR_DB:
                break
            layers[index].is_to_blame = True
            worse.remove(index)

    def _effect(self, result: CoreResult, indexes: Sequence[int]) -> float:
        """Returns the SQNR of the output that is wrong, when only these layers have their errors."""
        if not indexes or result.on_arm is None:
            return math.inf
        errors = {index: self._errors[result.core][index] for index in indexes}
        gaps = compare(self._reference.outputs, self._reference.outputs_with(errors))
        return min(rank(gap.sqnr) for gap in gaps if result.on_arm.output in (gap.output, "outputs"))


def _is_near_wrong(result: CoreResult) -> bool:
    if result.on_arm is None:
        return False
    on_host = rank(result.on_host.sqnr) if result.on_host else math.inf
    return result.is_wrong or rank(result.on_arm.sqnr) < min(
        HARMLESS_DB + _TWICE_THE_NOISE_DB, on_host - TWO_ROUNDINGS_DB
    )
