"""Say which CMake option builds, and which library holds, each kernel and backend."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from observatory.formats.installed import installed_text
from observatory.schema.words import fenced


class Library(NamedTuple):
    target: str
    options: tuple[str, ...] = ()

    @property
    def flags(self) -> str:
        return " ".join(f"-DEXECUTORCH_BUILD_{option}=ON" for option in self.options)


CORE = Library("executorch")
PORTABLE = Library("portable_ops_lib", ("PORTABLE_OPS",))
OPTIMIZED = Library("optimized_native_cpu_ops_lib", ("KERNELS_OPTIMIZED",))
"""It holds the portable kernels too, and may not be linked beside them."""
EXTERNAL_DATA = Library("extension_flat_tensor", ("EXTENSION_FLAT_TENSOR",))

_IN_THE_CORE = ("executorch_prim::", "aten::sym_size", "aten::sym_numel", "aten::_local_scalar_dense")
_OPTIMIZED = ("aten::linear.out", "aten::_fft_c2r.out", "aten::_fft_r2c.out")
"""These are in the optimized library, and not in every version's portable one."""
_BY_NAMESPACE = {
    "dim_order_ops": PORTABLE,
    "et_copy": PORTABLE,
    "llama": Library("custom_ops", ("KERNELS_LLM", "KERNELS_OPTIMIZED")),
    "torchao": Library("torchao_ops_executorch", ("KERNELS_TORCHAO",)),
    "cortex_m": Library("cortex_m_ops_lib", ("CORTEX_M",)),
    "cadence": Library("cadence_ops_lib", ("CADENCE",)),
}
# These have only some of their namespace's operators, which the wheel lists.
_LISTED = {
    "aten": (PORTABLE, "kernels/portable/functions.yaml"),
    "quantized_decomposed": (
        Library("quantized_ops_lib", ("KERNELS_QUANTIZED",)),
        "kernels/quantized/quantized.yaml",
    ),
}
_BACKENDS = {
    "XnnpackBackend": Library("xnnpack_backend", ("XNNPACK",)),
    "QnnBackend": Library("qnn_executorch_backend", ("QNN", "EXTENSION_TENSOR")),
    "VulkanBackend": Library("vulkan_backend", ("VULKAN",)),
    "CoreMLBackend": Library("coremldelegate", ("COREML",)),
    "MPSBackend": Library("mpsdelegate", ("MPS",)),
    "OpenvinoBackend": Library("openvino_backend", ("OPENVINO",)),
    "EthosUBackend": Library("executorch_delegate_ethos_u", ("ARM_BAREMETAL",)),
    "VgfBackend": Library("vgf_backend", ("VGF",)),
    "NeuropilotBackend": Library("neuron_backend", ("NEURON",)),
    "NeutronBackend": Library("executorch_delegate_neutron", ("NXP_NEUTRON",)),
    "CudaBackend": Library("aoti_cuda_backend", ("CUDA", "EXTENSION_TENSOR")),
    "MetalBackend": Library("metal_backend", ("METAL", "EXTENSION_TENSOR")),
    "MLXBackend": Library("mlxdelegate", ("MLX",)),
    "CoreAIBackend": Library("coreaidelegate", ("COREAI",)),
    "CpuBackend": Library("cpu_backend", ("CPU", "XNNPACK", "KERNELS_OPTIMIZED")),
    "EnnBackend": Library("enn_backend", ("ENN",)),
}
_IMPORTS = {
    "llama": "from executorch.extension.llm.custom_ops import custom_ops",
    "quantized_decomposed": "import executorch.kernels.quantized",
}
_WHOLE = "with `--whole-archive` or `-force_load`, or the linker drops its registration"


def library_of_backend(backend: str) -> Library | None:
    return _BACKENDS.get(backend)


def library_of_kernel(kernel: str) -> Library | None:
    """`kernel` is named as the runtime names it, such as `aten::add.out`."""
    namespace, _, name = kernel.partition("::")
    if kernel.startswith(_IN_THE_CORE):
        return CORE
    if kernel in _OPTIMIZED and name not in _operators_in(_LISTED["aten"][1]):
        return OPTIMIZED
    if namespace in _LISTED:
        library, path = _LISTED[namespace]
        return library if name in _operators_in(path) or not _operators_in(path) else None
    return _BY_NAMESPACE.get(namespace)


def is_unimplemented(kernel: str) -> bool:
    """Says whether it is an operator of PyTorch's for which the installed ExecuTorch has no kernel."""
    return kernel.partition("::")[0] in _LISTED and library_of_kernel(kernel) is None


@functools.cache
def _operators_in(path: str) -> frozenset[str]:
    return frozenset(re.findall(r"^- (?:op|func): (?:\w+::)?([\w.]+)", installed_text(path), re.MULTILINE))


def advice_for_kernel(kernel: str) -> str:
    library = library_of_kernel(kernel)
    if library is CORE:
        return "The core runtime has it in newer versions: build from the version that made the `.pte`."
    if library:
        return (
            f"Build the runtime with `{library.flags}`, and link `{library.target}` {_WHOLE}. "
            "A selective build must list the operator."
        )
    if is_unimplemented(kernel):
        return (
            "None of ExecuTorch's libraries has it: give it to a delegate, decompose it into core ATen "
            "operators, or link a kernel of your own."
        )
    return f"It is a custom operator: link the library that registers it, {_WHOLE}."


def advice_in_python(kernels: Sequence[str]) -> str:
    """Returns an empty string unless the wheel has a module whose import registers one of the kernels."""
    known = [it for it in kernels if it.partition("::")[0] in _IMPORTS and library_of_kernel(it)]
    if not known:
        return ""
    imports = "\n".join(dict.fromkeys(_IMPORTS[it.partition("::")[0]] for it in known))
    in_cpp = " ".join(dict.fromkeys(map(advice_for_kernel, known)))
    return (
        f"In Python, register it before the program is loaded:\n{fenced(imports, 'python')}\nIn C++: {in_cpp}"
    )


def advice_for_backend(backend: str) -> str:
    if library := library_of_backend(backend):
        return f"Build the runtime with `{library.flags}`, and link `{library.target}` {_WHOLE}."
    return f"Link the library that registers `{backend}`, {_WHOLE}."
