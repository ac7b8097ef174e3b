"""Hold the user's own samples, labels and metric."""

from __future__ import annotations

import functools
import re
import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from observatory.errors import ObservatoryError
from observatory.pipeline.keeping.stages import Stage
from observatory.pipeline.samples import Outputs, Sample
from observatory.schema.plain import dtype_name
from observatory.schema.words import counted

Scorer = Callable[[Outputs, list[Any]], float]

_IGNORED_LABEL = -100
"""PyTorch's losses and Hugging Face's data sets mark a position that does not count with this."""


class Supplied:
    def __init__(self, samples: Any, labels: Any = None, metric: Any = None) -> None:
        if isinstance(samples, (torch.Tensor, Mapping, str)) or not isinstance(samples, Iterable):
            raise ObservatoryError(
                "`samples` is a list with an entry for each call: a tensor, a tuple of arguments or a dict "
                "of keywords."
            )
        self._samples = list(samples)
        self._labels = [None] * len(self._samples) if labels is None else list(labels)
        if not self._samples:
            raise ObservatoryError("`samples` is empty.")
        if len(self._labels) != len(self._samples):
            raise ObservatoryError(
                f"That is {counted(len(self._samples), 'sample')} and "
                f"{counted(len(self._labels), 'label')}; each call needs one entry."
            )
        metric = metric or (None if labels is None else "top1")
        if isinstance(metric, str) and labels is None:
            raise ObservatoryError(f"The metric {metric!r} needs `labels`.")
        self.scorer = _scorer(metric) if metric else None
        self.metric_name = str(getattr(metric, "__name__", "metric") if callable(metric) else metric or "")

    def samples_for(self, top: Stage, strictly: bool = True) -> list[Sample]:
        """Returns the samples for a stage. If they do not fit it, that raises or, without `strictly`, gives none."""
        samples = []
        for number, (given, label) in enumerate(zip(self._samples, self._labels, strict=True)):
            args, kwargs = _arguments_in(given)
            inputs = [it.detach().cpu() if torch.is_tensor(it) else it for it in top.flattened(args, kwargs)]
            if not top.form.fits(inputs):
                if not strictly:
                    return []
                example = next((stage.example for stage in reversed(top.chain()) if stage.example), [])
                raise ObservatoryError(
                    f"Sample {number} is {_described(inputs)}, but `{top.method}` was exported for "
                    f"{_described(example)}."
                )
            samples.append(Sample(inputs, label=label))
        return samples


def _arguments_in(sample: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return sample if isinstance(sample, (tuple, list)) else (sample,), {}


def _described(inputs: list[Any]) -> str:
    return ", ".join(
        f"{dtype_name(it.dtype)}{list(it.shape)}" if torch.is_tensor(it) else type(it).__name__
        for it in inputs
    )


def _scorer(metric: Any) -> Scorer:
    if callable(metric):
        return lambda outputs, labels: statistics.fmean(
            float(metric(each[0] if len(each) == 1 else each, label))
            for each, label in zip(outputs, labels, strict=True)
        )
    if found := re.fullmatch(r"top-?([1-9]\d*)|masked[-_]token", str(metric)):
        return functools.partial(_top_k, int(found[1] or 1))
    raise ObservatoryError(
        "`metric` is 'top1', 'top5' or another top-k, 'masked_token', or a function of output and label; "
        f"not {metric!r}."
    )


def _top_k(k: int, outputs: Outputs, labels: list[Any]) -> float:
    """Scores the last dimension of the first output. Positions that are labelled -100 do not count."""
    right = asked = 0
    for (scores, *_), label in zip(outputs, labels, strict=True):
        wanted = torch.as_tensor(label).cpu().reshape(-1, 1)
        rows = scores.reshape(len(wanted), scores.shape[-1])
        hits = (rows.topk(min(k, rows.shape[1])).indices == wanted) & ~rows.isnan().any(1, keepdim=True)
        right += int(hits.sum())
        asked += int((wanted != _IGNORED_LABEL).sum())
    return right / asked
