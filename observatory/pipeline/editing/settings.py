"""List the ways in which one quantization can be set, and the code for each."""

from __future__ import annotations

import itertools
import linecache
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from observatory.pipeline.editing.edits import Edit, SetArgument, Together
from observatory.pipeline.editing.source import SourceWriter, sorted_imports
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.schema.findings import Where
from observatory.schema.words import counted, joined

_WIDTH = 100
"""Written code is wrapped here, which leaves room for its indentation in the user's file."""
LAYER_OF = """\
def layer_of(node):  # Its innermost module, or else its own name.
    return [("",), *node.meta.get("nn_module_stack", {}).values()][-1][0] or node.name
"""


@dataclass(eq=False)
class TunableLayer:
    """Describes a module's own operators, or one operator that is in no module."""

    name: str
    where: Where
    nodes: list[str] = field(default_factory=list)
    operators: set[str] = field(default_factory=set)
    """These are short names, such as `linear`."""
    weights: int = 0
    """This counts the values in its matrices and kernels."""
    work: int = 0
    """This counts the multiply-adds, or the elements touched, in one call."""
    is_leaf: bool = True
    """This says whether it is a module with no other layer inside."""


@dataclass(frozen=True)
class Level:
    """Describes a precision that a layer can have. The bits stand for its cost."""

    name: str
    activation_bits: int
    weight_bits: int
    only: str = ""
    """Where not every layer can have this level, a layer must have this operator."""


FLOAT = Level("float", 32, 32)


@dataclass(frozen=True)
class Option:
    """Describes a change for all layers that costs next to nothing, such as another observer."""

    words: str
    arguments: Mapping[str, Any]
    only: str = ""
    """Where the option does not suit every model, this operator must do most of the model's work."""
    is_final: bool = False
    """This says whether it leaves the later options nothing to change."""
    weight_bits: int | None = None
    """Where the option takes bits away, the weights then have this many."""


@dataclass(frozen=True)
class Setting:
    """Describes how a quantization differs from the user's."""

    options: tuple[Option, ...] = ()
    raised: Mapping[TunableLayer, Level] = field(default_factory=dict)
    throughout: Level | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for option in self.options for name, value in option.arguments.items()}

    @property
    def by_level(self) -> dict[Level, list[TunableLayer]]:
        return {
            level: [layer for layer, its in self.raised.items() if its == level]
            for level in dict.fromkeys(self.raised.values())
        }

    def __str__(self) -> str:
        if self.throughout:
            return f"{self.throughout.name} throughout"
        raised = (
            f"{counted(len(layers), 'layer')} in {level.name}" for level, layers in self.by_level.items()
        )
        return joined([*(option.words for option in self.options), *raised]) or "your setting"


class Knobs:
    """Describes what can be set in one call of `prepare_pt2e`. This base class can only leave layers in float."""

    parameter: ClassVar[str] = "quantizer"

    def __init__(self, call: Invocation) -> None:
        self.call = call
        self.present = Level("int8", 8, 8)
        self.options: list[Option] = []
        """The options are tried in this order."""
        self.fewer_bits: list[Option] = []
        """These options make the weights smaller, for a target of size or time."""
        self.levels: list[Level] = [FLOAT]
        """These are the levels above the user's, the cheapest first."""
        self.config: Invocation | None = None
        """This is the user's own call that takes the options' arguments, if there is just one."""

    def statements(self, setting: Setting, writer: SourceWriter) -> Iterator[str]:
        """Yields the code that makes the setting, on a variable with the name in `parameter`."""
        yield LAYER_OF
        yield "def annotate_the_rest(model, annotate=quantizer.annotate):"
        if not setting.throughout:
            yield textwrap.indent(names_of("in_float", setting.raised), "    ")
            yield "    for node in annotate(model).graph.nodes:"
            yield "        if layer_of(node) in in_float:"
            yield '            node.meta.pop("quantization_annotation", None)'
        yield "    return model\n"
        yield "quantizer.annotate = annotate_the_rest"

    def can_raise(self, layer: TunableLayer, level: Level) -> bool:
        return not level.only or level.only in layer.operators

    def as_made(self, setting: Setting, layers: Sequence[TunableLayer]) -> Setting:
        """Returns the setting with the further layers that its code would raise as well."""
        return setting

    def code(self, setting: Setting) -> str:
        """Returns the code to paste before the call."""
        imports, body = self._written(setting)
        return "\n\n".join(filter(None, ("\n".join(imports), body)))

    def arguments_for(self, level: Level) -> dict[str, Any] | None:
        """Returns the arguments of `config` that give the whole model this level, or None if that takes more."""
        return None

    def edit(self, setting: Setting) -> Edit:
        config, of_level = self.config, self.arguments_for(setting.throughout) if setting.throughout else {}
        if config and of_level is not None and (setting.throughout or not setting.raised):
            arguments = setting.arguments | of_level
            if arguments.keys() <= config.parameters.keys():
                changed = {name: value for name, value in arguments.items() if config.value(name) != value}
                return Together([SetArgument(config, *each) for each in changed.items()], str(setting))
        return self.wrapping(self._function(setting), str(setting))

    def wrapping(self, code: Snippet, words: str) -> Edit:
        return SetArgument(self.call, self.parameter, code, words=words)

    def _function(self, setting: Setting) -> Snippet:
        """A function fits wherever the user makes the argument, which may be inside the call."""
        imports, body = self._written(setting)
        name = unused_name("with_precision", self.call)
        lines = f"{body}\nreturn {self.parameter}"
        function = f"def {name}({self.parameter}):\n{textwrap.indent(lines, '    ')}"
        return Snippet(f"{name}($it)", imports, (function,))

    def _written(self, setting: Setting) -> tuple[tuple[str, ...], str]:
        writer = SourceWriter()
        body = "\n".join(self.statements(setting, writer))
        return tuple(sorted_imports(writer.imports)), body


def unused_name(wanted: str, call: Invocation) -> str:
    """Returns a free name for a function or a class of a patch. An earlier patch may have taken the wanted one."""
    frames = call.place.frames[:1] if call.place else ()
    source = "".join(line for frame in frames for line in linecache.getlines(frame.file))
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not re.search(rf"\b(def|class) {name}\b|\b{name} = ", source))


def names_of(variable: str, layers: Iterable[TunableLayer]) -> str:
    return bracketed(f"{variable} = [", [f'"{layer.name}"' for layer in layers], "]")


def bracketed(start: str, members: Sequence[str], end: str = ")") -> str:
    """Writes the members on one line if they fit, and otherwise with a line for each."""
    line = f"{start}{', '.join(members)}{end}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    return "\n".join((start, *(textwrap.indent(f"{member},", "    ") for member in members), end))
