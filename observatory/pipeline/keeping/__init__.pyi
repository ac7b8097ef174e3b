from .graphs import GraphCopy
from .kept import (
    DEFAULT_MEMORY_MB,
    PIPELINE_KEPT,
    aim_of,
    configured_samples,
    forget_tracker,
    has_tracker,
    may_start_trials,
    remedies_for,
    shipped_methods,
    tracker_of,
)
from .models import HALVES, ModelCopy, RunningModel, model_copy_in, shared_buffers, swapped_modules, twin_of
from .ops import CALL, INPUT, WEIGHT, Op, Ref
from .shipped import ShippedMethod, in_order
from .stages import Intermediate, Stage, outputs_of
from .supplied import Scorer, Supplied
from .surroundings import users_functions_among
from .tensors import TensorStore, copies, same
from .tracker import Tracker

__all__ = [
    "CALL",
    "DEFAULT_MEMORY_MB",
    "HALVES",
    "INPUT",
    "PIPELINE_KEPT",
    "WEIGHT",
    "GraphCopy",
    "Intermediate",
    "ModelCopy",
    "Op",
    "Ref",
    "RunningModel",
    "Scorer",
    "ShippedMethod",
    "Stage",
    "Supplied",
    "TensorStore",
    "Tracker",
    "aim_of",
    "configured_samples",
    "copies",
    "forget_tracker",
    "has_tracker",
    "in_order",
    "may_start_trials",
    "model_copy_in",
    "outputs_of",
    "remedies_for",
    "same",
    "shared_buffers",
    "shipped_methods",
    "swapped_modules",
    "tracker_of",
    "twin_of",
    "users_functions_among",
]
