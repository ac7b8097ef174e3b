"""Sum up events as time by operator and by delegate call."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict

from observatory.formats.etdump import Event, total_lengths
from observatory.schema.profile import CPU, DelegateCall, Operator, Profile

# QNN puts figures of all kinds where a duration belongs, and their unit at the end of the name.
_UNIT = re.compile(r"(.*) \((cycles|us|count|bytes)\)")
_QNN_OPERATOR = re.compile(r"(.*?)[: ]OpId_\d+")
_ON_THE_ACCELERATOR = "Accelerator (execute) time (us)"
_KERNEL = "native_call_"
# Vulkan's events nest: the call holds the copies, the resize and the graph, and the graph holds the shaders.
_VULKAN_CALL, _VULKAN_GRAPH = "ETVK_EXECUTE", "ETVK_COMPUTE_GRAPH_EXECUTE"
# A shader's name is meant for JSON, which it is not where an argument is infinite.
_SHADER = re.compile(r'"kernel_name": "([^"]*)"')
_SHADERS_OPERATOR = re.compile(r'"operator": \{"name": "([^"]*)"')


def fill(profile: Profile, runs: list[list[Event]], ns_per_tick: float) -> None:
    to_ms = ns_per_tick / 1e6
    by_instruction: defaultdict[int, list[tuple[Event, float]]] = defaultdict(list)
    for event, length in _medians(runs):
        if event.name == "Method::execute":
            profile.total_ms = length * to_ms
        else:
            by_instruction[event.instruction].append((event, length))
    for instruction, events in sorted(by_instruction.items()):
        own = {event.name: length * to_ms for event, length in events if not event.from_delegate}
        if "DELEGATE_CALL" in own:
            call = DelegateCall("delegate", instruction, own["DELEGATE_CALL"])
            profile.delegates.append(call)
            theirs = {it.name: length for it, length in events if it.from_delegate}
            read = _inside_vulkan if _VULKAN_CALL in theirs else _inside
            profile.operators += read(call, theirs, to_ms)
        elif "OPERATOR_CALL" in own:  # The kernel's own event lies within this one, and gives only the name.
            name = next((name.removeprefix(_KERNEL) for name in own if name.startswith(_KERNEL)), "")
            profile.operators.append(
                Operator(name or f"instruction {instruction}", CPU, instruction, own["OPERATOR_CALL"])
            )
    # Medians of the parts can add up to more than the median of the whole.
    profile.total_ms = max(profile.total_ms, sum(it.ms for it in profile.parts))
    profile.runs_used = len(runs)


def _medians(runs: list[list[Event]]) -> list[tuple[Event, float]]:
    totals = [total_lengths(run) for run in runs]
    events = dict.fromkeys(event for total in totals for event in total)
    return [(event, statistics.median(total[event] for total in totals)) for event in events]


def _inside(call: DelegateCall, events: dict[str, float], to_ms: float) -> list[Operator]:
    operators, cycles = [], defaultdict[str, float](float)
    for name, length in events.items():
        if not (unit := _UNIT.fullmatch(name)):
            operators.append(Operator(name, call.backend, call.instruction, length * to_ms))
        elif not (operator := _QNN_OPERATOR.fullmatch(unit[1])):
            call.figures[name] = length
        elif unit[2] == "cycles":
            cycles[operator[1]] += length
        elif unit[2] == "us":
            operators.append(Operator(operator[1], call.backend, call.instruction, length / 1e3))
    busy = min(call.ms, call.figures.get(_ON_THE_ACCELERATOR, 0) / 1e3 or call.ms)
    per_cycle = busy / (sum(cycles.values()) or 1)
    return operators + [
        Operator(name, call.backend, call.instruction, count * per_cycle, count)
        for name, count in cycles.items()
    ]


def _inside_vulkan(call: DelegateCall, events: dict[str, float], to_ms: float) -> list[Operator]:
    """Only the innermost events are operators. Shaders are timed by the GPU, always in nanoseconds."""
    steps = {name: length * to_ms for name, length in events.items() if name.startswith("ETVK_")}
    shaders = [name for name in events if name not in steps]
    for name in (_VULKAN_CALL, _VULKAN_GRAPH) if shaders else (_VULKAN_CALL,):
        call.figures[f"{name} (ms)"] = steps.pop(name, 0.0)
    operators = [Operator(name, call.backend, call.instruction, ms) for name, ms in steps.items()]
    for number, name in enumerate(shaders, 1):
        shader, op = _SHADER.search(name), _SHADERS_OPERATOR.search(name)
        label, ms = f"{shader[1] if shader else name} #{number}", events[name] / 1e6
        operators.append(Operator(label, call.backend, call.instruction, ms, op=op[1] if op else ""))
    # The outputs are copied last.
    return sorted(operators, key=lambda it: it.name == "ETVK_COPY_OUTPUTS")
