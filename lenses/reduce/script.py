"""The text of `repro.py`."""

from __future__ import annotations

import enum
import keyword
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.pipeline.runners import AdbRunner
from observatory.pipeline.source import Unwritable, Writer, literal
from observatory.schema.gaps import FLOAT16, FLOAT32, FLOOR_DB, QUANTIZED

from .recipes import Predicate, Recipe
from .statements import GETITEM, Body, Name, Statement

if TYPE_CHECKING:
    from .cuts import Cut

TENSOR_FILE = "tensors.pt"

_SQNR = '''def sqnr(expected, actual):
    """The worst output's signal-to-noise ratio in dB. Integers must be equal."""
    worst = float("inf")
    for want, got in zip(expected, actual):
        exact, want, got = not want.is_floating_point(), want.double(), got.double().reshape(want.shape)
        differs = (want != got) & ~(want.isnan() & got.isnan())
        if differs.any():
            ratio = want.nan_to_num(0, 0, 0).square().sum() / (want - got)[differs].square().sum()
            worst = min(worst, float("-inf") if exact or ratio.isnan() else 10 * ratio.log10().item())
    return worst'''

_ON_THE_HOST = """def execute(pte, inputs, expected):
    return Runtime.get().load_program(pte).load_method("forward").execute(inputs)"""

_ON_THE_DEVICE = """def execute(pte, inputs, expected):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "repro.pte").write_bytes(pte)
        adb = SimpleADB({config}, f"{{folder}}/repro.pte", {workspace!r}, runner={runner!r})
        adb.push(inputs=[inputs])
        adb.execute(output_callback=lambda result: print(result.stdout))
        adb.pull(folder)
        files = [next(Path(folder).rglob(f"output_0_{{index}}.raw")) for index in range(len(expected))]
        raw = [bytearray(file.read_bytes()) for file in files]
        return [torch.frombuffer(data, dtype=want.dtype) for data, want in zip(raw, expected)]"""

_QNN_FROM_PIP = """# With no QNN SDK, use the libraries of Qualcomm's wheel: pip install onnxruntime-qnn
if wheel := importlib.util.find_spec("onnxruntime_qnn"):
    os.environ.setdefault("QNN_SDK_ROOT", str(Path(wheel.origin).parent))
    for library in ("libQnnHtp.so", "libQnnSystem.so"):
        ctypes.CDLL(str(Path(wheel.origin).with_name(library)))"""


class Test(enum.Enum):
    """What the script tries."""

    LOWER = "lower"
    RUN = "run"
    QUANTIZE = "quantize"
    PREDICATE = "predicate"


@dataclass(frozen=True)
class Experiment:
    """All that a trial needs beside the part of the model."""

    recipe: Recipe
    test: Test
    seconds: float
    device: AdbRunner | None = None
    predicate: Predicate | None = None

    @property
    def least_sqnr(self) -> int:
        """The accuracy lens's own floor, below which rounding does not explain a gap."""
        return round(FLOOR_DB[{"fp32": FLOAT32, "fp16": FLOAT16}.get(self.recipe.precision, QUANTIZED)])


def _functions(cut: Cut, experiment: Experiment, writer: Writer) -> list[str]:
    """The definitions. `attempt()` raises, crashes or hangs if that is the fault, and otherwise says if it is there."""
    recipe = experiment.recipe
    parts = [model_text(cut)]
    writer.imports.update(
        f"import {name}" for name in ("math", "operator") if f" = {name}." in "".join(parts)
    )
    if quantize := recipe.quantize_lines(writer):
        parts.append(_function("quantize(model, inputs)", [*quantize, "return model"]))
    if experiment.test is not Test.QUANTIZE and recipe.lowering:
        parts.append(_function("lower(model, inputs)", recipe.lower_lines(writer, list(cut.methods))))
    if experiment.test is Test.RUN and not cut.earlier:
        parts.append(_execute(experiment.device, writer))
    if experiment.test in (Test.RUN, Test.QUANTIZE):
        parts.append(_SQNR)
    steps = (
        _attempt_in_order(cut, experiment, writer)
        if cut.earlier
        else _attempt(experiment, bool(quantize), writer)
    )
    return [*parts, _function("attempt()", list(steps))]


def whole_script(cut: Cut, experiment: Experiment, writer: Writer, title: str, hangs: bool) -> str:
    parts = _functions(cut, experiment, writer)
    standard = {"import sys", "from pathlib import Path", *["import faulthandler"] * hangs}
    head = [f'"""{_docstring(title)}\n\nExits non-zero while the fault is there, and 0 once it is gone.']
    if cut.real_tensors():
        head[0] += f"\n{TENSOR_FILE} holds real weights or inputs of the model in which it was found."
        parts.insert(0, f'TENSORS = torch.load(Path(__file__).with_name("{TENSOR_FILE}"), weights_only=True)')
    set_up = []
    if any("qualcomm" in line for line in writer.imports) and _qnn_is_from_pip():
        standard |= {"import ctypes", "import importlib.util", "import os"}
        set_up = [_QNN_FROM_PIP]
    watchdog = [
        f"faulthandler.dump_traceback_later({experiment.seconds:.0f}, exit=True)  # It hangs."
    ] * hangs
    main = 'if __name__ == "__main__":\n' + textwrap.indent(
        "\n".join([*watchdog, "sys.exit(int(attempt()))"]), "    "
    )
    own = {
        line
        for line in writer.imports
        if line.split()[1].partition(".")[0] not in ("torch", "torchao", "executorch")
    }
    imports = [
        "\n".join(sorted(standard | own, key=lambda line: (line[0] == "f", line))),
        "import torch",
        *set_up,
    ]
    imports += filter(None, [_merged(writer.imports - own - {"import torch"})])
    return (
        "\n\n\n".join(
            ["\n\n".join([head[0] + '\n"""', *imports]), *writer.definitions.values(), *parts, main]
        )
        + "\n"
    )


def _merged(imports: set[str]) -> str:
    """One line for each module."""
    names: dict[str, list[str]] = {}
    for line in sorted(imports):
        start, _, name = line.partition(" import ")
        names.setdefault(start, []).append(name)
    return "\n".join(
        f"{start} import {', '.join(each)}" if each[0] else start for start, each in names.items()
    )


def _docstring(text: str) -> str:
    return textwrap.fill(text.replace("\\", "/").replace('"', "'"), 110)


def _qnn_is_from_pip() -> bool:
    return (
        Path(os.environ.get("QNN_SDK_ROOT", ""), "lib/x86_64-linux-clang").resolve().name == "onnxruntime_qnn"
    )


def _attempt(experiment: Experiment, quantized: bool, writer: Writer) -> Iterator[str]:
    yield "torch.manual_seed(0)"
    yield "model, inputs = Repro().eval(), example()"
    reference = ["expected = copy.deepcopy(model)(*copy.deepcopy(inputs))"] * (
        experiment.test in (Test.RUN, Test.QUANTIZE)
    )
    writer.imports.update(["import copy"] * bool(reference))
    quantize = ["model = quantize(model, inputs)"] * quantized
    yield from (*reference, *quantize) if experiment.test is Test.QUANTIZE else (*quantize, *reference)
    if experiment.test is Test.LOWER:
        yield from ("lower(model, inputs)", "return False")
    elif experiment.test is Test.PREDICATE:
        lower = ", lower=lambda: lower(model, inputs)" * bool(experiment.recipe.lowering)
        fields = f"module=model, inputs=inputs, precision={experiment.recipe.precision!r}"
        fields += f", export=lambda: torch.export.export(model, inputs){lower}"
        yield f"trial = {writer.imported('types', 'SimpleNamespace')}({fields})"
        predicate = writer.expression(experiment.predicate)
        yield from (
            f"if {predicate}(trial):",
            '    print("The predicate holds.")',
            "    return True",
            "return False",
        )
    else:
        actual = (
            "model(*inputs)"
            if experiment.test is Test.QUANTIZE
            else "execute(lower(model, inputs), inputs, expected)"
        )
        yield from _comparison(actual, experiment)


def _comparison(actual: str, experiment: Experiment) -> Iterator[str]:
    yield f"decibels = sqnr(expected, {actual})"
    yield f'print(f"SQNR {{decibels:.1f}} dB; at least {experiment.least_sqnr} dB is expected.")'
    yield f"return decibels < {experiment.least_sqnr}"


def _attempt_in_order(cut: Cut, experiment: Experiment, writer: Writer) -> Iterator[str]:
    """For a fault that needs earlier calls, perhaps of other methods."""
    writer.imports.add("import copy")
    is_one = len(cut.methods) == 1
    yield "torch.manual_seed(0)"
    yield "modules, sequence = models(), calls()"
    if experiment.recipe.is_quantized:
        yield "modules = {name: quantize(modules[name], inputs) for name, inputs in dict(sequence).items()}"
    yield "reference = copy.deepcopy(modules)"
    yield f"pte = lower({f'modules[{cut.method!r}], sequence[-1][1]' if is_one else 'modules, dict(sequence)'})"
    yield f"program = {writer.imported('executorch.runtime', 'Runtime')}.get().load_program(pte)"
    yield "expected, actual = [], []"
    yield "for name, inputs in sequence:"
    yield "    expected += [value.clone() for value in reference[name](*copy.deepcopy(inputs))]"
    yield f"    actual += program.load_method({repr('forward') if is_one else 'name'}).execute(inputs)"
    yield from _comparison("actual", experiment)


def _execute(device: AdbRunner | None, writer: Writer) -> str:
    if device is None:
        writer.imported("executorch.runtime", "Runtime")
        return _ON_THE_HOST
    writer.imports |= {"import tempfile", "from pathlib import Path"}
    writer.imported("executorch.backends.qualcomm.export_utils", "SimpleADB")
    return _ON_THE_DEVICE.format(
        config=writer.expression(device.config), workspace=device.workspace, runner=device.executable
    )


def _function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")


def model_text(cut: Cut) -> str:
    """`Repro` and `example()`. With earlier calls, a class for each method, `models()` and `calls()`."""
    bodies: list[str] = []
    names = {
        method: f"Repro{method.title().replace('_', '') * (len(cut.methods) > 1)}" for method in cut.methods
    }
    classes = [_class(names[method], cut, call, bodies) for method, call in cut.methods.items()]
    if not cut.earlier:
        return "\n\n\n".join((*bodies, *classes, _function("example()", [f"return {_inputs(cut, cut)}"])))
    made = ", ".join(f"{method!r}: {name}().eval()" for method, name in names.items())
    sharing = [
        "buffers = {}",
        "for module in modules.values():",
        "    for name, buffer in list(module.named_buffers()):",
        "        setattr(module, name, buffers.setdefault(name, buffer))",
    ]
    models = [f"modules = {{{made}}}", *sharing * (len(names) > 1), "return modules"]
    calls = ["return [", *(f"    ({call.method!r}, {_inputs(cut, call)})," for call in cut.calls), "]"]
    return "\n\n\n".join((*bodies, *classes, _function("models()", models), _function("calls()", calls)))


def _tensor(cut: Cut, call: Cut, name: str) -> str:
    given = call.given[name]
    return f'TENSORS["{cut.key_of(call, name)}"].clone()' if given.real else given.random_source()


def _inputs(cut: Cut, call: Cut) -> str:
    tensors = [_tensor(cut, call, name) for name, given in call.given.items() if given.role == "input"]
    return f"({', '.join(tensors)}{',' * (len(tensors) == 1)})"


def _class(name: str, cut: Cut, call: Cut, bodies: list[str]) -> str:
    inputs = [each for each, given in call.given.items() if given.role == "input"]
    weights = [each for each in call.given if each not in inputs]
    registered = [
        f"self.{each} = torch.nn.Parameter({_tensor(cut, call, each)}, requires_grad=False)"
        if call.given[each].role == "parameter"
        else f'self.register_buffer("{each}", {_tensor(cut, call, each)})'
        for each in weights
    ]
    lines = _statements(call.ops, tuple(map(Name, call.results)), set(weights), bodies)
    methods = [_function("__init__(self)", ["super().__init__()", *registered])] * bool(weights)
    methods.append(_function(f"forward({', '.join(['self', *map(_variable, inputs)])})", lines))
    return f"class {name}(torch.nn.Module):\n" + textwrap.indent("\n\n".join(methods), "    ")


def _statements(ops: list[Statement], result: Any, weights: set[str], bodies: list[str]) -> list[str]:
    def written(value: Any) -> str:
        if isinstance(value, Name):
            return f"self.{value.name}" if value.name in weights else _variable(value.name)
        if isinstance(value, Body):
            lines = _statements(value.statements, value.result, set(), bodies)
            bodies.append(_function(f"body_{len(bodies)}({', '.join(map(_variable, value.inputs))})", lines))
            return f"body_{len(bodies) - 1}"
        if (text := literal(value, written)) is None:
            raise Unwritable(f"an operator's argument is a `{type(value).__name__}`")
        return text

    def call(op: Statement) -> str:
        arguments = [
            *map(written, op.args),
            *(f"{name}={written(value)}" for name, value in op.kwargs.items()),
        ]
        if op.function == GETITEM:
            return f"{arguments[0]}[{arguments[1]}]"
        if op.function.endswith(".wrap_with_set_grad_enabled"):
            return f"{arguments[1]}({', '.join(arguments[2:])})"
        return f"{op.function}({', '.join(arguments)})"

    return [*(f"{_variable(op.name)} = {call(op)}" for op in ops), f"return {written(result)}"]


def _variable(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in ("self", "torch") else name
