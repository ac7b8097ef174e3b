"""Whether a patched program counts as quicker, given timings that a busy machine has disturbed."""

from types import SimpleNamespace

import pytest

from observatory.proving.hearing import Refuted
from observatory.proving.questions.fault_gone import _is_quicker


def timed(*seconds):
    left = list(seconds)
    return SimpleNamespace(ask=lambda *_: [left.pop(0) if len(left) > 1 else left[0]])


def test_one_disturbed_timing_neither_proves_nor_refutes():
    _is_quicker(SimpleNamespace(before=timed(2.0), after=timed(2.0, 1.0)), 0)
    with pytest.raises(Refuted, match="no quicker"):
        _is_quicker(SimpleNamespace(before=timed(2.0, 1.0), after=timed(1.0)), 0)
