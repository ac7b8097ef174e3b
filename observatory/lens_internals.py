"""The built-in lenses take these from the core, beyond `observatory.lens`. They may change in any release."""

from observatory.analysis.comparison import metrics_of
from observatory.analysis.failures import innermost, place_of
from observatory.analysis.layers import layer_tables, layer_tree, names_of, newest_layers, totals_of
from observatory.analysis.log_levels import Line
from observatory.analysis.programs import (
    calls_behind,
    came_from_export_llm,
    exporter_of,
    ladders,
    line_that_built,
    nodes_calling,
    partitionings_behind,
    program_with,
    seconds_behind,
    slowness_of,
)
from observatory.analysis.scores import scores_of
from observatory.api import begin as begin_session
from observatory.child_sessions import Launches, process_of, secrets_of
from observatory.lens_code import hooked
from observatory.recording.built_lines import built_lines
from observatory.recording.child_site.sitecustomize import POSITION_OF_ENV
from observatory.recording.environment import process_mark
from observatory.recording.methods import method_at_hand
from observatory.recording.sites import (
    call_site,
    loop_variables,
    users_sources,
    users_values,
    variable_holding,
)
from observatory.recording.worker import outside
from observatory.recording.worker_process import FailedOutside
from observatory.schema.unchecked import Unchecked
from observatory.views.inferences import (
    inference_overview,
    inference_views,
    latency_metrics,
    latency_scores,
    log_view,
)
from observatory.views.stderr import say, say_progress

__all__ = [
    "POSITION_OF_ENV",
    "FailedOutside",
    "Launches",
    "Line",
    "Unchecked",
    "begin_session",
    "built_lines",
    "call_site",
    "calls_behind",
    "came_from_export_llm",
    "exporter_of",
    "hooked",
    "inference_overview",
    "inference_views",
    "innermost",
    "ladders",
    "latency_metrics",
    "latency_scores",
    "layer_tables",
    "layer_tree",
    "line_that_built",
    "log_view",
    "loop_variables",
    "method_at_hand",
    "metrics_of",
    "names_of",
    "newest_layers",
    "nodes_calling",
    "outside",
    "partitionings_behind",
    "place_of",
    "process_mark",
    "process_of",
    "program_with",
    "say",
    "say_progress",
    "scores_of",
    "seconds_behind",
    "secrets_of",
    "slowness_of",
    "totals_of",
    "users_sources",
    "users_values",
    "variable_holding",
]
