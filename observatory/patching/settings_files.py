"""Change one value in a YAML, TOML or JSON file. Its comments, its layout and its line ends stay."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import libcst as cst
import tomlkit
import yaml

from observatory.patching.overrides import override_of
from observatory.patching.patches import FilePatch
from observatory.patching.sources import Sources, Unpatchable
from observatory.pipeline.places import is_the_users_file

_SUFFIXES = (".yaml", ".yml", ".toml", ".json")
_LARGEST = 1 << 18
"""A file with more bytes than this is data, such as a tokenizer, and slow to parse."""
_FOLDERS = ("*", "*/*", "*/*/*")


def file_with(
    sources: Sources, keys: Sequence[str], old: object, arguments: Sequence[str]
) -> tuple[Path, Sequence[str]] | None:
    """Returns the file that has the value, and its keys there.

    That is one among the run's `arguments` or one that its code names, and else the only one in the project.
    """
    given = (Path(it.rpartition("=")[2]) for it in arguments)
    for candidates in (given, _named_in(sources), _in_the_project()):
        paths = {it.resolve() for it in candidates if _is_settings(it)}
        found = {it: keys for it in paths if _value_at(it, keys) == old}
        found = found or {
            it: keys[1:] for it in _chosen(paths, keys[0], arguments) if _value_at(it, keys[1:]) == old
        }
        if len(found) == 1:
            return found.popitem()
        if found:
            names = ", ".join(sorted(map(os.path.relpath, found)))
            raise Unpatchable(f"`{'.'.join(keys)}` is set in several files, and any may be meant: {names}")
    return None


def _chosen(paths: set[Path], group: str, arguments: Sequence[str]) -> list[Path]:
    """Hydra takes a group's settings from a file in the group's folder, which an override or `defaults` names."""
    options = [it for it in paths if it.parent.name == group]
    if override := override_of([group], arguments):
        return [it for it in options if it.stem == override.partition("=")[2]]
    homes = {it.parent.parent for it in options}
    lists = (_value_at(it, ["defaults"]) for it in paths if it.parent in homes)
    defaults = [entry for each in lists if isinstance(each, list) for entry in each]
    return [it for it in options if {group: it.stem} in defaults]


def with_value(path: Path, earlier: FilePatch | None, keys: Sequence[str], code: str) -> FilePatch:
    """`earlier` has the changes that were already made to that file."""
    try:
        value = ast.literal_eval(code)
    except (ValueError, SyntaxError):
        raise Unpatchable(f"`{code}` cannot be written in {path.name}, where `{keys[-1]}` is set") from None
    before = earlier.before if earlier else path.read_bytes()
    old = (earlier.after if earlier else before).decode()
    mark, text = ("\ufeff", old[1:]) if old.startswith("\ufeff") else ("", old)
    new = mark + (_in_toml if path.suffix == ".toml" else _in_yaml)(text, keys, value)
    said = f"# In {os.path.relpath(path)}, {'.'.join(keys)} becomes {json.dumps(value)}."
    statements = (*(earlier.statements if earlier else ()), said)
    return FilePatch(str(path), str(path), before, new.encode(), statements=statements)


def _in_toml(text: str, keys: Sequence[str], value: object) -> str:
    if value is None:
        raise Unpatchable(f"TOML has no `None` for `{keys[-1]}`")
    table: Any = (document := tomlkit.parse(text))
    for key in keys[:-1]:
        table = table[key]
    table[keys[-1]] = value
    return tomlkit.dumps(document)


def _in_yaml(text: str, keys: Sequence[str], value: object) -> str:
    """JSON is YAML too. The parser tells where the value stands, so nothing around it is written anew."""
    node = _yaml_node(yaml.compose(text.replace("\t", " "), yaml.SafeLoader), keys)
    if not isinstance(node, yaml.ScalarNode):
        raise Unpatchable(f"`{'.'.join(keys)}` is not written out in its file")
    start, end = node.start_mark.index, node.end_mark.index
    if text[start] in "&!":
        raise Unpatchable(f"`{'.'.join(keys)}` has an anchor or a tag, and other settings may depend on it")
    # PyYAML reads `1e-05` as a string, and its own way to write that number is valid JSON as well.
    written = yaml.safe_dump(value).split("\n")[0] if isinstance(value, float) else json.dumps(value)
    if isinstance(value, str) and not node.style and value.isidentifier() and yaml.safe_load(value) == value:
        written = value
    return text[:start] + written + text[end:]


def _yaml_node(node: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        node = {name.value: it for name, it in pairs if isinstance(name, yaml.ScalarNode)}.get(key)
    return node


def _value_at(path: Path, keys: Sequence[str]) -> object:
    """Gives `...` where the file has no such value."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".toml":
            value: Any = tomlkit.parse(text).unwrap()
        else:
            value = json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
        for key in keys:
            value = value[key]
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError):
        return ...
    return value


def _is_settings(path: Path) -> bool:
    is_a_file = path.suffix in _SUFFIXES and os.path.isfile(path) and is_the_users_file(str(path))
    return is_a_file and path.stat().st_size <= _LARGEST


def _named_in(sources: Sources) -> Iterator[Path]:
    for source in sources.all:
        strings = (it.raw_value for it in source.nodes if isinstance(it, cst.SimpleString))
        for name in (it for it in strings if it.endswith(_SUFFIXES)):
            yield from (Path(name), Path(source.file).parent / name)


def _in_the_project() -> Iterator[Path]:
    paths = (it for folder in _FOLDERS for suffix in _SUFFIXES for it in Path().glob(folder + suffix))
    yield from (it for it in paths if not any(part.startswith(".") for part in it.parts))
