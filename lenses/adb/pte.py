"""What a pushed `.pte` takes, gives and was compiled for. It need not have been lowered in this session."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from observatory.formats.flatbuffer import DAMAGE, Flat
from observatory.formats.pte import digest_of
from observatory.schema.programs import Value

# Field numbers in ExecuTorch's program.fbs.
_PLANS = 1
_NAME, _VALUES, _INPUTS, _OUTPUTS, _DELEGATES = 0, 2, 3, 4, 7
_KIND, _PAYLOAD, _A_TENSOR = 0, 1, 5
_SCALAR_TYPE, _SIZES, _DIM_ORDER, _DYNAMISM = 0, 2, 3, 8
_SPECS, _KEY, _SPEC = 2, 0, 1
# And in the Qualcomm backend's qc_compiler_spec.fbs.
_SOC_INFO, _SOC_MODEL, _ONLINE_PREPARE, _TARGET_OPTIONS, _TARGETS = 0, 0, 4, 13, 0

_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
_DTYPES |= {11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64"}


@dataclass
class Signature:
    name: str
    inputs: list[Value]
    outputs: list[Value]


@dataclass
class Pte:
    digest: str
    methods: list[Signature] = field(default_factory=list)
    socs: list[str] = field(default_factory=list)


def read_pte(path: Path) -> Pte:
    """Of a damaged file, only the digest. The runner will say what is wrong with it."""
    pte = Pte(digest_of(path))
    with (
        contextlib.suppress(OSError, ValueError, *DAMAGE),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        plans = Flat(data).tables(_PLANS) if data[4:6] == b"ET" else []
        pte.methods = [_signature(plan) for plan in plans]
        pte.socs = sorted({soc for plan in plans for soc in _socs(plan)})
    return pte


def _signature(plan: Flat) -> Signature:
    values = plan.tables(_VALUES)
    inputs, outputs = ([_value(values[at]) for at in plan.numbers(side, "i")] for side in (_INPUTS, _OUTPUTS))
    return Signature(plan.text(_NAME), inputs, outputs)


def _value(value: Flat) -> Value:
    tensor = value.table(_PAYLOAD)
    if tensor is None or value.number(_KIND, "<B") != _A_TENSOR:
        return Value("not a tensor")
    sizes, order = tensor.numbers(_SIZES, "i"), tensor.numbers(_DIM_ORDER, "B")
    dtype = _DTYPES.get(tensor.number(_SCALAR_TYPE, "<b"), "unknown")
    dynamic = list(range(len(sizes))) if tensor.number(_DYNAMISM, "<b") else []
    return Value(dtype, sizes, None if order == sorted(order) else order, dynamic=dynamic)


def _socs(plan: Flat) -> Iterator[str]:
    specs = (spec for delegate in plan.tables(_DELEGATES) for spec in delegate.tables(_SPECS))
    for options in (Flat(spec.raw(_SPEC)) for spec in specs if spec.text(_KEY) == "qnn_compile_spec"):
        if options.number(_ONLINE_PREPARE, "<B"):
            continue  # It is compiled on the device, for whatever that is.
        several = options.table(_TARGET_OPTIONS)
        for target in (options, *(several.tables(_TARGETS) if several else ())):
            if (info := target.table(_SOC_INFO)) and (name := _chipsets().get(info.number(_SOC_MODEL, "<i"))):
                yield name


@functools.cache
def _chipsets() -> dict[int, str]:
    """From the schema's text, since importing the Qualcomm backend can set off an SDK download."""
    spec = importlib.util.find_spec("executorch")
    for folder in (spec and spec.submodule_search_locations) or ():
        schema = Path(folder, "backends/qualcomm/serialization/qc_compiler_spec.fbs")
        if schema.exists() and (enum := re.search(r"enum QcomChipset[^}]*", schema.read_text())):
            return {int(number): name for name, number in re.findall(r"(\w+) = ([1-9]\d*)", enum[0])}
    return {}
