"""Read a compile spec's bytes as named options."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from observatory.formats.flatbuffer import FlatTable
from observatory.formats.installed import installed_text

QNN_KEY = "qnn_compile_spec"
_LONGEST_TEXT = 200
"""An option is shown in one cell of a table, and a longer value is a blob."""
_SCALARS = {"bool": "<?", "int": "<i", "uint": "<I", "long": "<q", "ulong": "<Q"}


class _Schema(NamedTuple):
    tables: dict[str, list[tuple[str, str, str]]]
    """This has each field's name, type and default."""
    enums: dict[str, dict[int, str]]


def options_in(key: str, value: bytes) -> dict[str, Any]:
    """QNN's one spec is a flatbuffer. It gives every field, as in `backend_options.htp_options.precision`."""
    if key == QNN_KEY and _qnn_schema().tables:
        return dict(_fields(FlatTable(value), "QnnExecuTorchOptions", ""))
    text = value.decode(errors="replace")
    if len(value) <= _LONGEST_TEXT and text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text:
        return {key: text}
    return {key: int.from_bytes(value, "little") if len(value) in (1, 4, 8) else f"<{len(value):,} bytes>"}


def qnn_targets(delegates: list[dict[str, Any]]) -> tuple[list[str], list[int]]:
    """Returns the SoCs and Hexagon versions that delegates' options name."""
    # With `online_prepare` it is compiled on the device, for whatever that is.
    options = [it for each in delegates if not each.get("online_prepare") for it in each.items()]
    socs = {str(value) for name, value in options if name.endswith("soc_info.soc_model")} - {"UNKNOWN_SM"}
    versions = (re.fullmatch(r"V(\d+)", str(value)) for name, value in options if name.endswith(".htp_arch"))
    return sorted(socs), sorted({int(found[1]) for found in versions if found})


def _fields(table: FlatTable, kind: str, path: str) -> Iterator[tuple[str, Any]]:
    schema = _qnn_schema()
    for number, (name, of, default) in enumerate(schema.tables[kind]):
        if of in schema.enums:
            value = table.number(number, "<i")
            yield path + name, schema.enums[of].get(value, value)
        elif of in _SCALARS:
            value = table.number(number, _SCALARS[of], default == "true")
            yield path + name, bool(value) if of == "bool" else int(value)
        elif of == "string":
            yield path + name, table.text(number)[:_LONGEST_TEXT]
        elif of in schema.tables and (inner := table.table(number)):
            yield from _fields(inner, of, f"{path}{name}.")
        elif of[1:-1] in schema.tables:
            for index, item in enumerate(table.tables(number)):
                yield from _fields(item, of[1:-1], f"{path}{name}.{index}.")


@functools.cache
def _qnn_schema() -> _Schema:
    """Parses the schema's text, since importing the Qualcomm backend loads torch and can set off an SDK download."""
    text = re.sub("//.*", "", installed_text("backends/qualcomm/serialization/qc_compiler_spec.fbs"))
    tables = {
        name: re.findall(r"(\w+)\s*:\s*([\w\[\]]+)\s*(?:=\s*(\w+))?[^;]*;", body)
        for name, body in re.findall(r"table (\w+)\s*\{(.*?)\}", text, re.DOTALL)
    }
    enums: dict[str, dict[int, str]] = {}
    for name, body in re.findall(r"enum (\w+)[^{]*\{(.*?)\}", text, re.DOTALL):
        members, number = enums.setdefault(name, {}), -1
        for member, given in re.findall(r"(\w+)(?:\s*=\s*(\d+))?", body):
            number = int(given) if given else number + 1
            members[number] = member
    return _Schema(tables, enums)
