"""What the built-in lenses take from the core beyond `observatory.lens`. It may change in any release."""

from observatory.analysis.failures import innermost, place_of
from observatory.analysis.programs import nodes_calling, program_with
from observatory.recording.methods import method_at_hand
from observatory.recording.sites import users_sources, users_values, variable_holding
from observatory.recording.worker import move_to_scratch
from observatory.views.inferences import (
    inference_overview,
    inference_views,
    latency_metrics,
    latency_scores,
    log_view,
)
from observatory.views.stderr import say, say_progress

__all__ = [
    "inference_overview",
    "inference_views",
    "innermost",
    "latency_metrics",
    "latency_scores",
    "log_view",
    "method_at_hand",
    "move_to_scratch",
    "nodes_calling",
    "place_of",
    "program_with",
    "say",
    "say_progress",
    "users_sources",
    "users_values",
    "variable_holding",
]
