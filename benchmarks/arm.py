"""Measure what it costs to check pretrained ResNet-18 in float16 on Arm, against making and running its program."""

import tempfile
from pathlib import Path

import observatory
from benchmarks import cpu_seconds
from observatory import testbed


def measure():
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    testbed.arm()
    model, inputs = testbed.resnet18().half(), (testbed.photographs()[0].half(),)
    config = {"accuracy": {"enabled": False}}
    with (
        tempfile.TemporaryDirectory() as folder,
        observatory.session("arm", Path(folder, "a.obs"), config) as live,
    ):
        began = cpu_seconds()
        edge = to_edge_transform_and_lower(
            torch.export.export(model, inputs), partitioner=[XnnpackPartitioner()]
        )
        Runtime.get().load_program(edge.to_executorch().buffer).load_method("forward").execute(inputs)
        made = cpu_seconds()
        alarms = [it for it in live.findings if it.severity != "note"]
        checked = cpu_seconds()
        [core] = live.find("arm check")[-1].data["cores"]
    return {
        "check, CPU s": checked - made,
        "check / pipeline": (checked - made) / (made - began),
        "estimate, dB": core["on_arm"]["sqnr"],
        "warnings": len(alarms),
    }
