"""QNN's error codes in plain words."""

from __future__ import annotations

import re
from typing import NamedTuple

WATCHDOG = (1007, 1011)

_SMALLER = "Shard the model, quantize its weights further, or free what other processes hold on the NPU."
LIBRARIES = (
    "Push the Stub and Skel libraries for this SoC's Hexagon version from the SDK that compiled the program, "
    "and point `ADSP_LIBRARY_PATH` at their folder."
)
_RECOMPILE = "Compile again for this SoC, with the same SDK version as the libraries on the device."
_BISECT = (
    "Find the layer by leaving parts of the model on the CPU (`skip_node_id_set`), then split or quantize it."
)
_VERBOSE = "Compile with `debug=True` in `generate_qnn_executorch_compiler_spec` and read QNN's lines before this one."
_PACKAGE = (
    "Push the package, built with this SDK for this Hexagon version, to the path that the compile spec gives."
)
_NO_PROFILE = "Compile again with `profile_level=0`."
_UNSHARED = "Compile and run without `shared_buffer`."
_SUPPORT = "Check that this SoC has the precision and features that the compile spec asks for."


class Meaning(NamedTuple):
    words: str
    fix: str = _VERBOSE


_CODES = {
    1000: Meaning("a feature is not supported here", _SUPPORT),
    1002: Meaning("memory could not be allocated or mapped to the NPU", _SMALLER),
    1003: Meaning(
        "the operating system failed it, often in the channel to the NPU", "Look for FastRPC lines in logcat."
    ),
    1004: Meaning("it was given a bad argument"),
    1005: Meaning(
        "the operation is not permitted", "Use an unsigned protection domain, or sign the libraries."
    ),
    1006: Meaning("this platform is not supported", _SUPPORT),
    1007: Meaning("the NPU stopped answering and was restarted, as when its watchdog ends a run", _BISECT),
    1008: Meaning("its libraries do not match, or the Skel library did not load", LIBRARIES),
    1009: Meaning("a library is already loaded"),
    1010: Meaning("a resource is not available", "Stop other processes that use the NPU and run again."),
    1011: Meaning("the NPU stopped answering and did not recover, as when its watchdog ends a run", _BISECT),
    1100: Meaning("a general failure"),
    3110: Meaning("an operator's types or parameters are not ones that this backend takes", _BISECT),
    4000: Meaning("the backend did not start, usually because the Skel library did not load", LIBRARIES),
    4002: Meaning("the backend could not free what it held"),
    4003: Meaning("the backend does not support what was asked", _SUPPORT),
    4004: Meaning("the backend was given a bad argument"),
    4005: Meaning("a package of custom operators was not found", _PACKAGE),
    4006: Meaning("a package of custom operators lacks its entry point", _PACKAGE),
    4007: Meaning("a package of custom operators could not be registered", _PACKAGE),
    4008: Meaning("a package of custom operators is of another version", _PACKAGE),
    4009: Meaning("a custom operator is registered twice", _PACKAGE),
    4010: Meaning("the backend's settings contradict one another"),
    4011: Meaning("the backend's handle is not valid"),
    4012: Meaning("the backend's settings are not valid"),
    5000: Meaning("the context was given a bad argument"),
    5001: Meaning("the context has not been created"),
    5002: Meaning("the context's handle is not valid"),
    5003: Meaning("the context has a graph that was not finalised"),
    5004: Meaning("the context binary is of another version", _RECOMPILE),
    5005: Meaning("the context binary could not be loaded", _RECOMPILE),
    5006: Meaning("the size of the context binary could not be found", _SMALLER),
    5007: Meaning("the context binary could not be written", _SMALLER),
    5008: Meaning("the context binary was configured for other hardware", _RECOMPILE),
    5009: Meaning("profiling could not be set up for the context", _NO_PROFILE),
    5010: Meaning("the context's settings are not valid", _RECOMPILE),
    5011: Meaning("the context binary was compiled for a lesser SoC than this one", _RECOMPILE),
    5012: Meaning("loading the context was aborted"),
    5013: Meaning("loading the context timed out", _SMALLER),
    5014: Meaning("the buffer for the context binary is not the backend's own"),
    6000: Meaning("the graph was given a bad argument"),
    6001: Meaning("the graph's handle is not valid"),
    6002: Meaning("there is no such graph in the context", _RECOMPILE),
    6003: Meaning("the graph's name is not valid"),
    6004: Meaning(
        "a tensor of the graph is not valid", "Check the inputs' shapes and dtypes against the program's."
    ),
    6005: Meaning("an operator's configuration is not valid"),
    6006: Meaning("profiling could not be set up", _NO_PROFILE),
    6007: Meaning("a node of the graph is not connected"),
    6020: Meaning("the graph could not be created"),
    6021: Meaning("the graph could not be optimised"),
    6022: Meaning("the graph could not be finalised"),
    6023: Meaning("the graph was run before it was finalised"),
    6024: Meaning("the graph was changed after it was finalised"),
    6030: Meaning("another call is using the same signal"),
    6031: Meaning("the run was aborted"),
    6032: Meaning("another graph is using the same profile", _NO_PROFILE),
    6033: Meaning("the run timed out", _BISECT),
    6034: Meaning("that is not permitted on a subgraph"),
    6035: Meaning("the graph is not enabled in its context"),
    6036: Meaning("a dynamic shape was refused", "Keep the inputs within the bounds that were exported."),
    6037: Meaning("a sparse tensor was refused"),
    6038: Meaning("the run ended early"),
    6039: Meaning(
        "the graph's context is not valid, as after a restart of the NPU", "Load the program again."
    ),
    7001: Meaning("a tensor was made for a graph that is not valid"),
    7002: Meaning("a tensor is not part of the graph", _RECOMPILE),
    7003: Meaning("two tensors have the same name"),
    7004: Meaning("a tensor's shape, dtype or quantization is not valid", _BISECT),
    7005: Meaning("a tensor's shape, dtype or quantization is not supported", _BISECT),
    7006: Meaning("two tensors' names have the same hash"),
    7007: Meaning("a tensor was replaced by one that does not fit"),
    8000: Meaning("shared memory was given a bad argument", _UNSHARED),
    8001: Meaning("a handle of shared memory is not valid", _UNSHARED),
    8002: Meaning("the same memory was shared twice", _UNSHARED),
    8003: Meaning("shared memory could not be mapped to the NPU", _SMALLER),
    8004: Meaning("shared memory has a shape or an alignment that the NPU does not take", _UNSHARED),
    8005: Meaning("this kind of shared memory is not supported", _UNSHARED),
    12000: Meaning("the profile's handle is not valid", _NO_PROFILE),
    12001: Meaning("the profile is in use", _NO_PROFILE),
    12002: Meaning("a profile's event is of another kind than was asked for", _NO_PROFILE),
    14001: Meaning("the device could not be set up, often because the Skel library was not found", LIBRARIES),
    14002: Meaning("the NPU is not available", _SUPPORT),
    30002: Meaning("the context binary could not be examined", _RECOMPILE),
    30010: Meaning("the context binary is malformed, or from another SDK version", _RECOMPILE),
}
# Seen as `Error 1002.`, `error=1008`, `err 1002`, `Error code 30010` and `error 0x3ea`.
_CODE = re.compile(r"\berr(?:or)?(?: ?code)?\s*[:=]?\s*(0x[0-9a-f]{3,4}|\d{4,5})\b", re.IGNORECASE)


def meaning_of(code: int) -> Meaning:
    return _CODES.get(code, Meaning("a code that observatory does not know"))


def codes_in(text: str) -> list[int]:
    if "SSR Detected" in text:  # This line tells of the NPU's restart, and has no code.
        return [WATCHDOG[0]]
    return [int(code, 16 if "x" in code.lower() else 10) for code in _CODE.findall(text)]
