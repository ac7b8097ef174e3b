"""Watch QNN's registry of managers, which hands one manager to every compile spec with the same key."""

from __future__ import annotations

import hashlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from observatory.formats.compile_specs import QNN_KEY, options_in
from observatory.lens import Call, Finding, Hook, Lens, Record, Session, View, hook, plain
from observatory.lens_internals import method_at_hand
from observatory.pipeline import options_of
from observatory.schema.programs import QNN
from observatory.schema.registry import DESTROYED, LOOKUP, SPECS, Lookup, Spec, Specs

from .findings import failed_start, first_spec_for_all, shared_managers
from .views import lookup_views, overview

_REGISTRY = "executorch.backends.qualcomm.utils.qnn_manager_lifecycle:QnnManagerRegistry"
_ASKERS = {
    "QnnManagerContext": "set-up",
    "preprocess": "compiler",
    "preprocess_multimethod": "compiler",
}


class RegistryLens(Lens):
    """Records which QnnManager each compile spec was given."""

    name = "registry"

    def __init__(self) -> None:
        # By the manager's id. An entry is made anew whenever a manager is, so a reused id does no harm.
        self._managers: dict[int, tuple[str, dict[str, Any] | None]] = {}

    @hook(f"{_REGISTRY}.get_or_create_qnn_manager")
    def lookup(self, call: Call) -> Hook:
        held = call.instance._registry
        earlier = set(map(id, held.values()))
        asked = options_in(QNN_KEY, bytes(call.argument(1, "option")))
        lookup = Lookup(self._asker(), asked)
        with self.step("edge", "manager lookup", lookup, kind=LOOKUP) as step:
            manager = yield
            lookup.created = id(manager) not in earlier
            if lookup.created or id(manager) not in self._managers:
                self._managers[id(manager)] = self.numbered("manager"), asked if lookup.created else None
            lookup.manager, lookup.built_with = self._managers[id(manager)]
            lookup.key = next((_in_words(key) for key, each in held.items() if each is manager), "none")
            step.summary = f"{'created' if lookup.created else 'reused'} {lookup.manager}"

    @hook(f"{_REGISTRY}.destroy_all", f"{_REGISTRY}.destroy_qnn_manager", optional=True)
    def destroy(self, call: Call) -> Hook:
        earlier = set(map(id, call.instance._registry.values()))
        yield
        for gone in earlier - set(map(id, call.instance._registry.values())):
            if known := self._managers.pop(gone, None):
                self.record("edge", f"{known[0]} destroyed", {"manager": known[0]}, kind=DESTROYED)

    @hook("executorch.backends.qualcomm.qnn_preprocess:QnnBackend.preprocess_multimethod")
    def compile_together(self, call: Call) -> Hook:
        specs = [
            Spec(method, partition, options_of(QNN, spec))
            for method, partitions in call.argument(1, "compile_specs").items()
            for partition, spec in enumerate(partitions)
        ]
        if len(specs) > 1:
            self.record("edge", "compile specs", Specs(specs), kind=SPECS)
        yield

    def _asker(self) -> str:
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if (role := _ASKERS.get(frame.f_code.co_name)) and "qualcomm" in frame.f_code.co_filename:
                scope = frame.f_locals
                specs = scope.get("compile_specs")
                if not isinstance(specs, dict):
                    return f"{method_at_hand(self.current)}: {role}"
                # The set-up goes through the methods' specs one by one; the compiler takes them together.
                own = [method for method, spec in specs.items() if spec is scope.get("compile_spec_list")]
                return f"{', '.join(own or specs)}: {role}"
        step = self.current
        role = {"partition": "partitioner"}.get(step.kind, step.name) if step else "your code"
        return f"{method_at_hand(step)}: {role}"

    def findings(self, session: Session) -> Iterator[Finding]:
        yield from map(failed_start, session.find(LOOKUP, status="failed"))
        yield from shared_managers(session.find(LOOKUP, status="ok"))
        for record in session.find(SPECS):
            yield from first_spec_for_all(record)

    def views(self, session: Session) -> Iterator[View]:
        return overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return lookup_views(record)


def _in_words(key: Any) -> str:
    """Describes a key, whatever the installed registry makes its keys of."""
    if isinstance(key, tuple):
        return f"({', '.join(map(_in_words, key))})"
    return f"options {hashlib.sha256(key).hexdigest()[:8]}" if isinstance(key, bytes) else str(plain(key))
