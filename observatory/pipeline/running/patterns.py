"""Spare trials the tracing of PT2E's conv-BatchNorm patterns, which takes about ten seconds in each quantization.

This changes the libraries' modules, so it belongs in a worker. Trials are forked from that, and inherit its graphs.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_TRACE = "_get_aten_graph_module_for_pattern"
_FOLD = "_fold_conv_bn_qat_helper"
_graphs: dict[Any, Any] = {}


def trace_patterns_once(module: ModuleType) -> None:
    """Makes a module that traces patterns with torchao's helper reuse their graphs."""
    if inspect.isfunction(trace := getattr(module, _TRACE, None)):
        setattr(module, _TRACE, functools.partial(_traced_once, trace))


def skip_needless_tracing() -> None:
    """`convert_pt2e` traces 96 patterns of QAT for any graph that has a BatchNorm, also after plain calibration."""
    qat = sys.modules.get("torchao.quantization.pt2e.qat_utils")
    if qat and inspect.isfunction(fold := getattr(qat, _FOLD, None)):
        setattr(qat, _FOLD, functools.partial(_fold_only_after_qat, qat, fold))
        trace_patterns_once(qat)


def _traced_once(trace: Callable[..., Any], pattern: Any, *args: Any, **kwargs: Any) -> Any:
    """A pattern is a closure over a convolution and some flags, which also decide the shapes of its example."""
    settings = tuple(cell.cell_contents for cell in pattern.fn.__closure__ or ())
    key = pattern.fn.__code__, settings, args[1:]
    if key not in _graphs:
        _graphs[key] = trace(pattern, *args, **kwargs)
    return copy.deepcopy(_graphs[key])  # A matcher changes the graph that it is given.


def _fold_only_after_qat(
    qat: ModuleType, fold: Callable[..., Any], module: Any, *args: Any, **kwargs: Any
) -> Any:
    """Every pattern divides a convolution's result. Without that, only the helper's tidying has any effect."""
    divisions = (node for node in module.graph.nodes if "aten.div" in str(node.target))
    if any("conv" in str(source.target) for node in divisions for source in node.all_input_nodes):
        return fold(module, *args, **kwargs)
    module.graph.eliminate_dead_code()
    qat._duplicate_dequantize_node(module)
    qat._remove_extra_dequantize(module)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module
