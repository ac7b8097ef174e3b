"""All that a lens needs, and all that the built-in lenses use. docs/writing-a-lens.md is the guide."""

from observatory.analysis.diff import diff
from observatory.analysis.failures import innermost, place_of
from observatory.analysis.log_levels import is_harmless, level_of
from observatory.analysis.programs import nodes_calling, program_with
from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.errors import ObservatoryError
from observatory.pipeline.backend import Backend
from observatory.pipeline.criterion import Aim, Criterion
from observatory.pipeline.edits import Edit, SetArgument
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.kept import pipeline_of
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.runners import Runner
from observatory.pipeline.trials import Budget, trial
from observatory.pipeline.verdicts import Ending, Verdict
from observatory.recording.failures import causes, failure_of
from observatory.recording.hooks import Call, Hook, hook
from observatory.recording.lens_base import Lens, action
from observatory.recording.methods import method_at_hand
from observatory.recording.nodes import where_of
from observatory.recording.sites import model_line, users_sources, variable_holding
from observatory.recording.snapshot import programs_in
from observatory.recording.steps import Step
from observatory.recording.worker import Outcome, isolated, move_to_scratch
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, Severity, Where
from observatory.schema.graph import Graph, Node
from observatory.schema.metrics import Metric, Score
from observatory.schema.plain import plain
from observatory.schema.views import (
    Arc,
    Box,
    Chart,
    Code,
    Facts,
    Flow,
    Link,
    Log,
    Order,
    OrderItem,
    Overlay,
    Series,
    Span,
    Table,
    Timeline,
    Tone,
    View,
)
from observatory.schema.words import counted, duration, fenced, listed, markdown, size
from observatory.sessions import Session
from observatory.views.inferences import (
    inference_overview,
    inference_views,
    latency_metrics,
    latency_scores,
    log_view,
)

__all__ = [
    "Aim",
    "Arc",
    "Backend",
    "Box",
    "Budget",
    "Call",
    "Chart",
    "Code",
    "Criterion",
    "Edit",
    "Ending",
    "Facts",
    "Failure",
    "Finding",
    "Flow",
    "Graph",
    "Hook",
    "Invocation",
    "Lens",
    "Link",
    "Log",
    "Metric",
    "Node",
    "ObservatoryError",
    "Order",
    "OrderItem",
    "Outcome",
    "Overlay",
    "Pipeline",
    "Record",
    "Runner",
    "Score",
    "Series",
    "Session",
    "SetArgument",
    "Severity",
    "Snippet",
    "Span",
    "Step",
    "Table",
    "Timeline",
    "Tone",
    "Verdict",
    "View",
    "Where",
    "action",
    "causes",
    "counted",
    "diff",
    "duration",
    "failure_of",
    "fenced",
    "hook",
    "inference_overview",
    "inference_views",
    "innermost",
    "is_harmless",
    "isolated",
    "latency_metrics",
    "latency_scores",
    "level_of",
    "listed",
    "log_view",
    "markdown",
    "method_at_hand",
    "model_line",
    "move_to_scratch",
    "nodes_calling",
    "pipeline_of",
    "place_of",
    "plain",
    "program_with",
    "programs_in",
    "size",
    "structure",
    "trial",
    "users_sources",
    "variable_holding",
    "where_of",
]
