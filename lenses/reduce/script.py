"""Write the text of `repro.py`."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from observatory.pipeline import simple_adb
from observatory.pipeline.editing import SourceWriter, sorted_imports
from observatory.pipeline.running import AdbRunner

from .experiments import Experiment, Test
from .model_text import function_text, model_text

if TYPE_CHECKING:
    from .cuts import Cut

TENSOR_FILE = "tensors.pt"

_STACK = ("torch", "torchao", "executorch")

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
        adb = {name}({config}, f"{{folder}}/repro.pte", {workspace!r}, runner={runner!r})
        adb.push(inputs=[inputs])
        adb.execute()
        adb.pull(folder)
        files = [next(Path(folder).rglob(f"output_0_{{index}}.raw")) for index in range(len(expected))]
        raw = [bytearray(file.read_bytes()) for file in files]
        return [torch.frombuffer(data, dtype=want.dtype) for data, want in zip(raw, expected)]"""

_QNN_FROM_PIP = """# With no QNN SDK, use the libraries of Qualcomm's wheel: pip install onnxruntime-qnn
if wheel := importlib.util.find_spec("onnxruntime_qnn"):
    os.environ.setdefault("QNN_SDK_ROOT", str(Path(wheel.origin).parent))
    for library in ("libQnnHtp.so", "libQnnSystem.so"):
        ctypes.CDLL(str(Path(wheel.origin).with_name(library)))"""


def _functions(cut: Cut, experiment: Experiment, writer: SourceWriter) -> list[str]:
    """Writes the script's definitions.

    `attempt()` raises, crashes or hangs if that is the fault, and otherwise says if it is there.
    """
    recipe = experiment.recipe
    parts = [model_text(cut)]
    writer.imports.update(
        f"import {name}" for name in ("math", "operator") if f" = {name}." in "".join(parts)
    )
    if quantize := recipe.quantize_lines(writer):
        parts.append(function_text("quantize(model, inputs)", [*quantize, "return model"]))
    if experiment.test is not Test.QUANTIZE and recipe.lowering:
        parts.append(function_text("lower(model, inputs)", recipe.lower_lines(writer, list(cut.methods))))
    if experiment.test is Test.RUN and not cut.earlier:
        parts.append(_execute(experiment.device, writer))
    if experiment.test in (Test.RUN, Test.QUANTIZE):
        parts.append(_SQNR)
    steps = (
        _attempt_in_order(cut, experiment, writer)
        if cut.earlier
        else _attempt(experiment, bool(quantize), writer)
    )
    return [*parts, function_text("attempt()", list(steps))]


def whole_script(cut: Cut, experiment: Experiment, title: str, hangs: bool) -> str:
    writer = SourceWriter()
    writer.imports |= {"import sys", "from pathlib import Path"}
    parts = _functions(cut, experiment, writer)
    about = f"{_docstring(title)}\n\nExits non-zero while the fault is there, and 0 once it is gone.\n"
    if cut.real_tensors():
        about += f"{TENSOR_FILE} holds real weights or inputs of the model in which it was found.\n"
        parts.insert(0, f'TENSORS = torch.load(Path(__file__).with_name("{TENSOR_FILE}"), weights_only=True)')
    main = ['if __name__ == "__main__":', "    sys.exit(int(attempt()))"]
    if hangs:
        writer.imports.add("import faulthandler")
        main.insert(
            1, f"    faulthandler.dump_traceback_later({experiment.seconds:.0f}, exit=True)  # It hangs."
        )
    head = f'"""{about}"""\n\n{_imports(writer.imports)}'
    return "\n\n\n".join((head, *writer.definitions.values(), *parts, "\n".join(main))) + "\n"


def _imports(lines: set[str]) -> str:
    """QNN's libraries must be loaded before ExecuTorch's backend is imported."""
    of_the_stack = {line for line in lines if line.split()[1].partition(".")[0] in _STACK}
    others, set_up = lines - of_the_stack, ""
    if any("qualcomm" in line for line in lines) and _qnn_is_from_pip():
        others |= {"import ctypes", "import importlib.util", "import os"}
        set_up = _QNN_FROM_PIP
    first = "\n".join(sorted_imports(others))
    return "\n\n".join(
        filter(None, (first, "import torch", set_up, _merged(of_the_stack - {"import torch"})))
    )


def _merged(imports: set[str]) -> str:
    """Joins the imports into one line for each module."""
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


def _attempt(experiment: Experiment, quantized: bool, writer: SourceWriter) -> Iterator[str]:
    yield "torch.manual_seed(0)"
    yield "model, inputs = Repro().eval(), example()"
    if experiment.test is Test.QUANTIZE:  # The float model is the reference, and otherwise the quantized one.
        yield _expected(writer)
    if quantized:
        yield "model = quantize(model, inputs)"
    match experiment.test:
        case Test.LOWER:
            yield from ("lower(model, inputs)", "return False")
        case Test.PREDICATE:
            yield from _by_the_predicate(experiment, writer)
        case Test.QUANTIZE:
            yield from _comparison("model(*inputs)", experiment)
        case Test.RUN:
            yield _expected(writer)
            yield from _comparison("execute(lower(model, inputs), inputs, expected)", experiment)


def _expected(writer: SourceWriter) -> str:
    writer.imports.add("import copy")
    return "expected = copy.deepcopy(model)(*copy.deepcopy(inputs))"


def _by_the_predicate(experiment: Experiment, writer: SourceWriter) -> Iterator[str]:
    fields = f"module=model, inputs=inputs, precision={experiment.recipe.precision!r}"
    fields += ", export=lambda: torch.export.export(model, inputs)"
    if experiment.recipe.lowering:
        fields += ", lower=lambda: lower(model, inputs)"
    yield f"trial = {writer.imported('types', 'SimpleNamespace')}({fields})"
    yield f"if {writer.expression(experiment.predicate)}(trial):"
    yield '    print("The predicate holds.")'
    yield "    return True"
    yield "return False"


def _comparison(actual: str, experiment: Experiment) -> Iterator[str]:
    yield f"decibels = sqnr(expected, {actual})"
    yield f'print(f"SQNR {{decibels:.1f}} dB; at least {experiment.least_sqnr} dB is expected.")'
    yield f"return decibels < {experiment.least_sqnr}"


def _attempt_in_order(cut: Cut, experiment: Experiment, writer: SourceWriter) -> Iterator[str]:
    """Writes the body of `attempt()` for a fault that needs earlier calls, perhaps of other methods."""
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


def _execute(device: AdbRunner | None, writer: SourceWriter) -> str:
    if device is None:
        writer.imported("executorch.runtime", "Runtime")
        return _ON_THE_HOST
    writer.imports |= {"import tempfile", "from pathlib import Path"}
    name, config = simple_adb.installed().__name__, writer.expression(device.config)
    writer.imported(simple_adb.MODULE, name)
    return _ON_THE_DEVICE.format(
        name=name, config=config, workspace=device.workspace, runner=device.executable
    )
