"""Record the generations of a runner on a device, from its figures, its flags and the text that it printed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from observatory.formats.logs.timings import generations_in
from observatory.lens import Step
from observatory.pipeline import NotReplayable
from observatory.schema.generation import Generation, Text

from .runners import Turn, ignoring_spaces, native_runner
from .store import GenerationStore

_MODEL, _TOKENIZER = "model_path", "tokenizer_path"
_DATA = ("data_paths", "data_path")
"""`llama_main` has had `--data_paths` since it began to take several files."""
_FAREWELL = "Reached to the end of generation"
"""A runner logs this after a line break, so it comes with no logger's prefix."""


def record_generations(store: GenerationStore, inference: Step) -> None:
    run = inference.data
    if "first token (ms)" not in run.figures:
        return
    every = generations_in(store.lens.session.record(inference.id).log) or generations_in(run.logcat.text)
    for figures in every:
        step = _record_generation(store, inference, figures)
        try:
            if len(every) > 1:
                raise NotReplayable("its text cannot be told from that of the run's other generations")
            _queue_check(store, step, inference)
        except NotReplayable as why:
            step.data.unchecked = str(why)
        step.save()


def _record_generation(store: GenerationStore, inference: Step, figures: Mapping[str, float]) -> Step:
    run = inference.data
    data = Generation(f"{run.runner or 'a runner'} over adb", run.program, label=run.label)
    data.context = run.context
    data.prompt_tokens = int(figures.get("prompt tokens", 0))
    data.generated_tokens = int(figures.get("generated tokens", 0)) + 1
    data.filled = data.prompt_tokens + data.generated_tokens - 1
    data.first_token_ms = figures.get("first token (ms)")
    data.tokens_per_second = figures.get("decode (tokens/s)")
    step = store.new_step(data)
    step.parent = inference
    step.took(seconds := figures["generation (ms)"] / 1e3)
    step.finish()
    waited = (data.first_token_ms or 0) / 1e3
    store.add_phases(step, waited, seconds - waited)
    store.keep_text(step, Text(pieces=[inference.live.text] if inference.live.text else []))
    return step


def _queue_check(store: GenerationStore, step: Step, inference: Step) -> None:
    """A device gives no logits, so its program is run on the host, on the tokens that its text shows."""
    data, flags, files = step.data, inference.live.launch.flags, inference.live.launch.files
    turn = _turn(flags, inference.live.text, data)
    data_flags = [flag for flag in _DATA if flags.get(flag)]
    for flag in (_MODEL, _TOKENIZER, *data_flags):
        if flag not in files:
            raise NotReplayable(f"the file of its `--{flag}` was not pushed in this session")
    weights, method = files[data_flags[0]] if data_flags else None, flags.get("method_name", "forward")
    runner = native_runner(store.lens.session, None, files[_MODEL], files[_TOKENIZER], weights, method)
    if runner.digest != inference.data.digest:
        raise NotReplayable("its program's file has changed since it was pushed")
    runner.turns.append(turn)
    data.remarks.append(
        "A device gives no logits. These are its program's on the host, fed the device's tokens."
    )
    if turn.is_sampled:
        data.unchecked = "the device's own choices can be judged only with `--temperature 0`"
    store.keep_text(step, Text(turn.shown, [turn.answer or ""]))
    store.queue_check_of_turns(step, runner)


def _turn(flags: Mapping[str, str], printed: str, data: Generation) -> Turn:
    prompt = flags.get("prompt", "")
    if not prompt.strip() or not (echo := ignoring_spaces(prompt).search(printed)):
        raise NotReplayable("its output does not repeat a `--prompt`, so its tokens are not known")
    answer = printed[echo.end() :].removeprefix(prompt[len(prompt.rstrip()) :])
    marks = (it for it in ("num_bos", "num_eos") if flags.get(it, "").isdecimal())
    settings: dict[str, Any] = {it: int(flags[it]) for it in marks}
    settings["temperature"] = not re.fullmatch(r"0+\.?0*|\.0+", flags.get("temperature", ""))
    turn = Turn("generate", prompt, settings, answer=answer.removesuffix(_FAREWELL).rstrip())
    turn.generated, turn.prompt_tokens = data.generated_tokens or 0, data.prompt_tokens
    return turn
