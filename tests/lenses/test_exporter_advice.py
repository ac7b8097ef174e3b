"""Advice for an LLM exporter names only flags that the installed exporter has."""

import importlib.util
import re
from pathlib import Path

import pytest

from observatory.schema.exporters import (
    BETTER_CALIBRATION,
    CONTEXT_SETTING,
    MORE_PRECISION,
    gentler,
    llm_setting,
)
from observatory.schema.transforms import EXPORT_LLM, LLAMA_PY, Transform

pytestmark = pytest.mark.slow  # Older releases have other flags.


@pytest.mark.parametrize(
    ("exporter", "script", "settings"),
    [
        (LLAMA_PY, "qualcomm/oss_scripts/llama/llama.py", ["embedding-quantize", "dtype-override"]),
        (EXPORT_LLM, "models/llama/export_llama_lib.py", ["quantization.qmode", "model.quantize_kv_cache"]),
    ],
)
def test_every_flag_in_a_fix_is_one_of_the_exporters(exporter, script, settings):
    folders = importlib.util.find_spec("executorch.examples").submodule_search_locations
    source = next(path for it in folders if (path := Path(it, script)).exists()).read_text()
    fixes = [
        BETTER_CALIBRATION[exporter],
        MORE_PRECISION[exporter],
        llm_setting(CONTEXT_SETTING[exporter], 64, exporter),
        *(gentler(Transform("a rung", it, exporter, bits=4)) for it in settings),
    ]
    flags = re.findall(r"`(--[\w-]+)", " ".join(fixes))
    assert len(flags) >= 4 and [it for it in flags if f'"{it}"' not in source] == []
