"""Report compile options that were asked for and not used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from observatory.lens import Finding, Record
from observatory.schema.registry import Lookup, Specs, differences

_FIX = "Lower the methods as separate programs, one call each, or give them the same compile spec."


def shared_managers(records: list[Record]) -> Iterator[Finding]:
    creators: dict[str, str] = {}
    told: set[tuple[str, str]] = set()
    for record in records:
        lookup = record.read(Lookup)
        creators.setdefault(lookup.manager, lookup.methods)
        if lookup.mismatch and (lookup.manager, lookup.methods) not in told:
            told.add((lookup.manager, lookup.methods))
            yield Finding(
                "registry.shared-manager",
                "warning",
                "edge",
                f"`{lookup.methods}` got a QNN manager that was built with other options",
                f"Its spec has the same registry key, `{lookup.key}`, as that of `{creators[lookup.manager]}`, "
                f"so it was handed {lookup.manager}. {_in_words(lookup.mismatch)}",
                _FIX,
                record.id,
                record.where(),
            )


def failed_start(record: Record) -> Finding:
    return Finding(
        "registry.qnn-did-not-start",
        "error",
        "edge",
        "QNN's libraries did not start",
        str(record.error),
        "Set `QNN_SDK_ROOT`, and put its `lib/x86_64-linux-clang` on `LD_LIBRARY_PATH` before Python "
        "starts. Without an SDK, call `observatory.testbed.qnn()` first.",
        record.id,
        record.where(),
    )


def first_spec_for_all(record: Record) -> Iterator[Finding]:
    first, *others = record.read(Specs).specs
    for spec in others:
        if mismatch := differences(spec.options, first.options):
            whose = (
                f"`{spec.method}`" if spec.method != first.method else f"A later partition of `{spec.method}`"
            )
            yield Finding(
                "registry.first-spec-applied",
                "warning",
                "edge",
                f"{whose} was compiled with the first spec of `{first.method}`, not its own",
                "`QnnBackend.preprocess_multimethod` compiles every method with the first one's spec, whatever the "
                f"registry does. {_in_words(mismatch)}",
                _FIX,
                record.id,
                record.where(),
            )


def _in_words(mismatch: dict[str, tuple[Any, Any]]) -> str:
    return " ".join(
        f"It asked for `{field}` = {asked}, and got {got}." for field, (asked, got) in mismatch.items()
    )
