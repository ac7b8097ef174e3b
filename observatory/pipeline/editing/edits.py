"""An edit is a change to a pipeline that can also be made in the user's source."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from observatory.pipeline.containers import members_of, with_members
from observatory.pipeline.editing.changes import (
    UNKNOWN,
    Borrowed,
    Change,
    NewArgument,
    NewCall,
    NewImports,
    NewStatement,
    NoArgument,
)
from observatory.pipeline.editing.keys import key_of
from observatory.pipeline.editing.source import NoSourceForm, snippet_of
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.findings import Where


@dataclass(frozen=True)
class Edit:
    """Changes a pipeline. A subclass defines `apply`, `__str__` and, for a patch, `source`."""

    cause: str = field(default="", kw_only=True)
    """This is what was wrong, if this cures it. The finding's title gives it after the symptom."""
    advice: str = field(default="", kw_only=True)
    """This is what to do, where there is more to say than the change itself."""
    is_probe: bool = field(default=False, kw_only=True)
    """A probe gives up what the user wants, such as the backend. So it is evidence, and never the fix."""
    is_workaround: bool = field(default=False, kw_only=True)
    """A workaround goes around a faulty operator, and does not correct a setting."""
    blames: Where | None = field(default=None, kw_only=True)
    """This is the place in the model that is at fault, if this cures it."""
    supposes: str = field(default="", kw_only=True)
    """If the edit guesses at the user's data, this sentence says what the user must supply."""

    def apply(self, pipeline: Pipeline) -> Pipeline:
        raise NotImplementedError

    def source(self) -> Change:
        """Returns the same change in the user's code."""
        return ()

    @property
    def key(self) -> str:
        """Tells this edit from others, whatever its words. Two edits that make the same patch have the same key."""
        return key_of(self._parts())

    def _parts(self) -> Sequence[object]:
        """Returns what its key is made of: its patch or, where it has none, its class and its own fields."""
        if change := self.source():
            return change
        own = {
            name: it
            for name, it in vars(self).items()
            if name not in _REMARKS and not isinstance(it, Pipeline)
        }
        return [(type(self).__qualname__, own)]

    def __str__(self) -> str:
        """Returns the change in a few words, which read well after "with"."""
        return type(self).__name__


_REMARKS = frozenset({"words", *Edit.__dataclass_fields__})
"""These are the fields that speak of an edit, and have no part in what it does."""


@dataclass(frozen=True)
class SetArgument(Edit):
    """Gives one argument of a recorded call another value."""

    call: Invocation
    parameter: str
    value: Any
    """This is a plain value, an `Invocation`, or a `Snippet` that may refer to the old value."""
    item: int | str | None = None
    """If this is set, only this member of the argument is replaced."""
    words: str = field(default="", kw_only=True)
    """These name a change whose code is too long to name it by."""

    def apply(self, pipeline: Pipeline) -> Pipeline:
        return pipeline.rewritten(lambda call: self._changed(call) if call.is_written_at(self.call) else call)

    def _changed(self, call: Invocation) -> Invocation:
        whole = call.value(self.parameter)
        new = self.value
        if isinstance(new, Snippet):
            new = new.applied(**{**call.arguments, "it": whole if self.item is None else whole[self.item]})
        return call.with_arguments(**{self.parameter: with_item(whole, self.item, new)})

    @property
    def _code(self) -> Snippet:
        return self.value if isinstance(self.value, Snippet) else snippet_of(self.value)

    def source(self) -> Change:
        try:
            code = self._code
        except NoSourceForm:
            return ()
        old = self.call.arguments.get(self.parameter, UNKNOWN)
        is_constant = isinstance(old, (int, float, str, enum.Enum)) or type(old).__name__ == "dtype"
        members = len(old) if isinstance(old, (tuple, list)) else None
        return (
            NewArgument(
                self.call.site, code, self.parameter, self.item, old if is_constant else UNKNOWN, members
            ),
        )

    def __str__(self) -> str:
        if self.words:
            return self.words
        name = self.parameter if self.item is None else f"{self.parameter}[{self.item!r}]"
        text = self._code.filled({"it": name}) if self.source() else "…"
        return f"`{text if text.startswith(name) else f'{name}={text}'}` in `{self.call.name}`"


@dataclass(frozen=True)
class CopyArgument(SetArgument):
    """Gives a call the argument that another call was given. `value` is that other call."""

    def _changed(self, call: Invocation) -> Invocation:
        return call.with_arguments(**{self.parameter: self.value.arguments[self.parameter]})

    def source(self) -> Change:
        borrowed = {"same": Borrowed(self.value.site, self.parameter)}
        return (NewArgument(self.call.site, Snippet("$same"), self.parameter, borrowed=borrowed),)

    def __str__(self) -> str:
        return f"the first export's `{self.parameter}` in `{self.call.name}` too"


@dataclass(frozen=True)
class DropArgument(Edit):
    """Leaves an argument at its default, or leaves one member of it out."""

    call: Invocation
    parameter: str
    item: int | None = None
    words: str = ""

    def apply(self, pipeline: Pipeline) -> Pipeline:
        def changed(call: Invocation) -> Invocation:
            arguments = dict(call.arguments)
            given = arguments.pop(self.parameter, ())
            if self.item is not None:
                arguments[self.parameter] = [it for at, it in enumerate(given) if at != self.item]
            return replace(call, arguments=arguments, succeeded=False)

        return pipeline.rewritten(lambda call: changed(call) if call.is_written_at(self.call) else call)

    def source(self) -> Change:
        return (NoArgument(self.call.site, Snippet(""), self.parameter, self.item),)

    def __str__(self) -> str:
        return self.words or f"no `{self.parameter}` in `{self.call.name}`"


@dataclass(frozen=True)
class ReplaceCall(Edit):
    """Puts another expression in place of a call that makes an argument."""

    call: Invocation
    code: Snippet

    def apply(self, pipeline: Pipeline) -> Pipeline:
        new = self.code.applied()
        return pipeline.rewritten(lambda call: new if call.is_written_at(self.call) else call)

    def source(self) -> Change:
        return (NewCall(self.call.site, self.code),)

    def __str__(self) -> str:
        return f"`{self.code.text}`"


@dataclass(frozen=True)
class Before(Edit):
    """Runs statements just before a call. Each line is an expression, in which `$it` is that parameter's value."""

    call: Invocation
    parameter: str
    statement: Snippet
    taken: Mapping[str, tuple[Invocation, str]] = field(default_factory=dict)
    """These are more placeholders, each with the call and the parameter whose value it stands for."""

    def apply(self, pipeline: Pipeline) -> Pipeline:
        steps = ", ".join(self.statement.text.splitlines())
        and_itself = replace(self.statement, text=f"({steps}, $it)[-1]")
        values = {name: call.value(parameter) for name, (call, parameter) in self.taken.items()}

        def changed(call: Invocation) -> Invocation:
            new = and_itself.applied(**values, it=call.value(self.parameter))
            return call.with_arguments(**{self.parameter: new})

        return pipeline.rewritten(lambda call: changed(call) if call.is_written_at(self.call) else call)

    def source(self) -> Change:
        taken = {"it": (self.call, self.parameter), **self.taken}
        used = {name: taken[name] for name in self.statement.placeholders}
        borrowed = {name: Borrowed(call.site, parameter) for name, (call, parameter) in used.items()}
        imports = tuple(it for it in self.statement.imports if not _is_of_the_same_file(it, self.call))
        return (NewStatement(self.call.site, replace(self.statement, imports=imports), borrowed=borrowed),)

    def __str__(self) -> str:
        return f"`{self.statement.filled({'it': 'model' if self.parameter == 'mod' else self.parameter})}`"


def _is_of_the_same_file(statement: str, call: Invocation) -> bool:
    """Says whether it imports a name that the file with the call defines.

    A notebook's module has no file of its own.
    """
    module = statement.removeprefix("from ").partition(" import ")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module == "__main__"
    return call.place is not None and os.path.abspath(file) == os.path.abspath(call.place.frames[0].file)


def set_up(call: Invocation, parameter: str, method: str, arguments: dict[str, Any], **how: Any) -> Edit:
    """Returns an edit that calls one more method of an argument, such as a quantizer, just before it is used."""
    given = snippet_of(Invocation(dict, arguments))
    return Before(
        call, parameter, replace(given, text=f"$it.{method}{given.text.removeprefix('dict')}"), **how
    )


@dataclass(frozen=True)
class Together(Edit):
    """Applies several edits as one."""

    edits: Sequence[Edit]
    words: str = ""

    def __post_init__(self) -> None:
        guesses = dict.fromkeys(edit.supposes for edit in self.edits if edit.supposes)
        object.__setattr__(self, "supposes", self.supposes or " ".join(guesses))

    def apply(self, pipeline: Pipeline) -> Pipeline:
        for edit in self.edits:
            pipeline = edit.apply(pipeline)
        return pipeline

    def source(self) -> Change:
        changes = [edit.source() for edit in self.edits]
        return tuple(rewrite for change in changes for rewrite in change) if all(changes) else ()

    def _parts(self) -> Sequence[object]:
        return [part for edit in self.edits for part in edit._parts()]

    def __str__(self) -> str:
        return self.words or " and ".join(dict.fromkeys(map(str, self.edits)))


@dataclass(frozen=True)
class Import(Edit):
    """Imports a module that registers kernels."""

    module: str
    before: Invocation

    def apply(self, pipeline: Pipeline) -> Pipeline:
        return replace(pipeline, imports=(*pipeline.imports, self.module))

    def source(self) -> Change:
        package, _, name = self.module.rpartition(".")
        return (NewImports(self.before.site, Snippet("", (f"from {package} import {name}  # noqa: F401",))),)

    def __str__(self) -> str:
        return f"`import {self.module}`"


@dataclass(frozen=True)
class Rewire(Edit):
    """Makes any change to the calls. It has no form in the source, so it mostly serves as a probe."""

    words: str
    change: Callable[[Invocation], Any]

    def apply(self, pipeline: Pipeline) -> Pipeline:
        return pipeline.rewritten(self.change)

    def __str__(self) -> str:
        return self.words


def with_item(whole: Any, item: int | str | None, new: Any) -> Any:
    if item is None:
        return new
    return with_members(whole, {**(members_of(whole) or {}), item: new})


def set_nested(
    call: Invocation, path: Sequence[tuple[str, Any]], parameter: str, value: Any, **how: Any
) -> Edit:
    """Sets an argument of a config that `call` may or may not have been given.

    `path` has, for each level down, the parameter and the class that goes there.
    """
    if not path:
        return SetArgument(call, parameter, value, **how)
    (outer, _), *inner = path
    if isinstance(given := call.arguments.get(outer), Invocation):
        return set_nested(given, inner, parameter, value, **how)
    how.setdefault("words", str(SetArgument(Invocation(path[-1][1]), parameter, value)))
    for name, kind in reversed(path):
        parameter, value = name, Invocation(kind, {parameter: value})
    return SetArgument(call, parameter, value, **how)


def extend(
    call: Invocation, path: Sequence[tuple[str, Any]], parameter: str, member: Snippet, **how: Any
) -> Edit:
    """Returns an edit that adds a member to a list argument, of `call` or of a config below it."""
    holder: Any = call
    for outer, _ in path:
        holder = holder.arguments.get(outer) if isinstance(holder, Invocation) else None
    is_given = isinstance(holder, Invocation) and holder.arguments.get(parameter)
    text = f"[*$it, {member.text}]" if is_given else f"[{member.text}]"
    return set_nested(call, path, parameter, replace(member, text=text), **how)
