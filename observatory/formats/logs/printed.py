"""Split what runners printed to a terminal into runs, and take out the text that a model generated.

A prompt and its answer are printed with no logger, and may look like any error. What tells them apart is that the
runner goes on after them: a process that has crashed logs nothing more.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from observatory.analysis.log_levels import Line, header_of
from observatory.formats.logs import crashes, privacy
from observatory.formats.logs.sieve import GENERATOR_STARTS, RUNNER_STARTS, SHELL_GOES_ON, TEXT_GOES_ON

STATISTICS = "PyTorchObserver {"
_OF_A_GENERATOR = re.compile(
    r"tokenizers:|llm_runner|text_prefiller|multimodal_|[Tt]okenizer|Max new tokens|Prompt Processor: "
    r"|RSS after (?:loading model|prompt prefill)"
)
_CLOCK = re.compile(r"\w (\d\d:\d\d:\d\d\.\d+) ")


def is_logged(line: Line) -> bool:
    """Says whether a runner's logger printed it, and not logcat, the shell or a model."""
    return line.pid is None and not line.is_bare


def loggers_start(raw: str) -> int:
    """A runner prints each token bare, so a logger's line may begin in the middle of the text."""
    header = header_of(raw)
    return header.start() if header else max(raw.find(STATISTICS), 0)


def _shows_a_generator(line: Line) -> bool:
    return line is GENERATOR_STARTS or (is_logged(line) and bool(_OF_A_GENERATOR.search(line.raw)))


def split_into_runs(lines: list[Line]) -> Iterator[list[Line]]:
    """Lines of logcat stay where they stand, in whichever run that is."""
    run: list[Line] = []
    logged: list[Line] = []
    has_died = generates = False
    for line in lines:
        begins = line in (RUNNER_STARTS, GENERATOR_STARTS)
        if has_died and is_logged(line):
            begins = not generates or not logged or _starts_over(line, logged)
        if begins:
            yield run
            run, logged, has_died, generates = [], [], False, False
        run.append(line)
        generates = generates or _shows_a_generator(line)
        if is_logged(line):
            logged.append(line)
            has_died = False
        elif line is TEXT_GOES_ON:
            has_died = has_died and not generates
        elif line.raw and line.is_bare and crashes.shell_signal_message(line.text):
            has_died = True
    yield run


def _starts_over(line: Line, logged: list[Line]) -> bool:
    """ExecuTorch's clock counts from the start of the process."""
    if (line.source, line.text) == (logged[0].source, logged[0].text):
        return True
    now, before = _CLOCK.match(line.raw), _CLOCK.match(logged[-1].raw)
    return bool(now and before and now[1] < before[1] and line.level not in ("E", "F"))


def without_generated_text(run: list[Line]) -> list[Line]:
    """Takes one run's lines as the sieve gave them, and gives those that can be believed."""
    begin = next((at for at, line in enumerate(run) if _shows_a_generator(line)), len(run))
    finish = max((at for at, line in enumerate(run) if line.is_bare and STATISTICS in line.text), default=-1)
    last_logged = max((at for at, line in enumerate(run) if is_logged(line)), default=-1)
    kept = []
    is_the_end, has_crashed = True, False
    for at, line in reversed(list(enumerate(run))):
        if not line.raw or line.pid is not None:
            is_the_end = line is SHELL_GOES_ON or (line is not TEXT_GOES_ON and line.pid is not None)
            is_believed = bool(line.raw) and not begin < at < finish
        elif not line.is_bare or STATISTICS in line.text:
            is_believed = True
        elif at < finish or begin < at < last_logged:
            is_believed = False
        elif at < begin or is_the_end or crashes.is_of_a_report(line.text) or line.text.startswith("signal "):
            is_believed = True
            has_crashed = has_crashed or bool(crashes.signal_in(line))
        elif crashes.CPP_LAST_WORDS.match(line.text):
            is_believed = has_crashed
        else:  # Where the log was pasted without the logger's prefixes, the runtime's own lines are bare too.
            is_believed = last_logged < 0 and privacy.has_the_runtimes_words(line.text)
        if is_believed:
            kept.append(line)
    return kept[::-1]
