"""This module has all that a lens needs. docs/writing-a-lens.md is the guide."""

from observatory.analysis.diff import diff
from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.errors import ObservatoryError
from observatory.pipeline.backend import Backend
from observatory.pipeline.editing.edits import Edit, SetArgument
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.judging.criterion import Aim, Criterion
from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.pipeline.keeping.kept import pipeline_of
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.running.runners import Runner
from observatory.pipeline.running.trials import Budget, trial
from observatory.recording.failures import causes, failure_of
from observatory.recording.hooks import Call, Hook, hook
from observatory.recording.lens_base import Lens, action
from observatory.recording.nodes import where_of
from observatory.recording.sites import model_line
from observatory.recording.snapshot import programs_in
from observatory.recording.steps import Step
from observatory.recording.worker import Outcome, confined, isolated
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, FindingFacts, Severity, Where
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
    "FindingFacts",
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
    "confined",
    "counted",
    "diff",
    "duration",
    "failure_of",
    "fenced",
    "hook",
    "isolated",
    "listed",
    "markdown",
    "model_line",
    "pipeline_of",
    "plain",
    "programs_in",
    "size",
    "structure",
    "trial",
    "where_of",
]
