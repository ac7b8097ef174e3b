"""Read a prepared model's observers, and the scales that `convert_pt2e` made of them."""

from __future__ import annotations

import operator
import traceback
from typing import Any

import torch

from observatory.lens import where_of
from observatory.schema.gaps import sqnr_of
from observatory.schema.plain import dtype_name
from observatory.schema.quantization import InputRange, Tensor

_ERASED_LEVELS = 2.5
"""A channel whose largest weight is below this many steps has at most two levels on either side of zero."""
_SPOILED_INPUT_DB = 15.0
"""Below this, of the 8 bits or more that an input has, fewer than three are left."""
_FEWEST_CLIPPED = 0.05
"""Clipping is blamed only where it hits a twentieth of the values, since any calibration clips a few."""
_CLIPPED_BY_CHANCE = 7
"""Any calibration misses the tails, so this many values just outside its range show nothing."""
_VALUES_POOLED = 64
"""Calls with fewer values than this are pooled, until there are enough to judge."""
_WASTED_RANGE = 16
"""Inputs that span only a sixteenth of the calibrated range waste four bits."""
_VALUES_LOOKED_AT = 2**16
"""A large input is sampled, so that watching it costs next to nothing."""


def observed(prepared: Any) -> list[Tensor]:
    """Reads the observers. This must come before `convert_pt2e`, which removes them."""
    inputs = [node for node in prepared.graph.nodes if node.op == "placeholder"]
    tensors = []
    for node in prepared.graph.nodes:
        module: Any = prepared.get_submodule(node.target) if node.op == "call_module" else None
        if not hasattr(module, "calculate_qparams") or not node.all_input_nodes:
            continue
        source, observer = node.all_input_nodes[0], getattr(module, "activation_post_process", module)
        dtype = getattr(module, "dtype", None) or getattr(module, "target_dtype", "")
        scheme = (
            "dynamic"
            if getattr(module, "is_dynamic", False)
            else getattr(module, "qscheme", None) or "affine"
        )
        dtype, scheme = (str(each).removeprefix("torch.").replace("_", " ") for each in (dtype, scheme))
        tensor = Tensor(
            source.name, next(iter(node.users), source).name, source.op == "get_attr", dtype, scheme
        )
        low: Any = getattr(observer, "min_val", None)
        if scheme != "dynamic" and torch.is_tensor(low):
            tensor.unobserved = not low.numel() or bool((low > observer.max_val).any())
            tensor.observed = None if tensor.unobserved else (float(low.min()), float(observer.max_val.max()))
        if (eps := getattr(observer, "eps", None)) is not None:
            tensor.least_scale = float(eps)
        tensor.input = inputs.index(source) if source in inputs else None
        if tensor.weight and tensor.observed and tensor.scheme.startswith("per tensor"):
            _count_erased(tensor, operator.attrgetter(source.target)(prepared).detach(), module)
        tensors.append(tensor)
    return tensors


def _count_erased(tensor: Tensor, weight: Any, observer: Any) -> None:
    levels = observer.quant_max - observer.quant_min
    if weight.dim() < 2 or not weight.numel() or not 2**7 < levels < 2**16:
        return
    peaks = torch.linalg.vector_norm(weight.flatten(1), torch.inf, dim=1)
    step = 2 * float(peaks.max()) / levels
    tensor.channels = len(peaks)
    tensor.erased_channels = int(((peaks > 0) & (peaks < _ERASED_LEVELS * step)).sum())
    if tensor.erased_channels:
        tensor.erased_weights = float(((weight != 0) & (weight.abs() < step / 2)).float().mean())


def add_scales(tensors: list[Tensor], converted: Any) -> None:
    """Takes the scales from the graph, since asking a histogram observer again takes as long as the conversion."""
    by_node: dict[str | None, Any] = {}
    by_reader: dict[str, list[Any]] = {}
    for node in converted.graph.nodes:
        if "dequantize_per" in getattr(node.target, "__name__", ""):
            integers = node.args[0]
            made_from = integers.args[0].name if integers.args else None
            by_node[made_from] = node
            if integers.op == "get_attr":
                for user in node.users:
                    by_reader.setdefault(user.name, []).append(node)
    for tensor in tensors:
        waiting = by_reader.get(tensor.reader) if tensor.weight else None
        if (node := by_node.get(tensor.node) or (waiting.pop(0) if waiting else None)) is None:
            continue
        scale, zero_point = node.args[1:3]
        if isinstance(scale, float):
            tensor.scale, tensor.zero_point = scale, zero_point
            tensor.limits = (node.args[3] - zero_point) * scale, (node.args[4] - zero_point) * scale
        elif getattr(scale, "op", "") == "get_attr":
            tensor.scale = float(operator.attrgetter(scale.target)(converted).max())


def in_float(converted: Any) -> list[str]:
    def is_passed_over(node: Any) -> bool:
        values = (node.meta.get("val"),) if torch.is_tensor(node.meta.get("val")) else node.meta.get("val")
        is_float = isinstance(values, (list, tuple)) and any(
            torch.is_tensor(it) and it.is_floating_point() for it in values
        )
        quantizing = ("quantized_decomposed", "torchao")
        is_operator = hasattr(node.target, "_schema") and node.target.namespace not in quantizing
        return is_float and is_operator and not _is_annotated(node)

    return [node.name for node in converted.graph.nodes if is_passed_over(node)]


def _is_annotated(node: Any) -> bool:
    return getattr(node.meta.get("quantization_annotation"), "_annotated", False)


class InputWatch:
    """Compares what a program is given with the calibrated range of one of its inputs."""

    def __init__(self, convert: int, tensor: Tensor) -> None:
        self.convert, self.tensor = convert, tensor
        self._pool = torch.empty(0, dtype=torch.float64, device="cpu")

    def misfit(self, inference: int, given: Any) -> InputRange | None:
        """Calls with a handful of values say little alone, so they are also judged together."""
        if not (torch.is_tensor(given) and given.is_floating_point()):
            return None
        values = given.detach().flatten()[:: given.numel() // _VALUES_LOOKED_AT | 1].double()
        values = values[values.isfinite()]
        if not len(values) or values.min() == values.max():
            return None  # A constant input is a warm-up.
        if (found := self._judged(inference, values)) or len(values) >= _VALUES_POOLED:
            return found
        self._pool = torch.cat((self._pool, values))[-_VALUES_POOLED:]
        return self._judged(inference, self._pool)

    def _judged(self, inference: int, values: Any) -> InputRange | None:
        tensor = self.tensor
        if not (tensor.limits and tensor.scale):
            return None
        (least, most), (low, high) = tensor.limits, map(float, torch.aminmax(values))
        error = (values.clamp(least, most) / tensor.scale).round() * tensor.scale - values
        sqnr = sqnr_of(float(values.square().sum()), float(error.square().sum()))
        clipped = int((error.abs() > tensor.scale).sum())
        beyond_chance = clipped > _CLIPPED_BY_CHANCE or max(least - low, high - most) > most - least
        too_large = beyond_chance and clipped >= _FEWEST_CLIPPED * len(values)
        too_small = (high - low) * _WASTED_RANGE < most - least and len(values) >= _WASTED_RANGE
        if sqnr < _SPOILED_INPUT_DB and (too_large or too_small):
            return InputRange(self.convert, inference, tensor, low, high, clipped / len(values), sqnr)
        return None


def failure_in(prepared: Any, error: BaseException) -> dict[str, Any]:
    """Names the node that was running. The generated `forward` has a line for each, which begins with its name."""
    nodes = {node.name: node for node in prepared.graph.nodes}
    lines = traceback.extract_tb(error.__traceback__)
    running = (nodes.get((it.line or "").partition(" = ")[0]) for it in lines if it.name == "forward")
    if (node := next(filter(None, running), None)) is None:
        return {}
    if node.op != "call_module" or not node.all_input_nodes:
        return {"failed_at": where_of(node)}
    given = node.all_input_nodes[0]
    annotated = filter(_is_annotated, (*node.users, given))
    dtype = dtype_name(getattr(given.meta.get("val"), "dtype", ""))
    return {
        "failed_at": where_of(next(annotated, given)),
        "observed": f"It failed in the observer that the quantizer put on the {dtype} tensor `{given.name}`.",
    }
