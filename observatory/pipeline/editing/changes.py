"""A change to the user's source, as data. `observatory.patching` makes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite

UNKNOWN = ...


@dataclass(frozen=True)
class Borrowed:
    """The text of another call's argument; without a parameter, the name to which its result is assigned."""

    site: CallSite
    parameter: str | None = None


@dataclass(frozen=True)
class Rewrite:
    site: CallSite
    code: Snippet
    borrowed: Mapping[str, Borrowed] = field(default_factory=dict, kw_only=True)
    """More placeholders for `code`."""


@dataclass(frozen=True)
class NewArgument(Rewrite):
    parameter: str
    item: int | str | None = None
    """Only this member of the argument, which is a tuple, a list or a dict."""
    old: object = UNKNOWN
    """Its value in the run. By that, a constant that it comes from is recognised."""
    members: int | None = None
    """How many the argument has, where `item` is one of them."""


@dataclass(frozen=True)
class NoArgument(Rewrite):
    parameter: str
    item: int | None = None


@dataclass(frozen=True)
class NewCall(Rewrite):
    """Another expression in place of the whole call."""


@dataclass(frozen=True)
class NewOrder(Rewrite):
    """The members of an argument, in another order."""

    parameter: str
    order: tuple[int, ...]


@dataclass(frozen=True)
class NewKey(Rewrite):
    """For one member of an argument that is a dict."""

    parameter: str
    old: str


@dataclass(frozen=True)
class NewCallee(Rewrite):
    pass


@dataclass(frozen=True)
class NoCall(Rewrite):
    """A method's call gives way to its object."""


@dataclass(frozen=True)
class NewStatement(Rewrite):
    after: bool = False
    """Whether it comes after the statement that has the call, and not before."""


@dataclass(frozen=True)
class NewImports(Rewrite):
    """Only the imports of `code`, in the file that has the call."""


@dataclass(frozen=True)
class NewBody(Rewrite):
    """For the function that is defined at `site`. `code` is its whole file, of which only that body is taken."""


Change = tuple[Rewrite, ...]
"""Empty where an edit has no form in the source."""
