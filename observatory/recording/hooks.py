"""A hook is a generator that runs around a call which the core makes, so that no lens can change or swallow it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from observatory.lens_code import lens_code, unhooked

Hook = Generator[None, Any, None]
"""A hook yields once. The `yield` gives the call's result, or raises its exception."""

F = TypeVar("F", bound=Callable[..., Hook])


class Call:
    """This is the call that a hook runs around."""

    __slots__ = ("args", "function", "instance", "kwargs", "stand_in")

    def __init__(self, function: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        """This is what is being called, bound and unhooked."""
        self.instance = instance
        """This is a method's `self`, which `args` leaves out."""
        self.args = args
        self.kwargs = kwargs
        self.stand_in: Callable[[], Any] | None = None
        """This is called in place of the function, and must keep its contract.

        Use it only for output that cannot be seen otherwise.
        """

    def argument(self, position: int | None, name: str, default: Any = None) -> Any:
        """Returns an argument, however it was passed. ExecuTorch's decorators hide many signatures."""
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)


@dataclass(frozen=True)
class HookTarget:
    module: str
    attribute: str
    optional: bool

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"


def hook(*targets: str, optional: bool = False) -> Callable[[F], F]:
    """Run a lens's generator method around every call of each `"package.module:Class.function"`.

    A target that has moved is reported as a note, unless it is `optional`: one that only some versions have.
    One that was renamed is `"module:Old.function|New.function"`, and the first that exists is taken.
    """

    def mark(method: F) -> F:
        if not inspect.isgeneratorfunction(method):
            raise TypeError(f"The hook {method.__qualname__} must be a generator with one `yield`.")
        found = list(getattr(method, "_targets", ()))
        for target in targets:
            module, _, attribute = target.partition(":")
            if not module or not attribute:
                raise ValueError(f"A hook's target reads 'package.module:function', not {target!r}.")
            found.append(HookTarget(module, attribute, optional))
        setattr(method, "_targets", tuple(found))  # noqa: B010 - mypy allows no new attribute on a function
        return method

    return mark


def declared_hooks(lens: type) -> Iterator[tuple[HookTarget, str]]:
    """Yields each target of a lens class, with the name of its method."""
    for name, member in inspect.getmembers(lens, inspect.isfunction):
        yield from ((target, name) for target in getattr(member, "_targets", ()))


@dataclass(frozen=True)
class Subscription:
    """This is one lens's hook on one target."""

    order: int
    start: Callable[[Call], Hook]
    failed: Callable[[Exception], None]


class Around:
    """Starts the hooks of one call in order, and finishes them in reverse."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Subscription, Hook]] = []

    def start(self, subscriptions: list[Subscription], call: Call) -> None:
        with unhooked():
            for subscription in subscriptions:
                stand_in = call.stand_in
                try:
                    generator = subscription.start(call)
                    next(generator)
                    self._waiting.append((subscription, generator))
                except StopIteration:
                    continue  # It returned before its yield: this call is not for it.
                except Exception as failure:
                    call.stand_in = stand_in
                    subscription.failed(failure)

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        while self._waiting:
            subscription, generator = self._waiting.pop()
            outer, lens_code.outcome = lens_code.outcome, (error,)
            with unhooked():
                try:
                    _resume(generator, result, error)
                except Exception as failure:
                    subscription.failed(failure)
                finally:
                    lens_code.outcome = outer


def _resume(generator: Hook, result: Any, error: BaseException | None) -> None:
    traceback = error.__traceback__ if error is not None else None
    try:
        generator.send(result) if error is None else generator.throw(error)
    except StopIteration:
        return
    except BaseException as raised:
        # Python turns a StopIteration that passes through a generator into a RuntimeError.
        if raised is error or (isinstance(error, StopIteration) and raised.__cause__ is error):
            return
        raise
    finally:
        if error is not None:
            error.__traceback__ = traceback
    generator.close()
    raise RuntimeError("A hook may yield only once.")
