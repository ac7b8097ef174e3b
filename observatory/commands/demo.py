"""`observatory demo` takes ResNet-18 through int8 quantization, XNNPACK and the runtime."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator

from observatory import api, testbed
from observatory.views import terminal

_PHOTOGRAPHS_RUN = 3


def demo(options: argparse.Namespace) -> int:
    out = terminal.console()
    with api.session("resnet18", options.output) as session, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's deprecations are not this user's to mend.
        for doing in _pipeline():
            out.print(doing, style="dim")
    out.print()
    terminal.print_session(out, session)
    report = session.report(options.output.with_suffix(".html"))
    out.print(f"\nThe archive is {options.output}. Open {report} in a browser.", soft_wrap=True)
    return 0


def _pipeline() -> Iterator[str]:
    """This is an ordinary ExecuTorch script, which says what it is about to do."""
    yield "[1/6] Importing torch and ExecuTorch"
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    yield "[2/6] Loading and exporting ResNet-18"
    model, photographs = testbed.resnet18(), testbed.photographs()
    example = (photographs[0],)
    exported = torch.export.export(model, example)

    yield f"[3/6] Quantizing to int8 on {len(photographs)} photographs"
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    prepared = prepare_pt2e(exported.module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    with torch.no_grad():
        for photograph in photographs:
            prepared(photograph)
    converted = convert_pt2e(prepared)

    yield "[4/6] Lowering to XNNPACK"
    edge = to_edge_transform_and_lower(
        torch.export.export(converted, example), partitioner=[XnnpackPartitioner()]
    )
    program = edge.to_executorch()

    yield "[5/6] Running the .pte"
    method = Runtime.get().load_program(program.buffer).load_method("forward")
    for number, photograph in enumerate(photographs[:_PHOTOGRAPHS_RUN], 1):
        with torch.no_grad():
            expected, actual = model(photograph).argmax(), method.execute([photograph])[0].argmax()
        yield f"      photograph {number}: class {int(actual)}; PyTorch says {int(expected)}"

    yield "[6/6] Comparing the stages"
