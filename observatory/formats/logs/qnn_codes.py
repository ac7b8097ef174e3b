"""Explain QNN's error codes in plain words."""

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


class QnnMeaning(NamedTuple):
    words: str
    fix: str = _VERBOSE


_CODES = {
    1000: QnnMeaning("a feature is not supported here", _SUPPORT),
    1002: QnnMeaning("memory could not be allocated or mapped to the NPU", _SMALLER),
    1003: QnnMeaning(
        "the operating system failed it, often in the channel to the NPU", "Look for FastRPC lines in logcat."
    ),
    1004: QnnMeaning("it was given a bad argument"),
    1005: QnnMeaning(
        "the operation is not permitted", "Use an unsigned protection domain, or sign the libraries."
    ),
    1006: QnnMeaning("this platform is not supported", _SUPPORT),
    1007: QnnMeaning("the NPU stopped answering and was restarted, as when its watchdog ends a run", _BISECT),
    1008: QnnMeaning("its libraries do not match, or the Skel library did not load", LIBRARIES),
    1009: QnnMeaning("a library is already loaded"),
    1010: QnnMeaning("a resource is not available", "Stop other processes that use the NPU and run again."),
    1011: QnnMeaning(
        "the NPU stopped answering and did not recover, as when its watchdog ends a run", _BISECT
    ),
    1100: QnnMeaning("a general failure"),
    3110: QnnMeaning("an operator's types or parameters are not ones that this backend takes", _BISECT),
    4000: QnnMeaning("the backend did not start, usually because the Skel library did not load", LIBRARIES),
    4002: QnnMeaning("the backend could not free what it held"),
    4003: QnnMeaning("the backend does not support what was asked", _SUPPORT),
    4004: QnnMeaning("the backend was given a bad argument"),
    4005: QnnMeaning("a package of custom operators was not found", _PACKAGE),
    4006: QnnMeaning("a package of custom operators lacks its entry point", _PACKAGE),
    4007: QnnMeaning("a package of custom operators could not be registered", _PACKAGE),
    4008: QnnMeaning("a package of custom operators is of another version", _PACKAGE),
    4009: QnnMeaning("a custom operator is registered twice", _PACKAGE),
    4010: QnnMeaning("the backend's settings contradict one another"),
    4011: QnnMeaning("the backend's handle is not valid"),
    4012: QnnMeaning("the backend's settings are not valid"),
    5000: QnnMeaning("the context was given a bad argument"),
    5001: QnnMeaning("the context has not been created"),
    5002: QnnMeaning("the context's handle is not valid"),
    5003: QnnMeaning("the context has a graph that was not finalised"),
    5004: QnnMeaning("the context binary is of another version", _RECOMPILE),
    5005: QnnMeaning("the context binary could not be loaded", _RECOMPILE),
    5006: QnnMeaning("the size of the context binary could not be found", _SMALLER),
    5007: QnnMeaning("the context binary could not be written", _SMALLER),
    5008: QnnMeaning("the context binary was configured for other hardware", _RECOMPILE),
    5009: QnnMeaning("profiling could not be set up for the context", _NO_PROFILE),
    5010: QnnMeaning("the context's settings are not valid", _RECOMPILE),
    5011: QnnMeaning("the context binary was compiled for a lesser SoC than this one", _RECOMPILE),
    5012: QnnMeaning("loading the context was aborted"),
    5013: QnnMeaning("loading the context timed out", _SMALLER),
    5014: QnnMeaning("the buffer for the context binary is not the backend's own"),
    6000: QnnMeaning("the graph was given a bad argument"),
    6001: QnnMeaning("the graph's handle is not valid"),
    6002: QnnMeaning("there is no such graph in the context", _RECOMPILE),
    6003: QnnMeaning("the graph's name is not valid"),
    6004: QnnMeaning(
        "a tensor of the graph is not valid", "Check the inputs' shapes and dtypes against the program's."
    ),
    6005: QnnMeaning("an operator's configuration is not valid"),
    6006: QnnMeaning("profiling could not be set up", _NO_PROFILE),
    6007: QnnMeaning("a node of the graph is not connected"),
    6020: QnnMeaning("the graph could not be created"),
    6021: QnnMeaning("the graph could not be optimised"),
    6022: QnnMeaning("the graph could not be finalised"),
    6023: QnnMeaning("the graph was run before it was finalised"),
    6024: QnnMeaning("the graph was changed after it was finalised"),
    6030: QnnMeaning("another call is using the same signal"),
    6031: QnnMeaning("the run was aborted"),
    6032: QnnMeaning("another graph is using the same profile", _NO_PROFILE),
    6033: QnnMeaning("the run timed out", _BISECT),
    6034: QnnMeaning("that is not permitted on a subgraph"),
    6035: QnnMeaning("the graph is not enabled in its context"),
    6036: QnnMeaning("a dynamic shape was refused", "Keep the inputs within the bounds that were exported."),
    6037: QnnMeaning("a sparse tensor was refused"),
    6038: QnnMeaning("the run ended early"),
    6039: QnnMeaning(
        "the graph's context is not valid, as after a restart of the NPU", "Load the program again."
    ),
    7001: QnnMeaning("a tensor was made for a graph that is not valid"),
    7002: QnnMeaning("a tensor is not part of the graph", _RECOMPILE),
    7003: QnnMeaning("two tensors have the same name"),
    7004: QnnMeaning("a tensor's shape, dtype or quantization is not valid", _BISECT),
    7005: QnnMeaning("a tensor's shape, dtype or quantization is not supported", _BISECT),
    7006: QnnMeaning("two tensors' names have the same hash"),
    7007: QnnMeaning("a tensor was replaced by one that does not fit"),
    8000: QnnMeaning("shared memory was given a bad argument", _UNSHARED),
    8001: QnnMeaning("a handle of shared memory is not valid", _UNSHARED),
    8002: QnnMeaning("the same memory was shared twice", _UNSHARED),
    8003: QnnMeaning("shared memory could not be mapped to the NPU", _SMALLER),
    8004: QnnMeaning("shared memory has a shape or an alignment that the NPU does not take", _UNSHARED),
    8005: QnnMeaning("this kind of shared memory is not supported", _UNSHARED),
    12000: QnnMeaning("the profile's handle is not valid", _NO_PROFILE),
    12001: QnnMeaning("the profile is in use", _NO_PROFILE),
    12002: QnnMeaning("a profile's event is of another kind than was asked for", _NO_PROFILE),
    14001: QnnMeaning(
        "the device could not be set up, often because the Skel library was not found", LIBRARIES
    ),
    14002: QnnMeaning("the NPU is not available", _SUPPORT),
    30002: QnnMeaning("the context binary could not be examined", _RECOMPILE),
    30010: QnnMeaning("the context binary is malformed, or from another SDK version", _RECOMPILE),
}
# Seen as `Error 1002.`, `error=1008`, `err 1002`, `Error code 30010` and `error 0x3ea`.
_CODE = re.compile(r"\berr(?:or)?(?: ?code)?\s*[:=]?\s*(0x[0-9a-f]{3,4}|\d{4,5})\b", re.IGNORECASE)


def meaning_of(code: int) -> QnnMeaning:
    return _CODES.get(code, QnnMeaning("a code that observatory does not know"))


def codes_in(text: str) -> list[int]:
    if "SSR Detected" in text:  # This line tells of the NPU's restart, and has no code.
        return [WATCHDOG[0]]
    return [int(code, 16 if "x" in code.lower() else 10) for code in _CODE.findall(text)]
