from .backend import backend_named, backend_of_package, backends, options_of
from .invocations import invocations_in, leaves_in, mapped, rewritten
from .pipeline import EXIR
from .places import CallSite, Definition, Frame, with_nested_code
from .samples import MOST_CALLS, NotReplayable, Outputs, Sample, by_instance, is_sampled_call, lead_up

__all__ = [
    "EXIR",
    "MOST_CALLS",
    "CallSite",
    "Definition",
    "Frame",
    "NotReplayable",
    "Outputs",
    "Sample",
    "backend_named",
    "backend_of_package",
    "backends",
    "by_instance",
    "invocations_in",
    "is_sampled_call",
    "lead_up",
    "leaves_in",
    "mapped",
    "options_of",
    "rewritten",
    "with_nested_code",
]
