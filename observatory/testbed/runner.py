"""Be `qnn_executor_runner` for the simulated device, with the same flags, files and log, on the HTP emulator."""

from __future__ import annotations

import argparse
import math
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from executorch.exir.tensor import get_scalar_type
from executorch.extension.pybindings import portable_lib as runtime

from observatory.testbed.phone.state import RUNNER, Phone

ABORTED = 134
"""A shell reports this status for a process that SIGABRT ended."""

_DEFAULTS: dict[str, str | int] = {
    "model_path": "model.pte",
    "output_folder_path": "outputs",
    "input_list_path": "input_list.txt",
    "iteration": 1,
    "warm_up": 0,
    "method_index": 0,
    "etdump_path": "etdump.etdp",
    "debug_output_path": "debug_output.bin",
    "debug_buffer_size": 100_000_000,
    "input_shape_path": "",
    "performance_output_path": "inference_speed.txt",
    # Accepted for the sake of real command lines. The emulator has no use for them.
    "output_shape_path": "",
    "log_level": 0,
    "profile_level": 0,
    "htp_performance_mode": 0,
    "heap_profiling_path": "",
}


class RunEnded(Exception):
    """The run is over. With no status, whoever waits for it is never told."""

    def __init__(self, status: int | None) -> None:
        self.status = status


class _Flags(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(RUNNER, allow_abbrev=False)
        for name, default in _DEFAULTS.items():
            self.add_argument(f"--{name}", f"-{name}", type=type(default), default=default)
        self.add_argument("--shared_buffer", action="store_true")
        self.add_argument("--dump_intermediate_outputs", action="store_true")

    def error(self, message: str) -> NoReturn:
        print(f"ERROR: {message}", file=sys.stderr)
        raise RunEnded(1)


class SimulatedRun:
    def __init__(self, phone: Phone, cwd: str, args: list[str], fault: str) -> None:
        self.phone, self.cwd, self.fault = phone, cwd, fault
        self.flags = _Flags().parse_args(args)
        self.started = time.perf_counter()

    def main(self) -> None:
        flags = self.flags
        program = self.load()
        self.check(0 <= flags.method_index < program.num_methods(), "Program has no such method")
        self.name = program.get_method_name(flags.method_index)
        self.log("I", f"Using method {self.name}")
        try:
            self.method = program.load_method(self.name)
        except RuntimeError as error:
            self.abort(f"Loading of method {self.name} failed with status {_status(error)}")
        self.log("I", "Method loaded.")
        input_list = self.phone.path(flags.input_list_path, self.cwd)
        if input_list.is_file() and self.fault != "no-outputs":
            self.run_samples([line.split(" ") for line in input_list.read_text().splitlines()])
        else:
            self.log("I", "Input list not provided. Inputs prepared with default values set.")
            self.inputs = [torch.ones(info.sizes(), dtype=_dtype(info)) for info in self.input_infos()]
            self.log("I", _timing(flags.iteration, "inferences", self.execute(flags.iteration)))
        program.write_etdump_result_to_file(
            str(self.writable(flags.etdump_path)),
            str(self.writable(flags.debug_output_path)) if flags.dump_intermediate_outputs else None,
        )

    def load(self) -> Any:
        path = self.phone.path(self.flags.model_path, self.cwd)
        self.check(path.is_file(), "FileDataLoader::from() failed: 0x22")
        size = self.flags.debug_buffer_size if self.flags.dump_intermediate_outputs else 0
        try:
            program = runtime._load_program(str(path), enable_etdump=True, debug_buffer_size=size)
        except RuntimeError:
            self.log("E", f"Failed to parse model file {self.flags.model_path}")
            raise RunEnded(1) from None
        self.log("I", f"Model file {self.flags.model_path} is loaded.")
        return program

    def run_samples(self, samples: list[list[str]]) -> None:
        flags, total = self.flags, 0.0
        self.log("I", f"Number of inputs: {len(self.input_infos())}")
        for sample, names in enumerate(samples):
            self.inputs = self.read_inputs(names)
            self.log("I", f"Perform {flags.warm_up} inference for warming up")
            self.execute(flags.warm_up)
            self.log("I", f"Start inference ({sample})")
            self.meet_fault()
            milliseconds = self.execute(flags.iteration)
            total += milliseconds
            self.log("I", _timing(flags.iteration, "inference", milliseconds))
            for index, output in enumerate(self.method.get_outputs()):
                path = self.writable(f"{flags.output_folder_path}/output_{sample}_{index}.raw")
                if path.parent.is_dir():  # The real runner does not notice a missing folder either.
                    path.write_bytes(_raw(torch.as_tensor(output)))
        self.log("I", "Total " + _timing(len(samples), "inference", total))
        self.writable(flags.performance_output_path).write_text(f"{total / max(len(samples), 1):g}")

    def input_infos(self) -> list[Any]:
        meta = self.method.method_meta()
        return [meta.input_tensor_meta(index) for index in range(meta.num_inputs())]

    def read_inputs(self, names: list[str]) -> list[torch.Tensor]:
        infos = self.input_infos()
        mismatch = f"Number of inputs ({len(infos)}) mismatch with input files ({len(names)})"
        self.check(len(names) == len(infos), mismatch)
        shapes = [info.sizes() for info in infos]
        if self.flags.input_shape_path:
            lines = self.phone.path(self.flags.input_shape_path, self.cwd).read_text().splitlines()
            shapes = [[int(size) for size in line.split(",") if size.strip()] for line in lines]
        tensors = []
        for index, (name, info, shape) in enumerate(zip(names, infos, shapes, strict=False)):
            path = self.phone.path(name, self.cwd)
            self.check(path.is_file(), f"Failed to open input file {name}")
            data, needed = np.fromfile(path, np.uint8), math.prod(shape) * _dtype(info).itemsize
            mismatch = f"Input({index}) size mismatch. file bytes: {data.size}, tensor bytes: {needed}"
            self.check(data.size == needed, mismatch)
            tensors.append(torch.from_numpy(data).view(_dtype(info)).reshape(shape))
        return tensors

    def execute(self, times: int) -> float:
        """Runs the method this many times, and returns the milliseconds that they took together."""
        seconds = 0.0
        for _ in range(times):
            try:
                # Planned memory is reused, so a run may overwrite its own inputs.
                self.method.set_inputs(self.inputs)
                before = time.perf_counter()
                self.method.execute()
            except RuntimeError as error:
                self.abort(f"Execution of method {self.name} failed with status {_status(error)}")
            if self.phone.hot.exists():
                time.sleep(time.perf_counter() - before)
            seconds += time.perf_counter() - before
        return seconds * 1000

    def meet_fault(self) -> None:
        fault, self.fault = self.fault, ""
        if fault == "error":
            self.fail_in_qnn(1002)
        elif fault == "watchdog":
            self.phone.log("E", RUNNER, "remote_handle64_invoke failed: the DSP was restarted (simulated)")
            self.fail_in_qnn(1007)
        elif fault in ("hang", "lost-link"):
            raise RunEnded(None)
        elif fault == "non-utf8":
            os.write(2, b"DSP build \xff\xfe\x80 is not text\n")
        elif fault == "throttle":
            self.phone.hot.touch()

    def fail_in_qnn(self, code: int) -> NoReturn:
        for text in (
            f"QnnDsp <E> Graph failed in execution with err {code}",
            f"qnn_graph_execute failed. Error {code}",
        ):
            print(f"[ERROR] [Qnn ExecuTorch]: {text}", file=sys.stderr)
        self.abort(f"Execution of method {self.name} failed with status 0x1")

    def writable(self, name: str) -> Path:
        return self.phone.path(name, self.cwd, write=True)

    def check(self, condition: bool, message: str) -> None:
        if not condition:
            self.abort(message)

    def abort(self, message: str) -> NoReturn:
        self.log("F", f"In function main(), assert failed (false): {message}")
        raise RunEnded(ABORTED)

    def log(self, level: str, text: str) -> None:
        source = f"{RUNNER}.cpp:{sys._getframe(1).f_lineno}"
        print(log_line(level, time.perf_counter() - self.started, source, text), file=sys.stderr, flush=True)


def log_line(level: str, seconds: float, source: str, text: str) -> str:
    """Returns a line as ET_LOG writes it."""
    minutes, seconds = divmod(seconds, 60)
    return f"{level} {minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f} executorch:{source}] {text}"


def _timing(count: int, noun: str, milliseconds: float) -> str:
    return f"{count} {noun} took {milliseconds:f} ms, avg {milliseconds / max(count, 1):f} ms"


def _status(error: RuntimeError) -> str:
    found = re.search("0x[0-9a-f]+", str(error))
    return found[0] if found else "0x1"


def _dtype(info: Any) -> torch.dtype:
    dtype: torch.dtype = get_scalar_type(info.dtype())
    return dtype


def _raw(tensor: torch.Tensor) -> bytes:
    """Returns the tensor's memory, in the order in which it lies."""
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    return bytes(tensor.permute(order).reshape(-1).view(torch.uint8).numpy())
