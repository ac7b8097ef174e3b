"""Define the pipelines that are measured.

Each runs in a process of its own: `python -m benchmarks.workloads NAME MODE`.
"""

import contextlib
import json
import resource
import sys
import time
from pathlib import Path

MODES = {
    "bare": None,
    "recorded": {name: {"enabled": False} for name in ("accuracy", "pipeline")},
    "everything": {},
    "etrecord": None,
}


def transformer(layers):
    import torch

    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).eval(), [
        torch.randn(1, 32, 128)
    ]


def quantized(model, batches, quantizer):
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(torch.export.export(model, (batches[0],)).module(), quantizer)
    with torch.no_grad():
        for batch in batches:
            prepared(batch)
    return convert_pt2e(prepared)


def to_xnnpack(model, batches, etrecord):
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(model, (batches[0],))
    edge = to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()], generate_etrecord=etrecord
    )
    return edge.to_executorch(), batches[0]


def resnet18_xnnpack(etrecord):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    from observatory import testbed

    quantizer = xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    )
    model, batches = testbed.resnet18(), testbed.photographs()
    return to_xnnpack(quantized(model, batches, quantizer), batches, etrecord), model


def resnet18_qnn(etrecord):
    from observatory import testbed

    testbed.qnn()
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils as qnn

    model, batches = testbed.resnet18(), testbed.photographs()
    spec = qnn.generate_qnn_executorch_compiler_spec(
        QcomChipset.SM8650, qnn.generate_htp_compiler_spec(use_fp16=False)
    )
    converted = quantized(model, batches, QnnQuantizer())
    edge = qnn.to_edge_transform_and_lower_to_qnn(converted, (batches[0],), spec, generate_etrecord=etrecord)
    return (edge.to_executorch(), batches[0]), model


def transformer_xnnpack(layers):
    def workload(etrecord):
        model, batches = transformer(layers)
        return to_xnnpack(model, batches, etrecord), model

    return workload


WORKLOADS = {
    "resnet18-xnnpack": resnet18_xnnpack,
    "resnet18-qnn": resnet18_qnn,
    "transformer-1": transformer_xnnpack(1),
    "transformer-10": transformer_xnnpack(10),
}


def run(name, etrecord):
    (program, batch), _model = WORKLOADS[name](etrecord)
    from executorch.runtime import Runtime

    tracing = {"enable_etdump": True, "debug_buffer_size": 10**7} if etrecord else {}
    loaded = Runtime.get().load_program(program.buffer, **tracing)
    loaded.load_method("forward").execute([batch])
    if etrecord:
        program.get_etrecord().save("run.etrecord")
        loaded.write_etdump_result_to_file("run.etdp", "run.bin")


def open_etrecord():
    from executorch.devtools import Inspector

    start = time.process_time()
    Inspector(etdump_path="run.etdp", etrecord="run.etrecord").to_dataframe()
    return time.process_time() - start


def main(name, mode):
    recording = contextlib.nullcontext()
    if MODES[mode] is not None:
        import observatory

        recording = observatory.session(name, f"{mode}.obs", MODES[mode])
    with recording as session:
        run(name, mode == "etrecord")
        alarms = [each.code for each in session.findings if each.severity != "note"] if session else []
    own, children = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    figures = {
        "cpu": sum(usage.ru_utime + usage.ru_stime for usage in (own, children)),
        "alarms": alarms,
    }
    if mode == "etrecord":
        figures["open"] = open_etrecord()
    Path("figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
