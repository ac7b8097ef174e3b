"""Copy the containers in a call's arguments without changing their classes, and without running the user's code."""

from __future__ import annotations

import collections
import copy
from collections.abc import Mapping
from typing import Any


def members_of(value: object) -> dict[Any, Any] | None:
    """Returns the members of a dict, a list or a tuple, by key or by index, and None for anything else."""
    if isinstance(value, dict):
        return dict(value.items())
    # Other subclasses of tuple, such as `torch.Size`, are native and cannot be made anew in a general way.
    if (
        isinstance(value, list)
        or type(value) is tuple
        or (isinstance(value, tuple) and hasattr(value, "_fields"))
    ):
        return dict(enumerate(value))
    return None


def with_members(original: Any, members: Mapping[Any, Any]) -> Any:
    """Returns a container of the same class and with the same attributes, which holds these members."""
    kind = type(original)
    new: Any
    if isinstance(original, tuple):
        new = tuple.__new__(kind, members.values())
    elif isinstance(original, list):
        new = list.__new__(kind)
        list.extend(new, members.values())
    else:
        base = collections.OrderedDict if isinstance(original, collections.OrderedDict) else dict
        new = base.__new__(kind)
        for key, member in members.items():
            base.__setitem__(new, key, member)
        if isinstance(original, collections.defaultdict):
            new.default_factory = original.default_factory
    if kind.__dictoffset__:
        _copy_attributes(original, new, members)
    return new


def _copy_attributes(original: Any, new: Any, members: Mapping[Any, Any]) -> None:
    """A dict whose members can be read as attributes either is its own `__dict__`, or holds each of them twice."""
    attributes = vars(original)
    if attributes is original:
        object.__setattr__(new, "__dict__", new)
        return
    for name, value in attributes.items():
        if name in members and dict.get(original, name) is value:
            vars(new)[name] = members[name]
        else:
            vars(new)[name] = copy.copy(value) if type(value) in (dict, list, set) else value
