"""The text of `repro.py`. Trials run the same text, so what is written is what was tested."""

from __future__ import annotations

import keyword
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.schema.gaps import FLOAT16, FLOAT32, FLOOR_DB, QUANTIZED

from .model import GETITEM, Body, Op, Ref
from .recipes import Device, Predicate, Recipe
from .source import Namer, Unwritable, literal

if TYPE_CHECKING:
    from .cuts import Cut

TENSOR_FILE = "tensors.pt"
PREDICATE_HOLDS = "The predicate holds."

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


@dataclass(frozen=True)
class Experiment:
    """All that a trial needs beside the part of the model."""

    recipe: Recipe
    test: str
    """What is tried: lower, run, quantize or predicate."""
    seconds: float
    device: Device | None = None
    predicate: Predicate | None = None

    @property
    def least_sqnr(self) -> int:
        """The accuracy lens's own floor, below which rounding does not explain a gap."""
        return round(FLOOR_DB[{"fp32": FLOAT32, "fp16": FLOAT16}.get(self.recipe.precision, QUANTIZED)])


def functions(cut: Cut, experiment: Experiment, namer: Namer) -> list[str]:
    """The definitions. `attempt()` raises, crashes or hangs if that is the fault, and otherwise says if it is there."""
    recipe = experiment.recipe
    parts = list(_model(cut))
    namer.imports.update(f"import {name}" for name in ("math", "operator") if f" = {name}." in "".join(parts))
    if quantize := recipe.quantize_lines(namer):
        parts.append(_function("quantize(model, inputs)", [*quantize, "return model"]))
    if experiment.test != "quantize" and recipe.lower:
        parts.append(_function("lower(model, inputs)", recipe.lower_lines(namer)))
    if experiment.test == "run":
        parts.append(_execute(experiment.device, namer))
    if experiment.test in ("run", "quantize"):
        parts.append(_SQNR)
    return [*parts, _function("attempt()", list(_attempt(experiment, bool(quantize), namer)))]


def whole_script(cut: Cut, experiment: Experiment, writer: Namer, title: str, hangs: bool) -> str:
    parts = functions(cut, experiment, writer)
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


def _attempt(experiment: Experiment, quantized: bool, namer: Namer) -> Iterator[str]:
    yield "torch.manual_seed(0)"
    yield "model, inputs = Repro().eval(), example()"
    reference = ["expected = copy.deepcopy(model)(*copy.deepcopy(inputs))"] * (
        experiment.test in ("run", "quantize")
    )
    namer.imports.update(["import copy"] * bool(reference))
    quantize = ["model = quantize(model, inputs)"] * quantized
    yield from (*reference, *quantize) if experiment.test == "quantize" else (*quantize, *reference)
    if experiment.test == "lower":
        yield from ("lower(model, inputs)", "return False")
    elif experiment.test == "predicate":
        lower = ", lower=lambda: lower(model, inputs)" * bool(experiment.recipe.lower)
        fields = f"module=model, inputs=inputs, precision={experiment.recipe.precision!r}"
        fields += f", export=lambda: torch.export.export(model, inputs){lower}"
        yield f"trial = {namer.imported('types', 'SimpleNamespace')}({fields})"
        predicate = namer.expression(experiment.predicate)
        yield from (
            f"if {predicate}(trial):",
            f'    print("{PREDICATE_HOLDS}")',
            "    return True",
            "return False",
        )
    else:
        actual = (
            "model(*inputs)"
            if experiment.test == "quantize"
            else "execute(lower(model, inputs), inputs, expected)"
        )
        yield f"decibels = sqnr(expected, {actual})"
        yield f'print(f"SQNR {{decibels:.1f}} dB; at least {experiment.least_sqnr} dB is expected.")'
        yield f"return decibels < {experiment.least_sqnr}"


def _execute(device: Device | None, namer: Namer) -> str:
    if device is None:
        namer.imported("executorch.runtime", "Runtime")
        return _ON_THE_HOST
    namer.imports |= {"import tempfile", "from pathlib import Path"}
    namer.imported("executorch.backends.qualcomm.export_utils", "SimpleADB")
    return _ON_THE_DEVICE.format(
        config=namer.expression(device.config), workspace=device.workspace, runner=device.runner
    )


def _function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")


def _model(cut: Cut) -> Iterator[str]:
    def tensor(name: str) -> str:
        return f'TENSORS["{name}"].clone()' if cut.given[name].real else cut.given[name].random_source()

    inputs = [name for name, given in cut.given.items() if given.role == "input"]
    weights = [name for name in cut.given if name not in inputs]
    registered = [
        f"self.{name} = torch.nn.Parameter({tensor(name)}, requires_grad=False)"
        if cut.given[name].role == "parameter"
        else f'self.register_buffer("{name}", {tensor(name)})'
        for name in weights
    ]
    bodies: list[str] = []
    lines = _statements(cut.ops, tuple(map(Ref, cut.results)), set(weights), bodies)
    methods = [_function("__init__(self)", ["super().__init__()", *registered])] * bool(weights)
    methods.append(_function(f"forward({', '.join(['self', *map(_variable, inputs)])})", lines))
    yield from bodies
    yield "class Repro(torch.nn.Module):\n" + textwrap.indent("\n\n".join(methods), "    ")
    yield _function("example()", [f"return ({', '.join(map(tensor, inputs))}{',' * (len(inputs) == 1)})"])


def _statements(ops: list[Op], result: Any, weights: set[str], bodies: list[str]) -> list[str]:
    def written(value: Any) -> str:
        if isinstance(value, Ref):
            return f"self.{value.name}" if value.name in weights else _variable(value.name)
        if isinstance(value, Body):
            lines = _statements(value.ops, value.result, set(), bodies)
            bodies.append(_function(f"body_{len(bodies)}({', '.join(map(_variable, value.inputs))})", lines))
            return f"body_{len(bodies) - 1}"
        if (text := literal(value, written)) is None:
            raise Unwritable(f"an operator's argument is a `{type(value).__name__}`")
        return text

    def call(op: Op) -> str:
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
