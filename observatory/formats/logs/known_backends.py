"""List the known lines of the backends."""

from observatory.formats.logs import qnn_codes
from observatory.formats.logs.known_line import LESS_MEMORY, SAME_VERSION, KnownLine

_SHARD = "Split the model into more shards, so that each has fewer weights, or quantize the weights further."
_SOC = "Compile again with the `soc_model` of this device. `adb shell getprop ro.soc.model` prints it."
_SAME_SDK = (
    "Push the QNN libraries of the same SDK that compiled the program, or compile with the device's SDK."
)
_OFF_VULKAN = "Keep that operator on the CPU with `VulkanPartitioner(operator_blocklist=[…])`"

QNN = [
    KnownLine(
        "qnn-buffer-too-large",
        r"fastrpc memory map for fd: \d+ with length: (?P<buffer_bytes>\d+) failed",
        "a buffer of {buffer_bytes}, usually the weights, could not be mapped into the NPU's memory",
        _SHARD,
        "edge",
    ),
    KnownLine(
        "qnn-weights-too-large",
        r"Failed to map weights? buffer",
        "the weights are too large to map into the NPU's memory",
        _SHARD,
        "edge",
    ),
    KnownLine(
        "qnn-context-too-large",
        r"Failed to find available PD for contextId \d+.* size estimate (?P<context_bytes>\d+)",
        "the NPU's memory has no room for a context of {context_bytes}",
        _SHARD,
        "edge",
    ),
    KnownLine(
        "qnn-older-than-compiler",
        r"Using newer context binary on old SDK",
        "the device's QNN libraries are older than the SDK that compiled the program",
        _SAME_SDK,
    ),
    KnownLine(
        "qnn-older-than-runtime",
        r"version (?P<found>[\d.]+) is not supported\. The minimum supported version is (?P<least>\d[\d.]*\d)",
        "the QNN libraries have API version {found}, older than the {least} that the runtime was built for",
        "Push the QNN libraries of the same SDK that the runtime was built with.",
    ),
    KnownLine(
        "qnn-stub-mismatch",
        r"Stub lib id mismatch: expected \((?P<expected>[^)]+)\), detected \((?P<found>[^)]+)\)",
        "QNN {expected} loaded a Stub library of {found}",
        "Push the Stub and Skel libraries from the same SDK as `libQnnHtp.so`, and put their folder first in "
        "`LD_LIBRARY_PATH` and `ADSP_LIBRARY_PATH`, before the phone's own.",
    ),
    KnownLine(
        "qnn-other-arch",
        r"(?:Unsupported HTP arch|Request feature arch with value) (?P<arch>\d+)",
        "the program is compiled for another SoC, one with Hexagon V{arch}",
        _SOC,
        "edge",
    ),
    KnownLine(
        "qnn-other-vtcm",
        r"Request feature vtcm size with value (?P<vtcm_bytes>\d+) unsupported",
        "the program is compiled for another SoC, one with {vtcm_bytes} of VTCM",
        _SOC,
        "edge",
    ),
    KnownLine(
        "qnn-unknown-soc",
        r"Unsupported SoC model|No Snapdragon SOC detected",
        "these QNN libraries do not know this device's SoC",
        "Use a QNN SDK that lists the SoC, and compile with its `soc_model`.",
    ),
    KnownLine(
        "qnn-no-fp16",
        r"SocModel doesn't support FP16",
        "this SoC's NPU cannot compute in fp16",
        "Quantize the model, and compile with `use_fp16=False`.",
        "edge",
    ),
    KnownLine(
        "qnn-no-fastrpc",
        r'library "lib[ac]dsprpc\.so" not found',
        "the process may not load FastRPC, the way to the NPU",
        'In an app, add `<uses-native-library android:name="libcdsprpc.so" android:required="false"/>` to the '
        "manifest.",
        anywhere=True,
    ),
    KnownLine(
        "qnn-no-library",
        r"Cannot Open QNN library (?P<library>[^\s,]+)",
        "the library `{library}` could not be loaded",
        "Push it from the QNN SDK beside the runner and set `LD_LIBRARY_PATH` to that folder, or pack it in the app.",
    ),
    KnownLine(
        "qnn-no-skel",
        r"Failed to load skel|Failed to create transport for device|DspTransport\.openSession qnn_open failed",
        "the NPU could not load QNN's Skel library",
        qnn_codes.LIBRARIES,
    ),
    KnownLine(
        "qnn-not-a-library",
        r"Cannot load symbol Qnn\w+_getProviders",
        "a file under the name of a QNN library is not that library",
        _SAME_SDK,
    ),
    KnownLine(
        "qnn-unreadable-context",
        r"Failed to retrieve backend binary info from QNN context binary|QNN context cache is invalid",
        "these QNN libraries cannot read the program's compiled graph, as when they are older than its compiler",
        _SAME_SDK,
        vague=True,
    ),
    KnownLine(
        "qnn-no-graph",
        r"Can't retrieve graph (?P<graph>\S+) from context",
        "the compiled context has no graph `{graph}`",
        SAME_VERSION,
        vague=True,
    ),
    KnownLine(
        "qnn-op-package",
        r"Failed to register op package: (?P<package>\S+)",
        "QNN could not register the custom operators in `{package}`",
        "Push that library, built for this Hexagon version, to the path that the compile spec gives.",
    ),
    KnownLine(
        "qnn-shared-memory",
        r"Failed to allocate the tensor by RPC memory|Shared memory not initialized"
        r"|failed to register shared memory",
        "memory could not be shared with the NPU",
        "Let the process load `libcdsprpc.so`, or compile and run without `shared_buffer`.",
        vague=True,
    ),
    KnownLine(
        "qnn-other-backend",
        r"Unsupported backend type: (?P<name>\w+)",
        "this build of the QNN backend cannot run a program compiled for `{name}`",
        "Compile for the HTP, or build the runtime from the ExecuTorch version that made the `.pte`.",
        "edge",
    ),
]

OTHER_BACKENDS = [
    KnownLine(
        "vulkan-no-shader",
        r"Could not find ShaderInfo with name (?P<shader>\w+)",
        "Vulkan took an operator for which it has no shader of that dtype, `{shader}`",
        _OFF_VULKAN + ", or cast its tensors to float32.",
        "edge",
        anywhere=True,
    ),
    KnownLine(
        "vulkan-no-operator",
        r"Missing operator: (?P<op>\w+\.[\w.]+)",
        "this build of the Vulkan backend has no `{op}`",
        _OFF_VULKAN + ", or build the runtime from the version that made the `.pte`.",
        "edge",
        anywhere=True,
    ),
    KnownLine(
        "vulkan-no-extension",
        r"Shader (?P<shader>\w+) not compatible with device\..* feature: (?P<feature>\w+)",
        "the GPU lacks `{feature}`, which the Vulkan shader `{shader}` needs",
        _OFF_VULKAN + ", or avoid that dtype.",
        "edge",
        anywhere=True,
    ),
    KnownLine(
        "xnnpack-hardware",
        r"xnn_status_unsupported_hardware",
        "this CPU lacks instructions that XNNPACK needs for the model's dtype",
        "Export in float32 or int8.",
        "export",
    ),
    KnownLine(
        "xnnpack-newer-program",
        r"Unhandled node type: (?P<node>\w*)",
        "the runtime's XNNPACK backend does not know an operator of the program",
        SAME_VERSION,
    ),
    KnownLine(
        "coreml-old-system",
        r"\[(?P<call>ML\w+ [\w:]+)\]: unrecognized selector",
        "this version of iOS or macOS is too old for the Core ML delegate: it lacks `{call}`",
        "Run it on a newer system, or ship a program for another backend to the older ones.",
    ),
    KnownLine(
        "coreml-no-plan",
        r"Failed to build the model execution plan",
        "Core ML cannot build an execution plan for its part of the model",
        "Find the operator by keeping parts on the CPU with `CoreMLPartitioner(skip_ops_for_coreml_delegation=[…])`.",
        "edge",
    ),
    KnownLine(
        "ethos-u-config",
        r"NPU config mismatch",
        "the program is compiled for another configuration of the Ethos-U",
        "Give `EthosUCompileSpec` the target that the board or simulator has, such as `ethos-u55-256`.",
        "edge",
        anywhere=True,
    ),
    KnownLine(
        "openvino-no-runtime",
        r"OpenVINO runtime not found",
        "OpenVINO's runtime library was not found",
        "Install the `openvino` package, or set `OPENVINO_LIB_PATH` to its C library.",
    ),
    KnownLine(
        "xnnpack-memory",
        r"xnn_status_out_of_memory",
        "memory ran out while XNNPACK prepared or ran its part of the model",
        LESS_MEMORY,
    ),
    KnownLine(
        "vulkan-memory",
        r"v(?:k|ma)\w+\(.* returned -[12]\b",
        "the GPU's memory ran out, or a tensor is larger than one of its buffers may be",
        LESS_MEMORY,
        anywhere=True,
    ),
    KnownLine(
        "vulkan-device-lost",
        r"vk\w+\(.* returned -4\b|VK_ERROR_DEVICE_LOST",
        "the GPU's driver gave up on the run, as it does when a shader faults or takes too long",
        "Find the operator by keeping parts on the CPU with `VulkanPartitioner(operator_blocklist=[…])`.",
        "edge",
        anywhere=True,
    ),
]
