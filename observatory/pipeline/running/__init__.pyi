from .arm import ArmRunFailed, ArmRunner, ArmRunTimedOut, bytes_of
from .arm_kit import COMMON, HOW_TO_SET_UP, NEW, Core, core_named, host_is_arm, is_set_up, why_impossible
from .attempt import prepare_worker
from .building import Builder, build_program, calibrated, data_files_of, stages_in
from .emulator import needs_emulator
from .idle_cores import shared_out
from .interpreter import Interpreter, Substitutes, call_in_slices
from .quantized_io import in_float, outputs_in_float
from .runners import (
    AdbRunner,
    Built,
    EagerRunner,
    GraphRunner,
    HostRunner,
    Instance,
    in_pytorch,
    operators_with_kernels,
    runner_for,
    runner_of,
)
from .searches import GRACE_SECONDS, Announcement, run_search
from .side_by_side import first_to_differ, module_outputs
from .timing import NO_TRACER, ONE_CORE, Duration, measure_time, time_side_by_side
from .trials import edited, verdict_of

__all__ = [
    "COMMON",
    "GRACE_SECONDS",
    "HOW_TO_SET_UP",
    "NEW",
    "NO_TRACER",
    "ONE_CORE",
    "AdbRunner",
    "Announcement",
    "ArmRunFailed",
    "ArmRunTimedOut",
    "ArmRunner",
    "Builder",
    "Built",
    "Core",
    "Duration",
    "EagerRunner",
    "GraphRunner",
    "HostRunner",
    "Instance",
    "Interpreter",
    "Substitutes",
    "build_program",
    "bytes_of",
    "calibrated",
    "call_in_slices",
    "core_named",
    "data_files_of",
    "edited",
    "first_to_differ",
    "host_is_arm",
    "in_float",
    "in_pytorch",
    "is_set_up",
    "measure_time",
    "module_outputs",
    "needs_emulator",
    "operators_with_kernels",
    "outputs_in_float",
    "prepare_worker",
    "run_search",
    "runner_for",
    "runner_of",
    "shared_out",
    "stages_in",
    "time_side_by_side",
    "verdict_of",
    "why_impossible",
]
