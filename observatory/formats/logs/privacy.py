"""Decide which part of a log's line may be stored.

A log also holds prompts, replies, cookies and accounts, and masking them would always miss some. So nothing is kept
unless it is known to be ExecuTorch's, a backend's, the loader's, the shell's or a crash's.
"""

from __future__ import annotations

import functools
import re
from typing import Literal

from observatory.analysis.log_levels import Line, parse_line
from observatory.formats.logs import crashes, known
from observatory.formats.logs.known_system import SYSTEM
from observatory.formats.logs.timings import FIGURES

# Exactly these: a tag such as `ETLogging` or `ExecutorchModule` is an app's, and has its prompts.
_RUNTIMES_TAG = re.compile(
    r"ExecuTorch|executorch|tokenizers|\[Qnn ExecuTorch\]|Qnn(?:Dsp|Htp|Gpu|Cpu)?|XNNPACK"
)
_CRASH_TAG = re.compile(r"AndroidRuntime|libc\+\+abi")
_SYSTEMS_TAG = re.compile(r"DEBUG|libc|linker|lowmemorykiller|lmkd|System\.err|")
_SOURCE_FILE = re.compile(r"[\w.]+\.(?:cpp|h|mm):\d+")

_EXCEPTION_CLASS = r"(?:Caused by: )?(?<![\w.$])[\w.$]{0,100}(?:Error|Exception): "
EXCEPTION = re.compile(_EXCEPTION_CLASS)
RUNTIMES_FRAME = re.compile(r"at org\.pytorch\.executorch\.[\w.$<>]+\(.*\)$")
_RUNTIMES_WORDS = re.compile(
    "|".join(
        (
            r"org\.pytorch\.executorch\.\w+(?:Exception|Error)|\[Execu[Tt]orch Error 0x|Exception raised from \w+ at ",
            r"In function \S+, assert failed|Check failed \(.*\):|Attempted to (?:resize|change the tensor)",
            r"(?:Loading|Execution) of method \S+ failed|Failed to (?:load|execute) method|method->execute\(\) failed",
            r"KernelCall failed at|CALL_DELEGATE execute failed|Init failed for backend",
            r"Failed to load data for backend",
            r"Error (?:setting|resizing tensor at|copying tensor data at) input \d|Failed parsing tensor",
            r"Tensors do not match|XNN\w* (?:\w+ )*failed with code|XNNCompiler::|Error in XNNPACK: ",
            r"Internal Error: .* with code: xnn_|Qnn\w+ +<[EW]> |Fail to \w+ Qnn |qnn_graph_\w+ failed",
            r"Can't create context from binary|Failed to create \w+_handle for Backend",
        )
    )
)
"""ExecuTorch's messages begin so. That finds them where they lost their tag, or an app logged them again."""
_ONLY_A_CODE = re.compile(
    r"failed with (?:status|error) 0x[0-9a-f]+|[Ll]oad failed: ?\d+|could not load \(Error Code: \d+\)"
    r"|Domain=org\.pytorch\.executorch\.error Code=\d+"
)
_FASTRPC = re.compile(r"vendor/qcom/\S+:\d+:")
_LOADER = re.compile(r"CANNOT LINK EXECUTABLE|dlopen failed: |dyld(?:\[\d+\])?: ")
SHELLS_ERROR = re.compile(
    r"(?:\S*/)?(?:(?:ba|z|da)?sh|su|adb(?:\.exe)?): "
    r"|error: (?:device|no (?:device|emulator)|more than one|insufficient permissions|closed$|protocol fault)"
    r"|[\w./-]+: .*(?:No such file or directory|Permission denied|Operation not permitted|Read-only file system"
    r"|No space left on device|Text file busy)$"
)
# The few places where the runtime itself, or a crash, repeats what the user gave or got.
_USERS_DATA = re.compile(
    r"(Failed to encode prompt|Output\[\d+\]\[\d+\]:"
    r"|(?:prompts?|generated text|response|reply|transcript|input text)['\"]? ?[:=]).+",
    re.IGNORECASE,
)
MASK = "***"

# Each known line has one of these, in lower case. A test holds that.
_HINTS_IN_A_ROW = (
    "fail|error|exception|xecu|qnn|xnn|tokeniz|.cpp|.h:|.mm:|not |n't|no |unsup|unhand|unrec|mis|expect|"
    "exceed|must|size|re-reg|limit|sig|abort|fault|kill|illegal|trap|terminat|what(|#|pid:|cause|***|"
    "backtrace|corrupt|sh: |adb|denied|read-only|busy|runner|llava|llama|infer|iteration|model |observer|"
    "soc|newer|tensor|>=|vendor/|dyld|free(|alloc|input|0x|duplicate|ssr|returned|disabled|ran out|method|"
    "mlock|new tokens|_lost"
)
_HINTS = _HINTS_IN_A_ROW.split("|")


def may_matter(raw: str) -> bool:
    """Quickly says yes to every line of which `known_part` would keep something."""
    return any(map(raw.lower().__contains__, _HINTS))


@functools.lru_cache(maxsize=4096)
def writer_of(tag: str) -> Literal["trusted", "system", "app"]:
    """All lines under a trusted tag are kept, and of the system's those that are known."""
    if _RUNTIMES_TAG.fullmatch(tag) or _CRASH_TAG.fullmatch(tag):
        return "trusted"
    return "system" if _SYSTEMS_TAG.fullmatch(tag) else "app"


def is_by_the_runtime(line: Line) -> bool:
    """Says whether the logger of ExecuTorch or of a backend wrote it."""
    return bool(_RUNTIMES_TAG.fullmatch(line.tag) or _SOURCE_FILE.fullmatch(line.source))


def has_the_runtimes_words(text: str) -> bool:
    if _RUNTIMES_WORDS.search(text) or FIGURES.search(text):
        return True
    return any(entry not in SYSTEM for entry, _ in known.matches(text, trusted=True))


def known_part(line: Line, *, trust_its_tag: bool = True) -> Line | None:
    """Returns the line with only the text that may be stored, or None."""
    if trust_its_tag and (is_by_the_runtime(line) or _CRASH_TAG.fullmatch(line.tag)):
        return with_text(line, line.text)
    text = _known_text(line)
    return with_text(line, text) if text else None


def with_text(line: Line, text: str) -> Line:
    text = _USERS_DATA.sub(rf"\1 {MASK}", text)
    if line.pid is None and not is_by_the_runtime(line):
        return parse_line(text)  # What stood before it is an unknown logger's.
    if text == line.text:
        return line
    before, _, after = line.raw.rpartition(line.text)
    return line._replace(raw=f"{before}{text}{after}", text=text)


def _known_text(line: Line) -> str:
    text = line.text
    if line.tag in crashes.TAGS and (part := crashes.known_part(text)):
        return part
    if line.level == "F" and line.pid is not None and line.tag not in ("DEBUG", ""):
        return text  # The reason that a library gave for aborting.
    if _FASTRPC.match(text) or RUNTIMES_FRAME.match(text):
        return text
    if line.pid is None and (word := crashes.shell_signal_message(text)):
        return word
    if line.pid is None and SHELLS_ERROR.match(text):
        return text
    if figures := FIGURES.search(text):
        return figures[0]
    if line.pid is not None and line.level == "D":
        return ""
    if found := _RUNTIMES_WORDS.search(text) or _LOADER.search(text):
        return _with_its_class(text, found.start(), len(text))
    if span := known.span_in(text):
        return _with_its_class(text, *span)
    if found := _ONLY_A_CODE.search(text):
        return _with_its_class(text, *found.span())
    return ""


def _with_its_class(text: str, start: int, end: int) -> str:
    """Puts the class of an exception back before the known part of its message."""
    thrown = EXCEPTION.match(text)
    if thrown is None:
        return text[start:end]
    if start <= thrown.end():
        return text[:end]
    return f"{thrown[0]}… {text[start:end]}"
