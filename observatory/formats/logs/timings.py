"""Read the figures that ExecuTorch's runners print."""

from __future__ import annotations

import json
import re
import statistics
from dataclasses import dataclass, field

_NUMBER = r"(\d+(?:\.\d+)?)"
_SAMPLE = re.compile(rf"(?<!Total )\b(\d{{1,9}}) inferences? took {_NUMBER} ms")
_ITERATION = re.compile(rf"Iteration \d+ of \d+: {_NUMBER} ms")
_EXECUTED = re.compile(rf"Model executed successfully (\d+) time\(s\) in {_NUMBER} ms")
_DIRECT = re.compile(rf"Method execution took a total of {_NUMBER} ms, performing (\d+) inference")
_LOADED = re.compile(rf"Model loaded in {_NUMBER} ms")
_GENERATION = re.compile(r"PyTorchObserver (\{.*?\})")
_LAST_WORDS = re.compile(
    r"Total \d+ inference took|inferences took|Model executed successfully|PyTorchObserver \{"
    r"|Method execution took a total"
)
FIGURES = re.compile(
    "|".join(
        (
            r"PyTorchObserver \{[^{}]*\}",
            rf"(?:Total )?\b\d{{1,9}} inferences? took {_NUMBER} ms",
            *(form.pattern for form in (_ITERATION, _EXECUTED, _DIRECT, _LOADED)),
        )
    )
)
"""This matches any line of figures, and nothing around it."""


@dataclass
class Timings:
    latency_ms: float | None = None
    """One inference takes this long by the runner's own clock."""
    metrics: dict[str, float] = field(default_factory=dict)
    each_ms: list[float] = field(default_factory=list)
    """For each line of timings, this has the time of one inference."""


def timings_in(log: str) -> Timings:
    # Not the "Total" line: its average is over samples, whatever the number of iterations.
    batches = [(int(count), float(ms)) for count, ms in _SAMPLE.findall(log)]
    batches = batches or [(1, float(ms)) for ms in _ITERATION.findall(log)]
    batches = batches or [(int(count), float(ms)) for count, ms in _EXECUTED.findall(log)]
    batches = batches or [(int(count), float(ms)) for ms, count in _DIRECT.findall(log)]
    timings = Timings()
    if count := sum(count for count, _ in batches):
        timings.latency_ms = sum(ms for _, ms in batches) / count
        timings.metrics["inferences"] = count
        timings.each_ms = each = [ms / count for count, ms in batches if count]
        if len(batches) > 1:
            timings.metrics |= {"fastest (ms)": min(each), "slowest (ms)": max(each)}
    if loaded := _LOADED.search(log):
        timings.metrics["load (ms)"] = float(loaded[1])
    generations = generations_in(log)
    for name in dict.fromkeys(name for figures in generations for name in figures):
        timings.metrics[name] = statistics.fmean(figures[name] for figures in generations if name in figures)
    if generations:
        timings.latency_ms = timings.metrics.pop("generation (ms)")
    return timings


def generations_in(log: str) -> list[dict[str, float]]:
    """Returns the figures of each generation that an LLM runner finished."""
    return [figures for text in _GENERATION.findall(log) if (figures := _generation(text))]


def has_final_line(log: str) -> bool:
    """Says whether a known runner reached the line that it prints last."""
    return bool(_LAST_WORDS.search(log))


def _generation(text: str) -> dict[str, float]:
    try:
        stats = json.loads(text)
        to_ms: float = 1000 / stats.get("SCALING_FACTOR_UNITS_PER_SECOND", 1000)

        def between(start: str, end: str) -> float:
            return float(stats[f"{end}_ms"] - stats[f"{start}_ms"]) * to_ms

        figures = {
            "generation (ms)": between("inference_start", "inference_end"),
            "first token (ms)": between("inference_start", "first_token"),
            "load (ms)": between("model_load_start", "model_load_end"),
        }
        for phase, tokens, ms in (
            ("prefill", "prompt", between("inference_start", "prompt_eval_end")),
            ("decode", "generated", between("prompt_eval_end", "inference_end")),
        ):
            figures[f"{tokens} tokens"] = float(stats[f"{tokens}_tokens"])
            if ms > 0:
                figures[f"{phase} (tokens/s)"] = figures[f"{tokens} tokens"] * 1000 / ms
    except (ValueError, KeyError, TypeError, ZeroDivisionError):
        return {}  # The model's own text can look like anything.
    return {name: value for name, value in figures.items() if value >= 0 or name == "generation (ms)"}
