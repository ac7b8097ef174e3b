"""Explain ExecuTorch's runtime error codes, in plain words."""

from __future__ import annotations

from typing import NamedTuple


class Meaning(NamedTuple):
    name: str
    words: str
    fix: str

    @property
    def has_a_cure(self) -> bool:
        """Says whether the code is specific enough to tell what to do."""
        return self.fix is not _READ_THE_LOG


_REBUILD = "Use a runtime of the same ExecuTorch version as the one that made the `.pte`."
_READ_THE_LOG = "The first error line of the log names the cause."

EXECUTORCH_ERRORS = {
    0x01: Meaning("Internal", "a kernel or a backend failed", _READ_THE_LOG),
    0x02: Meaning(
        "InvalidState",
        "the method was not ready for this call",
        "Load the method again, and set every input.",
    ),
    0x03: Meaning("EndOfMethod", "the method had no step left to run", "Reset or load the method again."),
    0x04: Meaning("AlreadyLoaded", "it was loaded already", "Load it once."),
    0x10: Meaning(
        "NotSupported",
        "something was asked that it cannot do, often a shape it was not exported for",
        _READ_THE_LOG,
    ),
    0x11: Meaning("NotImplemented", "a kernel lacks this case", _READ_THE_LOG),
    0x12: Meaning("InvalidArgument", "an input or an operator's argument was refused", _READ_THE_LOG),
    0x13: Meaning(
        "InvalidType", "a value had the wrong type", "Compare the inputs' dtypes with the program's."
    ),
    0x14: Meaning(
        "OperatorMissing",
        "the runtime has no kernel for an operator",
        "Link a kernel for it, delegate it, or rewrite it in core ATen operators.",
    ),
    0x15: Meaning(
        "RegistrationExceedingMaxKernels",
        "too many kernels were registered",
        "Raise `MAX_KERNEL_NUM`, or link fewer kernel libraries.",
    ),
    0x16: Meaning(
        "RegistrationAlreadyRegistered", "a kernel was registered twice", "Link only one library that has it."
    ),
    0x20: Meaning(
        "NotFound",
        "a backend, a method or a piece of data was not found",
        "Link the backend, and pass any `.ptd` file with the `.pte`.",
    ),
    0x21: Meaning(
        "MemoryAllocationFailed",
        "memory ran out",
        "Give the runner larger memory pools, or lower the shapes' bounds.",
    ),
    0x22: Meaning("AccessFailed", "a file could not be read", "Check the path and its permissions."),
    0x23: Meaning(
        "InvalidProgram", "the file is not a whole `.pte`", "Write or copy it again, and compare its size."
    ),
    0x24: Meaning(
        "InvalidExternalData",
        "the `.ptd` data is missing or does not fit",
        "Pass the `.ptd` that was written with this `.pte`.",
    ),
    0x25: Meaning("OutOfResources", "a resource ran out", _READ_THE_LOG),
    0x30: Meaning("DelegateInvalidCompatibility", "a backend cannot run what was compiled for it", _REBUILD),
    0x31: Meaning(
        "DelegateMemoryAllocationFailed",
        "a backend ran out of memory",
        "Make the model smaller, or split it into shards.",
    ),
    0x32: Meaning("DelegateInvalidHandle", "a backend was not set up", _READ_THE_LOG),
}
