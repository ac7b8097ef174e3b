"""All that a lens needs, and all that the built-in lenses use. docs/writing-a-lens.md is the guide."""

from observatory.analysis.metrics import Metric
from observatory.archive.codec import structure
from observatory.errors import ObservatoryError
from observatory.findings import Finding, Severity, Where
from observatory.graphs.diff import diff
from observatory.graphs.graph import Graph, Node
from observatory.recording.failures import causes, failure_of
from observatory.recording.hooks import Call, Hook, hook
from observatory.recording.lens_base import Lens, action
from observatory.recording.nodes import where_of
from observatory.recording.plain import plain
from observatory.recording.sites import model_line
from observatory.recording.snapshot import programs_in
from observatory.recording.steps import Step
from observatory.recording.worker import Outcome, isolated
from observatory.records import Failure, Record
from observatory.sessions import Session
from observatory.views.types import (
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
from observatory.views.words import counted, duration, fenced, listed, markdown, size

__all__ = [
    "Arc",
    "Box",
    "Call",
    "Chart",
    "Code",
    "Facts",
    "Failure",
    "Finding",
    "Flow",
    "Graph",
    "Hook",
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
    "Record",
    "Series",
    "Session",
    "Severity",
    "Span",
    "Step",
    "Table",
    "Timeline",
    "Tone",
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
    "isolated",
    "listed",
    "markdown",
    "model_line",
    "plain",
    "programs_in",
    "size",
    "structure",
    "where_of",
]
