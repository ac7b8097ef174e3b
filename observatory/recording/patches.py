"""Put hooks on their targets for the length of a session, and take them off again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from observatory.lens_code import lens_code
from observatory.recording import active, aliases
from observatory.recording.hooks import Around, Call, Hook, HookTarget, Subscription
from observatory.recording.imports import ImportWatcher
from observatory.recording.wrappers import Wrapper

# `warnings` and `logging` step over frames from such a file, so a `stacklevel` still reaches the user's line.
# `torch.compile` does not try to compile them.
_UNSEEN_FILE = "<frozen importlib._bootstrap look-alike: observatory hook>"

_lock = threading.RLock()


class _Patch:
    """This is the wrapper on one attribute. Sessions share it, and the last to leave takes it off."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.inherited = name not in vars(owner)
        self.original = inspect.getattr_static(owner, name)
        # The wrapper knows only the original, so one that the user still holds works in later sessions too.
        home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", "")
        begins = active.begins_a_child_session(str(home))
        self.wrapper = wrap(self.original, functools.partial(_subscribers, (id(owner), name), begins))
        self.sessions = 0

    def remove(self) -> None:
        if vars(self.owner).get(self.name) is not self.wrapper:
            return  # Someone has patched over it. Ours now passes calls straight through.
        if self.inherited:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.original)


_patches: dict[tuple[int, str], _Patch] = {}


def _subscribers(key: tuple[int, str], begins_a_child_session: bool) -> list[Subscription] | None:
    recorder = active.recorder_for_a_call() if begins_a_child_session else active.recorder()
    return recorder.patches.subscriptions.get(key) if recorder and recorder.recording else None


def wrap(function: Any, subscribers: Callable[[], list[Subscription] | None]) -> Any:
    """Returns `function` with whatever hooks `subscribers` gives at the time of each call."""

    def dispatch(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Under `torch.compile` every Python function that is called gets compiled, and a hook cannot be.
        if (
            "torch._dynamo" in sys.modules
            and sys.modules["torch"]._C._dynamo.eval_frame.get_eval_frame_callback()
        ):
            return wrapped(*args, **kwargs)
        around = Around()
        try:
            call = Call(wrapped, instance, args, dict(kwargs))
            if not lens_code.running and (subscriptions := subscribers()):
                around.start(subscriptions, call)
            result = call.stand_in() if call.stand_in else wrapped(*args, **kwargs)
            around.finish(result)
        except BaseException as error:
            # A bare `raise` adds no frame, so the user's traceback is the one they would have had.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            around.finish(error=error)
            raise
        return result

    dispatch.__code__ = dispatch.__code__.replace(co_filename=_UNSEEN_FILE)
    return Wrapper(function, dispatch)


def resolve(module: ModuleType, target: HookTarget) -> tuple[Any, str]:
    """Returns the owner and name of a target, and raises AttributeError if it has moved."""
    *earlier, latest = target.attribute.split("|")
    for attribute in earlier:
        with contextlib.suppress(AttributeError):
            return _owner_and_name(module, attribute)
    return _owner_and_name(module, latest)


def _owner_and_name(module: ModuleType, attribute: str) -> tuple[Any, str]:
    *path, name = attribute.split(".")
    owner = functools.reduce(getattr, path, module)
    if not callable(getattr(owner, name)):
        raise AttributeError(f"{module.__name__}:{attribute} is not callable")
    return owner, name


class Patches:
    """Holds one session's hooks."""

    def __init__(self, missing: Callable[[HookTarget, Subscription], None]) -> None:
        self.subscriptions: dict[tuple[int, str], list[Subscription]] = {}
        self._missing = missing
        self._awaited: defaultdict[str, list[tuple[HookTarget, Subscription]]] = defaultdict(list)
        self._imports = ImportWatcher(self._imported)

    def add(self, hooks: Iterable[tuple[HookTarget, Subscription]]) -> None:
        """Hooks what is imported now, and the rest once it is. Imports nothing."""
        swaps: aliases.Swaps = {}
        for target, subscription in hooks:
            if module := sys.modules.get(target.module):
                swaps |= self._attach(module, target, subscription)
            else:
                self._awaited[target.module].append((target, subscription))
        self._imports.expect(self._awaited)
        aliases.rebind_everywhere(swaps)

    def watch(self, owner: Any, name: str, subscription: Subscription) -> aliases.Swaps:
        """Returns the aliases that now need rebinding."""
        key = id(owner), name
        with _lock:
            swaps = {}
            if key not in _patches:
                patch = _Patch(owner, name)
                setattr(owner, name, patch.wrapper)
                _patches[key] = patch
                swaps = {id(patch.original): patch.wrapper} if isinstance(owner, ModuleType) else {}
            _patches[key].sessions += key not in self.subscriptions
            subscribed = self.subscriptions.get(key, [])
            if all(other.start != subscription.start for other in subscribed):
                self.subscriptions[key] = sorted([*subscribed, subscription], key=lambda each: each.order)
            return swaps

    def drop(self, unwanted: Callable[[Subscription], bool]) -> None:
        for key, subscribed in self.subscriptions.items():
            self.subscriptions[key] = [each for each in subscribed if not unwanted(each)]
        for awaited in self._awaited.values():
            awaited[:] = [(target, each) for target, each in awaited if not unwanted(each)]

    def unresolved(self) -> list[tuple[HookTarget, Subscription]]:
        """Lists the hooks whose module was never imported."""
        return [hook for hooks in self._awaited.values() for hook in hooks]

    def close(self) -> None:
        self._imports.close()
        self._awaited.clear()
        self._release(list(self.subscriptions))

    def unwatch(self, owner: Any, name: str, start: Callable[[Call], Hook]) -> None:
        key = id(owner), name
        if key in self.subscriptions:
            self.subscriptions[key] = [each for each in self.subscriptions[key] if each.start != start]
            self._release([] if self.subscriptions[key] else [key])

    def _release(self, keys: list[tuple[int, str]]) -> None:
        swaps = {}
        with _lock:
            for key in keys:
                del self.subscriptions[key]
                _patches[key].sessions -= 1
                if not _patches[key].sessions:
                    patch = _patches.pop(key)
                    patch.remove()
                    if isinstance(patch.owner, ModuleType):
                        swaps[id(patch.wrapper)] = patch.original
            aliases.rebind_everywhere(swaps)

    def _attach(self, module: ModuleType, target: HookTarget, subscription: Subscription) -> aliases.Swaps:
        try:
            return self.watch(*resolve(module, target), subscription)
        except (AttributeError, TypeError):
            if not target.optional:
                self._missing(target, subscription)
            return {}

    def _imported(self, module: ModuleType, loaded_with_it: list[ModuleType]) -> None:
        swaps: aliases.Swaps = {}
        for target, subscription in self._awaited.pop(module.__name__, ()):
            swaps |= self._attach(module, target, subscription)
        if swaps:
            homes = [sys.modules.get(getattr(wrapper, "__module__", "")) for wrapper in swaps.values()]
            aliases.rebind_in([module, *loaded_with_it, *homes], swaps)
