"""What programs, notebooks and CI scripts rely on. Add to `public_api.txt` freely; change or remove nothing."""

import dataclasses
import inspect
import re
from pathlib import Path

import observatory
from observatory import cli, lens
from observatory.notebook import extension, magics
from observatory.views import text
from observatory.views.widget import Explorer
from tests.support import toy


def signature(function):
    bare = [it.replace(annotation=it.empty) for it in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([it for it in bare if it.name != "self"]))


def members(name, value):
    if inspect.isfunction(value):
        yield name + signature(value)
        return
    is_data = dataclasses.is_dataclass(value)
    yield name + (signature(value) if is_data else "")
    ours = [it for it in getattr(value, "__mro__", ()) if it.__module__.startswith("observatory")]
    fields = {field.name for field in dataclasses.fields(value)} if is_data else set()
    for member in sorted({member for owner in ours for member in vars(owner) if member[0] != "_"} - fields):
        found = inspect.getattr_static(value, member)
        yield f"{name}.{member}" + (signature(found) if inspect.isfunction(found) else "")


def surface():
    for module in (observatory, lens):
        for name in module.__all__:
            if module is observatory or name not in observatory.__all__:
                yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from members("widget", Explorer)
    session = toy.recorded(None, {"code": "toy.odd"})
    for name, instance in (("Session", session), ("Record", session.records[0])):
        yield from (f"observatory.{name}.{member}" for member in vars(instance) if member[0] != "_")
    yield from (f"%observatory {command}" for command in magics._COMMANDS)
    yield extension._MAGIC
    for name, command in cli._parser()._subparsers._group_actions[0].choices.items():
        yield f"$ observatory {name}"
        flags = (flag for action in command._actions[1:] for flag in action.option_strings)
        yield from (f"$ observatory {name} {flag}" for flag in flags)
    yield from keys("show --json: ", text.as_json([session]))


def keys(path, value):
    if isinstance(value, list):
        yield from keys(path, value[0]) if value else ()
    elif isinstance(value, dict) and not path.endswith("versions."):
        for key, item in value.items():
            yield path + key
            yield from keys(f"{path}{key}.", item)


def earlier_forms(line):
    """A signature may gain parameters at its end, if they have defaults."""
    yield line
    if shorter := re.fullmatch(r"(.+), \w+=(?:[^,()]+|\(\))\)", line):
        yield from earlier_forms(f"{shorter[1]})")


def test_nothing_public_has_changed_or_gone():
    promised = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert sorted(set(promised) - {form for line in surface() for form in earlier_forms(line)}) == []


def test_all_that_is_public_is_listed():
    promised = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert [line for line in surface() if line not in promised] == []
