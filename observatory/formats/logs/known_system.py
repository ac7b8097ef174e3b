"""List the known lines of linkers, shells, allocators and Android."""

from observatory.formats.logs.known_line import LESS_MEMORY, KnownLine

_ONE_BUILD = (
    "Ship the runner and all its libraries from one build, and put their folder first in `LD_LIBRARY_PATH`."
)

SYSTEM = [
    KnownLine(name, pattern, words, fix, anywhere=True)
    for name, pattern, words, fix in (
        (
            "missing-symbol",
            r'(?:CANNOT LINK EXECUTABLE|dlopen failed).*cannot locate symbol "(?P<symbol>[^"]+)"',
            "a library is from another build, and lacks the symbol `{symbol}`",
            _ONE_BUILD,
        ),
        (
            "undefined-symbol",
            r"(?:symbol lookup error|ImportError|OSError): .*undefined symbol: (?P<symbol>\S+)",
            "a library is from another build, and lacks the symbol `{symbol}`",
            "Use libraries of one build, and the torch version that this ExecuTorch was built against.",
        ),
        (
            "missing-library",
            r'(?:CANNOT LINK EXECUTABLE|UnsatisfiedLinkError).*library "(?P<library>[^"]+)" not found',
            "the library `{library}` is missing",
            "Push it beside the runner and set `LD_LIBRARY_PATH` to that folder, or pack it in the app for this ABI.",
        ),
        (
            "missing-shared-library",
            r"error while loading shared libraries: (?P<library>[^:]+): cannot open",
            "the library `{library}` is missing",
            "Put it beside the runner, and set `LD_LIBRARY_PATH` to that folder.",
        ),
        (
            "missing-native-method",
            r"UnsatisfiedLinkError: No implementation found for (?:\S+ )?(?P<method>[\w.$]+)",
            "the app's native library does not have `{method}`",
            "Take the Java classes and the native library from one ExecuTorch build.",
        ),
        (
            "other-abi",
            r"sh: .*not executable: |cannot execute binary file: Exec format error",
            "the runner is built for another processor",
            "Build it for this device's ABI, such as `arm64-v8a`.",
        ),
        (
            "not-executable",
            r"sh: .*(?:can't execute|Permission denied$)",
            "the runner cannot be executed",
            "`chmod +x` it, in a folder such as `/data/local/tmp`.",
        ),
        ("no-workspace", r"sh: .*\bcd: ", "the workspace is not on the device", "Push first."),
        (
            "no-runner",
            r"sh: .*(?:inaccessible or not found|: not found)$",
            "the runner is not on the device",
            "Push it first.",
        ),
        (
            "unknown-flag",
            r"^ERROR: unknown command line flag '(?P<flag>[^']+)'",
            "this runner has no flag `{flag}`",
            "Build the runner from the same ExecuTorch version as the script, or leave the flag out.",
        ),
        (
            "killed-for-memory",
            r"^Kill(?:ing)? '[^']+' \(\d+\).* to free (?P<held_kilobytes>\d+) ?kB",
            "Android killed the process for lack of memory, when it held {held_kilobytes}",
            LESS_MEMORY,
        ),
        (
            "out-of-memory",
            r"(?:terminat|what\(\)).*(?:std::bad_alloc|St9bad_alloc)|^java\.lang\.OutOfMemoryError",
            "memory ran out",
            LESS_MEMORY,
        ),
        (
            "killed-by-the-kernel",
            r"Killed process \d+ \([^)]+\) total-vm:\d+kB, anon-rss:(?P<held_kilobytes>\d+)kB",
            "the kernel killed the process for lack of memory, when it held {held_kilobytes}",
            LESS_MEMORY,
        ),
        (
            "page-size",
            r"program alignment \(\d+\) cannot be smaller than system page size \((?P<page_bytes>\d+)\)",
            "a native library is built for smaller memory pages than this device's {page_bytes}",
            "Use a newer ExecuTorch package, or link with `-Wl,-z,max-page-size=16384`.",
        ),
        (
            "missing-app-library",
            r"couldn't find (?:DSO to load: |\x22)(?P<library>lib[\w+.-]+\.so)",
            "the app does not have the library `{library}` for this device's ABI",
            "Pack it for this ABI. ExecuTorch's Android package has `arm64-v8a` and `x86_64`.",
        ),
        (
            "missing-class",
            r"(?:ClassNotFoundException|NoClassDefFoundError): .*?"
            r"(?P<name>(?:org.pytorch.executorch|com.facebook.(?:jni|soloader))[\w./$]+)",
            "the app does not have the class `{name}`",
            "Take the Java classes and the native library from one ExecuTorch build, depend on `fbjni` "
            "and `soloader`, and keep their classes from R8 with `-keep`.",
        ),
        (
            "old-system-library",
            r"version .(?P<version>(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)' not found",
            "the runner needs `{version}`, which this system's libraries are too old to have",
            "Build the runner on this system or an older one, or link its C++ library statically.",
        ),
        (
            "heap-damaged",
            r"double free or corruption|(?:free|malloc|munmap_chunk)\(\): (?:invalid|corrupted|unaligned) \w+"
            r"|Scudo ERROR: (?:corrupted|invalid chunk)",
            "native code wrote outside its memory, or freed it twice",
            "Keep each input's buffer alive until the call has ended, and of the size that its shape "
            "says. A build with `EXECUTORCH_USE_SANITIZER=ON` names the place.",
        ),
    )
]
# A script may go on after these, so they count only where it failed.
SYSTEM += [
    KnownLine(
        "missing-file",
        r"^(?P<tool>chmod|cp|mv|cat|taskset): (?:[a-z ]+ )?'?(?P<file>[^\s:']+)'?: No such file or directory$",
        "`{tool}` did not find `{file}` on the device",
        "Push it first, or correct the path or the `cd` before it.",
    ),
    KnownLine(
        "disk-full",
        r"^(?:\S*/)?(?:sh|cp|mv|cat|tee|adb): .*No space left on device$",
        "the device's storage is full",
        "Remove old programs and outputs, as from `/data/local/tmp`.",
    ),
]
