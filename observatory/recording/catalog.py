"""Find the lenses, and check their config."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from observatory.errors import ConfigError, unknown
from observatory.recording import active
from observatory.recording.lens_base import Lens

ENTRY_POINT = "observatory.lenses"

L = TypeVar("L", bound=type[Lens])
Config = Mapping[str, Mapping[str, Any]]

_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_registered: dict[str, type[Lens]] = {}


def register_lens(lens: L) -> L:
    """Add a lens class without packaging it, also to the sessions that are recording. Works as a decorator.

    Registering a name again, as running its cell again does, replaces the earlier class.
    """
    _check(lens)
    _registered[lens.name] = lens
    for recorder in active.recorders:
        settings = recorder.config.get(lens.name, {})
        if settings.get("enabled", True):
            recorder.attach([configured(lens, settings)])
    return lens


def _check(lens: Any) -> None:
    if not (isinstance(lens, type) and issubclass(lens, Lens)):
        raise TypeError(f"A lens is a subclass of observatory.lens.Lens, and {lens!r} is not.")
    if not re.fullmatch(r"[A-Za-z_][\w-]*", str(getattr(lens, "name", ""))):
        raise TypeError(
            f"{lens.__name__} needs a `name` of letters, digits, - and _, such as name = 'memory'."
        )
    try:
        _defaults(lens)
    except TypeError:
        raise TypeError(
            f"{lens.__name__}.Config must be a dataclass with a default for every field."
        ) from None


@functools.cache
def _entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    return {point.name: point for point in importlib.metadata.entry_points(group=ENTRY_POINT)}


def names() -> list[str]:
    return list({**_entry_points(), **_registered})


def load(name: str) -> type[Lens]:
    """Imports the lens, which may raise anything."""
    lens: type[Lens] = _registered.get(name) or _entry_points()[name].load()
    _check(lens)
    if lens.name != name:
        raise TypeError(f"The entry point {name!r} gives a lens that calls itself {lens.name!r}.")
    return lens


def import_built_in() -> None:
    """Imports our lenses before a fork. A third party's lens may start threads, so it is left to the child."""
    for name, point in _entry_points().items():
        if point.module.startswith("observatory.lenses."):
            with contextlib.suppress(Exception):  # The session notes a lens that cannot be imported.
                load(name)


def check_config(config: Config | None) -> dict[str, dict[str, Any]]:
    """Returns the config with every value in its key's type, and raises on a name or value that is not known."""
    if not isinstance(config or {}, Mapping):
        raise ConfigError(f"config is a dict such as {{'adb': {{'enabled': False}}}}, not {config!r}.")
    checked = {}
    for name, settings in (config or {}).items():
        if name not in names():
            raise unknown("lens", name, names())
        if not isinstance(settings, Mapping):
            raise ConfigError(
                f"The config of {name} is a dict such as {{'enabled': False}}, not {settings!r}."
            )
        # A lens that cannot even be imported must still be possible to switch off.
        defaults = {"enabled": True, **(_defaults(load(name)) if set(settings) - {"enabled"} else {})}
        for key in set(settings) - set(defaults):
            raise unknown(f"{name} key", key, defaults)
        checked[name] = {
            key: _typed(f"{name}.{key}", value, defaults[key]) for key, value in settings.items()
        }
    return checked


def with_environment(config: Config) -> dict[str, dict[str, Any]]:
    """`OBSERVATORY_SET` holds settings, separated by spaces, for every session that does not say otherwise."""
    defaults = check_config(parse_settings(os.environ.get("OBSERVATORY_SET", "").split()))
    return {name: {**defaults.get(name, {}), **config.get(name, {})} for name in {**defaults, **config}}


def parse_settings(assignments: list[str]) -> dict[str, dict[str, Any]]:
    """Reads `LENS.KEY=VALUE` strings as a config."""
    config: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        found = re.fullmatch(r"\s*([^.=\s]+)\.([^=\s]+)\s*=(.*)", assignment, re.DOTALL)
        if not found:
            raise ConfigError(
                f"A setting reads LENS.KEY=VALUE, such as adb.enabled=false, not {assignment!r}."
            )
        config.setdefault(found[1], {})[found[2]] = found[3].strip()
    return config


def configured(lens: type[Lens], settings: Mapping[str, Any]) -> Lens:
    """Keys that the lens does not have are passed over: an archive may come from another version of it."""
    instance = lens()
    if lens.Config:
        instance.config = lens.Config(**{key: settings[key] for key in _defaults(lens) if key in settings})
    return instance


def _defaults(lens: type[Lens]) -> dict[str, Any]:
    config = lens.Config and lens.Config()
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)} if config else {}


def _typed(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, (list, tuple)) and isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if not isinstance(default, (bool, int, float)):
        return value
    text = str(value).strip().strip("'\"").lower()
    if isinstance(default, bool):
        if text not in _FLAGS:
            raise ConfigError(f"{key} is true or false (also yes, no, on, off, 1 or 0), not {value!r}.")
        return _FLAGS[text]
    try:
        number = float(text)
    except ValueError:
        raise ConfigError(f"{key} is a number, not {value!r}.") from None
    if number != number or (isinstance(default, int) and not number.is_integer()):
        wanted = "a whole number" if isinstance(default, int) else "a number"
        raise ConfigError(f"{key} is {wanted}, not {value!r}.")
    return type(default)(number)
