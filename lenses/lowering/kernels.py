"""List every operator of a failed lowering that the runtime has no kernel for. ExecuTorch stops at the first."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Graph, Node, Record, isolated
from observatory.pipeline.running import operators_with_kernels
from observatory.schema.lowering import QUANTIZATION_NAMESPACES, MissingKernels
from observatory.schema.passes import PASS, PIPELINE
from observatory.schema.programs import PROGRAM
from observatory.schema.work import delegate_of

_SECONDS = 30
"""The worker only has to import the runtime and list its kernels, so this limit stops a hang."""


def missing_kernels(failed: Record) -> MissingKernels:
    """The runtime is asked in a worker, as importing it would load native libraries into the user's process."""
    is_partitioned = failed.kind == PROGRAM
    graphs = failed.before if is_partitioned else _last_graphs(failed)
    first: dict[str, Node] = {}
    for graph in graphs.values():
        for node in graph:
            is_a_kernel = node.role == "op" and node.shape and node.op.count(".") == 2
            if is_a_kernel and delegate_of(graph, node) is None:
                first.setdefault(node.op, node)
    asked = [op for op in first if not op.startswith(QUANTIZATION_NAMESPACES)]
    lacking = isolated(lambda: _lacking(asked, is_partitioned), _SECONDS).results if asked else []
    return MissingKernels([first[op].where for op in lacking])


def _last_graphs(record: Record) -> dict[str, Graph]:
    """Returns the graphs by method, as the last pass before the failure left them."""
    found: dict[str, Graph] = {}
    for child in record.children:
        if child.kind in (PASS, PIPELINE) or child.status == "failed":
            found |= child.graphs or _last_graphs(child)
    return found


def _lacking(ops: list[str], is_partitioned: bool) -> Iterator[str]:
    import torch

    kernels = operators_with_kernels()
    decomposed = torch.export.default_decompositions()
    for op in ops:
        namespace, name, overload = op.split(".")
        if f"{namespace}::{name}" in kernels:
            continue
        target = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
        # Before partitioning, an operator that could have been decomposed is being kept whole for a delegate.
        is_kept_whole = not is_partitioned and (namespace == "EDGE_DO_NOT_DECOMP" or target in decomposed)
        if target is not None and not is_kept_whole:
            yield op
