"""Measure the cost of `observatory inspect` on 100 MB of an app's own lines, with one failure in the middle."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 100_000_000
HEADER = "11-03 14:22:07.138  9120  9133 {} {}: "
CHATTER = (
    ("D", "ChatViewModel", "reply {}: and so the quick brown fox jumped over the lazy dog"),
    ("I", "okhttp.OkHttpClient", "--> GET https://example.invalid/v1/messages?page={}"),
    ("D", "ETLogging", "Running inference.. prompt=question number {}"),
    (
        "W",
        "Choreographer",
        "Skipped {} frames! The application may be doing too much work on its main thread.",
    ),
)
FAILURE = HEADER.format("E", "ExecuTorch") + "Missing operator: [3] llama::custom_sdpa.out\n"


def write_log(path):
    block = "".join(
        f"{HEADER.format(level, tag)}{text.format(number)}\n"
        for number in range(1000)
        for level, tag, text in CHATTER
    )
    half = [block] * (SIZE // len(block) // 2 + 1)
    with path.open("w") as file:
        file.writelines([*half, FAILURE, *half])


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        log, archive, shown = (Path(scratch, name) for name in ("logcat.txt", "log.obs", "shown.txt"))
        write_log(log)
        start = time.process_time()
        with log.open() as file:
            sum(len(line.split()) for line in file)
        splitting = time.process_time() - start
        with shown.open("w") as output:
            command = [sys.executable, "-m", "observatory", "inspect", log, "-o", archive]
            _, _, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        assert "custom_sdpa" in shown.read_text()
        seconds = usage.ru_utime + usage.ru_stime
        return {
            "CPU s": seconds,
            "times the cost of splitting each line into words": seconds / splitting,
            "peak MB": usage.ru_maxrss / 1e3,
            "archive MB": archive.stat().st_size / 1e6,
        }


if __name__ == "__main__":
    print(measure())
