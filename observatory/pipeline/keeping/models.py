"""Copy the user's module, so that the copy computes what the module did at that moment."""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils import _pytree as pytree

from observatory.pipeline.invocations import invocations_in, leaves_in
from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.keeping.surroundings import ABSENT, Binding, bindings_of, is_the_users_class
from observatory.pipeline.keeping.tensors import TensorStore, copies, release
from observatory.schema.gaps import BFLOAT16, FLOAT16, FLOAT32, QUANTIZED, coarsest

T = TypeVar("T")

HALVES = {torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
_DEEPEST_OBJECT = 3
"""Settings lie a few attributes below a module. Deeper objects are shared, or a copy could take in anything."""
_LONGEST_GLOBAL = 1000
"""A longer container is taken for a data set, and is not copied."""


class ModelCopy:
    """Holds a model as it was.

    Instances rebind the user's globals and class attributes, so only a worker makes them.
    """

    _in_force: ClassVar[object] = None

    def __init__(
        self,
        model: Module,
        store: TensorStore,
        quantized: bool = False,
        stand_ins: Mapping[int, Module] | None = None,
    ) -> None:
        """`stand_ins` take the place of the modules that have those ids."""

        def keep(tensor: Tensor) -> Tensor:
            # Equal tensors share one copy. An alias of it keeps them apart when an instance is made.
            kept = store.keep(tensor)
            self._kept.append(kept)
            alias = kept.detach()
            if isinstance(tensor, torch.nn.Parameter):
                self._parameters.append((alias, tensor.requires_grad))
            return alias

        self._kept: list[Tensor] = []
        self._parameters: list[tuple[Tensor, bool]] = []
        values = {binding: binding.get() for binding in bindings_of(model)}
        self._fixed = {binding: value for binding, value in values.items() if not _is_copied(value)}
        self._bindings = [binding for binding in values if binding not in self._fixed]
        self._model, self._values = twin_of(
            (model, [values[each] for each in self._bindings]), keep, stand_ins
        )
        self._surroundings: dict[Binding, object] = {}
        self.weights = tensors_of(self._model)
        self.is_training = any(module.training for module in model.modules())
        self.buffer_addresses = {name: buffer.data_ptr() for name, buffer in model.named_buffers()}
        """By these, two models are known to share a buffer."""
        self.spec: pytree.TreeSpec | None = None
        """This says how flat inputs make up the arguments. It comes with the export."""
        self.output_names: list[str] = []
        precisions = (HALVES.get(value.dtype, FLOAT32) for value in self.weights.values())
        self.precision = QUANTIZED if quantized else coarsest(precisions)
        self._is_widened = False

    def widen(self) -> None:
        """Makes it run in float32, as a checkpoint of 16 bits does once the last source transform has cast it."""
        self._is_widened = True
        self.precision = QUANTIZED if self.precision == QUANTIZED else FLOAT32

    @property
    def class_name(self) -> str:
        return type(self._model).__name__

    @property
    def has_halves(self) -> bool:
        return any(value.dtype in HALVES for value in self.weights.values())

    @property
    def forward_parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._model.forward).parameters

    def named_values(self) -> Iterator[tuple[str, object]]:
        """Yields what its code may name: globals, methods and attributes, and those of a settings object."""
        modules = list(self._model.modules())
        around = zip((*self._fixed, *self._bindings), (*self._fixed.values(), *self._values), strict=True)
        named = [(binding.name, value) for binding, value in around]
        named += (pair for module in modules for pair in vars(module).items())
        yield from named
        yield from (pair for _, it in named if _is_copied(it) for pair in getattr(it, "__dict__", {}).items())
        kinds = dict.fromkeys(base for module in modules for base in type(module).__mro__)
        yield from (("__init__", vars(kind).get("__init__")) for kind in kinds)

    def __getstate__(self) -> dict[str, Any]:
        """A fresh process is sent the user's classes whole, as they are now, and has no use for their bindings."""
        return {**vars(self), "_fixed": {}, "_bindings": [], "_values": [], "_surroundings": {}}

    def instance(self) -> Module:
        """Returns a module to run, in the state in which the user's was."""
        model, values = self._twin((self._model, self._values))
        self._surroundings = {**self._fixed, **dict(zip(self._bindings, values, strict=True))}
        ModelCopy._in_force = None
        self.restore_surroundings()
        return model.to(torch.float32) if self._is_widened else model

    def modules(self) -> dict[str, Module]:
        """Returns the modules by path. They are not to be run, so the user's surroundings stay as they are."""
        return dict(self._twin(self._model).named_modules())

    def _twin(self, original: T) -> T:
        trained = {id(alias): requires_grad for alias, requires_grad in self._parameters}
        addresses: set[int] = set()

        def own(tensor: Tensor) -> Tensor:
            if id(tensor) not in trained:
                return tensor.clone()
            # Equal parameters share one copy, and `torch.cond` refuses tensors that alias one another.
            is_taken = type(tensor) is Tensor and tensor.data_ptr() in addresses
            addresses.add(tensor.data_ptr())
            return torch.nn.Parameter(tensor.clone() if is_taken else tensor, trained[id(tensor)])

        return twin_of(original, own)

    def restore_surroundings(self) -> None:
        """Rebinds its globals only if another copy's are in force, since a model may keep state in a global."""
        if ModelCopy._in_force is not self:
            ModelCopy._in_force = self
            for binding, value in self._surroundings.items():
                binding.set(value)

    def start(self) -> RunningModel:
        return RunningModel(self.instance(), self.spec, self)

    def call(self, model: Module, inputs: Sequence[Any]) -> list[Tensor]:
        return RunningModel(model, self.spec, self, sparing=False)(inputs)

    def fits(self, inputs: Sequence[Any]) -> bool:
        return self.spec is not None and len(inputs) == self.spec.num_leaves


class RunningModel:
    """Calls a module as a loaded method is called: with flat inputs, for flat outputs."""

    def __init__(
        self, module: Module, spec: pytree.TreeSpec | None, origin: ModelCopy | None, sparing: bool = True
    ) -> None:
        self.module, self._spec, self._origin = module, spec, origin
        if sparing:
            for each in module.modules():
                if any(parameter.nbytes > 2**20 for parameter in each.parameters(recurse=False)):
                    each.register_forward_hook(_release_weights)

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        if self._origin:
            self._origin.restore_surroundings()
        args, kwargs = pytree.tree_unflatten(copies(inputs), self._spec)
        # Otherwise `torch.cond` and its kind have Dynamo trace every branch, our hooks included, on fake tensors.
        with torch.compiler.set_stance("force_eager"):
            result = self.module(*args, **kwargs)
        if self._origin:
            paths = pytree.tree_flatten_with_path(result)[0]
            self._origin.output_names = [
                f"output{pytree.keystr(path)}" for path, leaf in paths if leaves(leaf)
            ]
        return [value.clone() for value in leaves(result)]

    def buffers(self) -> dict[str, Tensor]:
        return dict(self.module.named_buffers())

    def set_buffers(self, values: Mapping[str, Tensor]) -> None:
        for name, buffer in self.buffers().items():
            if name in values:
                buffer.detach().copy_(values[name])

    def set_values(self, values: Mapping[str, Any]) -> None:
        """Sets weights, buffers and numbers by their paths. A weight is replaced, as all instances share its memory."""
        self.set_buffers(values)
        weights = dict(self.module.named_parameters(remove_duplicate=False))
        for name, value in values.items():
            path, _, attribute = name.rpartition(".")
            if name in weights:
                value = torch.nn.Parameter(value.detach().to(weights[name]), weights[name].requires_grad)
            if name in weights or not isinstance(value, Tensor):
                setattr(self.module.get_submodule(path), attribute, value)


def _release_weights(module: Module, args: object, result: object) -> None:
    for parameter in module.parameters(recurse=False):
        release(parameter)


def tensors_of(source: Any) -> dict[str, Tensor]:
    """Returns the parameters and buffers of a module or an ExportedProgram."""
    if not isinstance(source, Module):
        return dict(source.state_dict)
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in source.named_modules()
        for name, value in (*module._parameters.items(), *module._buffers.items())
        if value is not None
    }


def _is_copied(value: object) -> bool:
    """Of what the model's code names, settings and tensors are copied. A library's objects and a data set are not."""
    if isinstance(value, (list, dict, tuple, collections.deque)):
        return len(value) <= _LONGEST_GLOBAL
    if value is ABSENT or (callable(value) and not isinstance(value, Module)):
        return False
    is_namespace = type(value).__name__.endswith("Namespace")
    return isinstance(value, (Tensor, Module)) or is_namespace or is_the_users_class(type(value))


def twin_of(
    original: T, tensor_for: Callable[[Tensor], Tensor], stand_ins: Mapping[int, Module] | None = None
) -> T:
    """Returns a copy with other tensors. Unlike deepcopy it runs none of the user's code."""
    twins: dict[int, Any] = {}

    def twin(value: Any, depth: int) -> Any:
        if id(value) in twins:
            return twins[id(value)]
        if isinstance(value, Tensor):
            return twins.setdefault(id(value), tensor_for(value))
        if isinstance(value, types.MethodType) and isinstance(value.__self__, Module):
            return types.MethodType(value.__func__, twin(value.__self__, depth))
        if type(value) is types.FunctionType and value.__closure__:
            return closure_twin(value, depth)
        if type(value) is functools.partial:
            return functools.partial(
                twin(value.func, depth), *twin(value.args, depth), **twin(value.keywords, depth)
            )
        if type(value) is tuple:
            return tuple(twin(item, depth) for item in value)
        if type(value) in (list, dict, collections.OrderedDict, collections.deque):
            twins[id(value)] = container = copy.copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                container[key] = twin(item, depth)
            return container
        if isinstance(value, torch.fx.Graph):
            return None  # It would keep the user's module alive, and the compiled `forward` needs none.
        if type(value) is types.SimpleNamespace:
            return twins.setdefault(id(value), types.SimpleNamespace(**twin(vars(value), depth + 1)))
        is_module = isinstance(value, Module)
        if not is_module and (depth >= _DEEPEST_OBJECT or not _is_plain_object(value)):
            return value
        source = stand_ins.get(id(value), value) if stand_ins else value
        twins[id(value)] = new = object.__new__(type(source))
        inner = 0 if is_module else depth + 1
        vars(new).update({name: twin(item, inner) for name, item in vars(source).items()})
        return new

    def closure_twin(function: types.FunctionType, depth: int) -> types.FunctionType:
        """A lambda over `self` must call the copy, and not the user's module."""
        old = function.__closure__ or ()
        new = [cell for cell in old if id(cell) not in twins]
        cells = tuple(twins.setdefault(id(cell), types.CellType()) for cell in old)
        made = twins[id(function)] = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        vars(made).update(vars(function))
        for cell in new:
            value = Binding(cell).get()
            is_followed = _is_copied(value) or isinstance(value, (types.MethodType, types.FunctionType))
            Binding(twins[id(cell)]).set(twin(value, depth) if is_followed else value)
        return made

    result: T = twin(original, 0)
    return result


def _is_plain_object(value: object) -> bool:
    kind: Any = type(value)
    has_own_life = (
        hasattr(kind, "__del__") or hasattr(kind, "__slots__") or kind.__new__ is not object.__new__
    )
    return not has_own_life and isinstance(getattr(value, "__dict__", None), dict)


def shared_buffers(models: Sequence[ModelCopy | None]) -> frozenset[str]:
    """Returns the buffers that were one tensor, under one name, in the models of several methods."""
    counts = collections.Counter(pair for model in models if model for pair in model.buffer_addresses.items())
    return frozenset(name for (name, _), count in counts.items() if count > 1)


def model_copy_in(model: Any) -> ModelCopy | None:
    within = (model, *(leaf for call in invocations_in(model) for leaf in leaves_in(call.arguments)))
    return next((each for each in within if isinstance(each, ModelCopy)), None)


def swapped_modules(exact: Module, rounded: Module) -> list[str]:
    twins = dict(rounded.named_modules())
    return [
        path
        for path, module in exact.named_modules()
        if isinstance(weight := getattr(module, "weight", None), Tensor)
        and path in twins
        and (type(twins[path]), type(getattr(twins[path], "weight", None))) != (type(module), type(weight))
    ]
