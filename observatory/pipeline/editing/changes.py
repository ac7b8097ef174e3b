"""Describe a change to the user's source, as data. `observatory.patching` makes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite

UNKNOWN = ...


@dataclass(frozen=True)
class Borrowed:
    """Stands for the text of another call's argument or, without a parameter, the variable that has its result."""

    site: CallSite
    parameter: str | None = None


@dataclass(frozen=True)
class Rewrite:
    """Describes one change at one call. Each subclass says what `code` takes the place of."""

    site: CallSite
    code: Snippet
    borrowed: Mapping[str, Borrowed] = field(default_factory=dict, kw_only=True)
    """These are more placeholders for `code`."""


@dataclass(frozen=True)
class NewArgument(Rewrite):
    parameter: str
    item: int | str | None = None
    """If this is set, only this member of the tuple, list or dict is replaced."""
    old: object = UNKNOWN
    """This is the argument's value in the run, by which a constant that it comes from is recognised."""
    members: int | None = None
    """Where `item` is set, this is how many members the argument has."""


@dataclass(frozen=True)
class NoArgument(Rewrite):
    parameter: str
    item: int | None = None


@dataclass(frozen=True)
class NewCall(Rewrite):
    """Puts another expression in place of the whole call."""


@dataclass(frozen=True)
class NewOrder(Rewrite):
    """Puts the members of an argument in another order."""

    parameter: str
    order: tuple[int, ...]


@dataclass(frozen=True)
class NewKey(Rewrite):
    """Renames one key of an argument that is a dict."""

    parameter: str
    old: str


@dataclass(frozen=True)
class NewCallee(Rewrite):
    pass


@dataclass(frozen=True)
class NoCall(Rewrite):
    """Replaces a method's call with its object."""


@dataclass(frozen=True)
class NewStatement(Rewrite):
    after: bool = False
    """This says whether it comes after the statement that has the call, and not before."""


@dataclass(frozen=True)
class NewImports(Rewrite):
    """Adds only the imports of `code` to the file that has the call."""


@dataclass(frozen=True)
class NewBody(Rewrite):
    """Replaces the body of the function at `site`. `code` is its whole file, of which only that body is taken."""


Change = tuple[Rewrite, ...]
"""A change is empty where an edit has no form in the source."""
