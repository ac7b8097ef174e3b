"""For each known line: how it is printed, and what must then be in the finding's title and in its fix."""

ET = "E 00:00:00.104211 executorch:method.cpp:712] "
QNN = "[ERROR] [Qnn ExecuTorch]: "
DSP = QNN + "QnnDsp <E> "
THROWN = "libc++abi: terminating due to uncaught exception of type vkcompute::vkapi::Error: "
APP = "11-03 14:22:07.138  9120  9120 E AndroidRuntime: "

SAMPLES = {
    "missing-kernel": (
        ET + "Missing operator: [2] quantized_decomposed::embedding_byte.dtype_out",
        "embedding_byte",
        "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=ON",
    ),
    "kernel-not-found": (ET + "kernel 'mine::warp.out' not found.", "mine::warp.out", "custom operator"),
    "missing-backend": (ET + "Backend VulkanBackend is not registered.", "VulkanBackend", "`vulkan_backend`"),
    "backend-unavailable": (ET + "Backend OpenvinoBackend is not available.", "OpenvinoBackend", "driver"),
    "registered-twice": (
        ET + "Re-registering aten::sym_size.int, from NOT_SUPPORTED",
        "`aten::sym_size.int`",
        "only one",
    ),
    "too-many-kernels": (
        ET
        + "The total number of kernels to be registered is larger than the limit 250. 21 kernels are already",
        "250",
        "MAX_KERNEL_NUM",
    ),
    "file-unreadable": (ET + "Failed to open /sdcard/m.pte: Permission denied (13)", "/sdcard/m.pte", "path"),
    "not-a-program": (ET + "Program identifier 'CTYP' != expected 'ET12'", "CTYP", "to_executorch"),
    "file-cut-short": (
        ET + "File size is too small. Expected file size from extended header is 9000000, "
        "actual file size from data loader is 4000000",
        "4 MB of 9 MB",
        "Copy",
    ),
    "read-past-the-end": (ET + "File m.pte: offset 128 + size 9000 > file_size_ 4000", "4 kB", "Copy"),
    "file-damaged": (ET + "Failed to parse model file m.pte", "not a whole", "Copy"),
    "program-too-new": (
        ET + "Program schema version 2 is newer than the highest this runtime supports (1). Export the model",
        "format 2",
        "version",
    ),
    "kernel-of-another-version": (
        ET + "Check failed (stack.size() == 6): Expected 6args received 5",
        "takes 6",
        "version",
    ),
    "missing-method": (ET + "No method named 'decode' in program", "decode", "export"),
    "missing-data": (
        ET + "Failed to get constant data for key 9f from named_data_map. Error code: 32",
        ".ptd",
        ".ptd",
    ),
    "pool-too-small": (
        ET + "Memory allocation failed: 4800000B requested (adjusted for alignment), 61000B available",
        "4.8 MB",
        "MemoryAllocator",
    ),
    "plan-too-large": (
        ET + "offset_bytes (64) + size_bytes (9000) >= allocator size (2000) for memory_id 0",
        "2 kB",
        "memory_planned_buffer_size",
    ),
    "cannot-lock": (
        ET + "File m.pte (off=0x0): mlock(0x7f00, 2000000000) failed: Out of memory (12)",
        "2 GB",
        "Mmap",
    ),
    "static-shape": (
        ET + "Attempted to resize a static tensor. Expected shape (1, 3), but received (2, 3).",
        "(1, 3) was given the shape (2, 3)",
        "dynamic_shapes",
    ),
    "static-size": (
        ET + "Attempted to resize a static tensor to a new shape at dimension 1 old_size: 1 new_size: 9",
        "fixed at 1 was given 9",
        "dynamic_shapes",
    ),
    "above-the-bound": (
        ET + "Attempted to resize a bounded tensor with a maximum capacity of 128 elements to 300 elements.",
        "128 elements was given 300",
        "`max`",
    ),
    "rank": (ET + "Attempted to change the tensor rank which is immutable: old=4, new=3", "rank 4", "batch"),
    "input-dtype": (
        ET + "Input 1 has unexpected scalar type: expected Long but was Int.",
        "input 1",
        "to Long",
    ),
    "input-dtype-by-number": (
        ET + "The 0-th input tensor's scalartype does not meet requirement: found 4 but expected 6",
        "dtype int64",
        "to float32",
    ),
    "input-kind": (ET + "Input 1 was expected to have type Tensor but was Int.", "takes Tensor", "example"),
    "input-count": (ET + "Invalid number of inputs provided. Expected 2, but got 1", "takes 2", "flat list"),
    "input-unset": (ET + "Input 1 has not been set.", "input 1", "Set every"),
    "input-fixed": (
        ET + "The 1-th input of method should have the same value as the input_evalue, but got 3 and 2",
        "input 1 is a constant",
        "tensor",
    ),
    "input-files": (
        ET + "Input(0) size mismatch. file bytes: 192, tensor bytes: 768",
        "do not fit",
        "dtypes",
    ),
    "xnnpack-shapes": (
        ET + "Internal Error: Propagating input shapes failed with code: xnn_status_invalid_parameter",
        "XNNPACK",
        "example",
    ),
    "unhandled-dtype": (
        ET + "In function f(), assert failed (false): Unhandled dtype Half for mm.out",
        "mm.out",
        "Cast",
    ),
    "dtype-not-built": (ET + "dtype '4' not selected for operator add.out", "int64", "SELECT_OPS_MODEL"),
    "dim-order": (
        ET + "Check failed (all_contiguous || all_channels_last): 2 input tensors have different dim orders",
        "dim order",
        "contiguous",
    ),
    "embedding-index": (ET + "indices_ptr[0] 128000 >= weight.size(0) 32000", "128000", "tokenizer"),
    "prompt-too-long": (
        ET + "num_prompt_tokens 300 >= max_context_len 128, Prompt exceeds KV cache capacity",
        "300 tokens",
        "max_context_length",
    ),
    "sequence-too-long": (
        ET + "sequence length exceeded - please increase the seq_len value",
        "prompt",
        "seq_len",
    ),
    "cache-full": (
        ET + "start_post + seq_length must be less than max seq length supported by cache."
        "start pos: 120, seq_length: 9.cache size: 128",
        "9 more tokens at position 120",
        "max_context_length",
    ),
    "cache-passed": (
        ET + "start_pos: 128 must be less than cache size at dim 1: 128",
        "128",
        "max_context_length",
    ),
    "tokenizer": (ET + "Failed to load tokenizer from /data/local/tmp/t.bin", "tokenizer", "path"),
    "qnn-buffer-too-large": (
        DSP + "fastrpc memory map for fd: 8 with length: 1200000000 failed with error: 0x1",
        "1.2 GB",
        "shards",
    ),
    "qnn-weights-too-large": (DSP + "Failed to map weights buffer to device!", "weights", "shards"),
    "qnn-context-too-large": (
        DSP
        + "Failed to find available PD for contextId 5 on deviceId 0 coreId 0with context size estimate 3800000000",
        "3.8 GB",
        "shards",
    ),
    "qnn-older-than-compiler": (QNN + "Using newer context binary on old SDK", "older", "same SDK"),
    "qnn-older-than-runtime": (
        QNN
        + "Qnn API version 2.14.0 is not supported. The minimum supported version is 2.27.0. Please make sure",
        "2.14.0, older than the 2.27.0 that",
        "same SDK",
    ),
    "qnn-stub-mismatch": (
        DSP + "Stub lib id mismatch: expected (v2.37), detected (v2.25)",
        "v2.25",
        "LD_LIBRARY_PATH",
    ),
    "qnn-other-arch": (DSP + "Request feature arch with value 75 unsupported", "V75", "soc_model"),
    "qnn-other-vtcm": (
        DSP + "Request feature vtcm size with value 8388608 unsupported",
        "8.39 MB",
        "soc_model",
    ),
    "qnn-unknown-soc": (DSP + "No Snapdragon SOC detected", "SoC", "SDK"),
    "qnn-no-fp16": (DSP + "The SocModel doesn't support FP16", "fp16", "use_fp16=False"),
    "qnn-no-fastrpc": (
        DSP + 'dlopen failed: library "libcdsprpc.so" not found',
        "FastRPC",
        "uses-native-library",
    ),
    "qnn-no-library": (
        QNN + "Cannot Open QNN library libQnnHtp.so, with error: dlopen",
        "libQnnHtp.so`",
        "Push",
    ),
    "qnn-no-skel": (DSP + "Failed to load skel, error: 4000", "Skel", "ADSP_LIBRARY_PATH"),
    "vulkan-no-shader": (
        THROWN + "Could not find ShaderInfo with name view_uint8",
        "view_uint8",
        "blocklist",
    ),
    "vulkan-no-operator": (THROWN + "Missing operator: aten.sort.default", "aten.sort.default", "blocklist"),
    "vulkan-no-extension": (
        THROWN + "Shader q_linear not compatible with device. "
        "Missing support for extension or physical device feature: VK_KHR_8bit_storage",
        "VK_KHR_8bit_storage",
        "blocklist",
    ),
    "xnnpack-hardware": (
        ET + "XNN Runtime creation failed with code: xnn_status_unsupported_hardware",
        "CPU",
        "float32",
    ),
    "xnnpack-newer-program": (ET + "Unhandled node type: XNNCos", "XNNPACK", "version"),
    "coreml-old-system": (
        "*** Terminating app due to uncaught exception, reason: '+[MLModel compile:]: unrecognized selector sent'",
        "MLModel compile:",
        "newer",
    ),
    "coreml-no-plan": (ET + "[Core ML] Failed to build the model execution plan", "Core ML", "skip_ops"),
    "ethos-u-config": (
        "E: NPU config mismatch. npu.macs_per_cc=8, optimizer.macs_per_cc=7",
        "Ethos-U",
        "CompileSpec",
    ),
    "openvino-no-runtime": (
        ET + "OpenVINO runtime not found (loading 'x' failed: y).",
        "OpenVINO",
        "OPENVINO_LIB_PATH",
    ),
    "missing-symbol": (
        'CANNOT LINK EXECUTABLE "./runner": cannot locate symbol "_ZN3foo" referenced by "./runner"...',
        "another build, and lacks the symbol `_ZN3foo`",
        "one build",
    ),
    "undefined-symbol": (
        "./runner: symbol lookup error: ./runner: undefined symbol: _ZN3foo",
        "_ZN3foo",
        "one build",
    ),
    "missing-library": (
        APP + 'java.lang.UnsatisfiedLinkError: dlopen failed: library "libexecutorch.so" not found',
        "libexecutorch.so",
        "ABI",
    ),
    "missing-shared-library": (
        "./runner: error while loading shared libraries: libc++.so.1: cannot open shared object file",
        "libc++.so.1",
        "LD_LIBRARY_PATH",
    ),
    "missing-native-method": (
        APP
        + "java.lang.UnsatisfiedLinkError: No implementation found for void org.pytorch.executorch.Module.init()",
        "Module.init",
        "one ExecuTorch build",
    ),
    "other-abi": ("/system/bin/sh: ./runner: not executable: 64-bit ELF file", "another processor", "ABI"),
    "not-executable": ("/system/bin/sh: ./runner: can't execute: Permission denied", "executed", "chmod"),
    "no-workspace": ("/system/bin/sh: cd: /data/x: No such file or directory", "workspace", "Push"),
    "no-runner": ("/system/bin/sh: ./runner: inaccessible or not found", "not on the device", "Push"),
    "unknown-flag": ("ERROR: unknown command line flag 'kv_updater'", "kv_updater", "version"),
    "killed-for-memory": (
        "11-03 14:22:07.100  9120  9120 I ExecuTorch: Loading\n11-03 14:22:09.138   601   601 I lowmemorykiller: "
        "Kill 'com.example.demo' (9120), uid 10301, oom_score_adj 0 to free 5000000kB rss, 80kB swap",
        "5.12 GB",
        "Quantize",
    ),
    "out-of-memory": (
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
        "memory ran out",
        "Quantize",
    ),
    "file-too-small": (ET + "Program data size 0 is too small (minimum 64)", "only 0", "Copy"),
    "buffer-cut-short": (
        ET + "Program size 9000000 from the header is larger than the 4000000 bytes of data",
        "4 MB of 9 MB",
        "again",
    ),
    "input-above-the-bound": (
        ET + "Input 0 dimension 1 is 9 but its upper bound is 8.",
        "dimension 1 of input 0 may be 8 at most, and was 9",
        "`max`",
    ),
    "input-strides": (
        ET + "Input 1 has strides that do not match the method's expected layout.",
        "input 1 lies in memory in another order",
        "`.contiguous()`",
    ),
    "data-cut-short": (
        ET + "File size is too small; file may be corrupted or truncated. Expected 9000 from flat_tensor "
        "header, received 4000 from data loader",
        "4 kB of 9 kB",
        "Copy",
    ),
    "data-of-another-program": (
        ET + "Sizes mismatch. Expected 8, got 4 for size at index 0.",
        "`.ptd`",
        "together",
    ),
    "data-twice": (ET + "Duplicate key w.0 in named data maps at index 0 and 1", "`w.0`", "once"),
    "misaligned": (ET + "Program data 0x0x7f04 must be aligned to 16", "16 bytes", "alignas(16)"),
    "program-too-old": (
        ET
        + "constant_buffer path is disabled (ET_ENABLE_DEPRECATED_CONSTANT_BUFFER=0). Please re-export the PTE file.",
        "old way",
        "again",
    ),
    "unbounded-shape": (
        ET + "Fully dynamic tensor shapes not yet supported: T175194371",
        "upper bound",
        "`max`",
    ),
    "storage-offset": (ET + "Non-zero storage offset 4 not supported", "slice", "clone"),
    "too-many-dimensions": (ET + "Tensor rank too large 17 > 16", "17 dimensions", "reshape"),
    "unknown-dtype": (ET + "Invalid or unsupported ScalarType 44", "44", "version"),
    "no-device-allocator": (ET + "No device allocator registered for device type 1", "GPU", "Link"),
    "no-temporary-memory": (ET + "No temp allocator provided", "temporary", "temp_allocator"),
    "allocation-failed": (
        ET + "Reading from m.pte at offset 0: et_aligned_alloc(16, 4000000000) failed",
        "4 GB",
        "Quantize",
    ),
    "method-not-loaded": (
        ET + "Cannot execute until method has been initialized.",
        "not loaded",
        "load_method",
    ),
    "result-unchecked": (ET + "In function CheckOk(), assert failed: hasValue_", "had failed", "path"),
    "method-busy": (ET + "Inputs can not be set mid execution.", "earlier call", "one thread"),
    "output-buffer": (
        ET + "buffer size: 4000 is smaller than the largest output size: 8000",
        "8 kB",
        "nbytes",
    ),
    "endless-loop": (
        ET + "Instruction execution limit (10000000) exceeded at chain 0, instruction 4.",
        "endless",
        "ET_MAX_INSTRUCTIONS",
    ),
    "debug-buffer": (
        ET + "Ran out of space to store intermediate outputs.",
        "debug buffer",
        "debug_buffer_size",
    ),
    "input-index": (
        ET + "Input index (2) must be less than the number of inputs in method (2).",
        "only 2",
        "from 0",
    ),
    "input-without-data": (ET + "Source tensor should have data_ptr not being nullptr.", "no data", "buffer"),
    "mixed-dtypes": (ET + "Tensors do not match: dtype={Float, Half}", "Float, Half", "Cast"),
    "not-a-tensor": (
        ET + "In function toTensor(), assert failed (isTensor()): EValue is not a Tensor.",
        "as a Tensor",
        "inspect",
    ),
    "conversation-too-long": (
        ET + "pos_ 120 + num_prompt_tokens 20 >= max_context_len 128, Max seq length exceeded",
        "after the 120",
        "reset()",
    ),
    "cache-passed-by-key": (
        ET + "Check failed (start_pos < k_cache.size(1)): start_pos must be less than key cache at dim 1",
        "KV cache",
        "max_context_length",
    ),
    "no-room-to-generate": (
        ET + "Check failed (max_new_tokens > 0): Max new tokens 0 is less than or equal to 0",
        "no room",
        "seq_len",
    ),
    "other-kind-of-decoder": (
        ET
        + "Expected 2 inputs for decode method, got 35. Likely the model takes the caches or mask as an argument",
        "35 inputs",
        "qnn_llama_runner",
    ),
    "no-metadata": (
        ET + "Required metadata method get_max_seq_len not found in model",
        "get_max_seq_len",
        "constant_methods",
    ),
    "not-multimodal": (
        ET + "Missing required methods (token_embedding, text_decoder) in the model",
        "text_decoder",
        "text runner",
    ),
    "encoder-dtype": (ET + "Unsupported image encoder input dtype: Half", "takes Half", "float32"),
    "empty-prompt": (ET + "Check failed (!prompt.empty()): Prompt cannot be null", "empty", "quotes"),
    "prompt-not-encoded": (
        ET + "Failed to encode prompt Dear diary. Tokenizers error code 4",
        "tokenizer",
        "LOOKAHEAD",
    ),
    "tokenizer-part": (
        ET + "Failed to setup pretokenizer: Unsupported PreTokenizer type: Metaspace",
        "Metaspace",
        "newer",
    ),
    "qnn-not-a-library": (
        QNN + "QnnImplementation::Load Cannot load symbol QnnInterface_getProviders : undefined",
        "not that library",
        "same SDK",
    ),
    "qnn-unreadable-context": (QNN + "QNN context cache is invalid.", "cannot read", "same SDK"),
    "qnn-no-graph": (QNN + "Can't retrieve graph forward from context. Error 6002.", "`forward`", "version"),
    "qnn-op-package": (QNN + "Failed to register op package: libMine.so , error=4005", "libMine.so", "Push"),
    "qnn-shared-memory": (QNN + "Failed to allocate the tensor by RPC memory.", "shared", "shared_buffer"),
    "qnn-other-backend": (QNN + "Unsupported backend type: kDspBackend", "kDspBackend", "HTP"),
    "xnnpack-memory": (
        ET + "XNN Runtime creation failed with code: xnn_status_out_of_memory",
        "memory ran out",
        "Quantize",
    ),
    "vulkan-memory": (
        THROWN
        + "Exception raised from VulkanBuffer at Buffer.cpp:1: vmaCreateBuffer( allocator_, &info) returned -2",
        "GPU's memory",
        "Quantize",
    ),
    "vulkan-device-lost": (
        THROWN
        + "Exception raised from submit_cmd at Adapter.cpp:1: vkQueueSubmit( queue, 1u, &info, fence) returned -4",
        "gave up",
        "operator_blocklist",
    ),
    "killed-by-the-kernel": (
        "[ 812.345678] Out of memory: Killed process 9120 (llama_main) total-vm:9000000kB, "
        "anon-rss:6000000kB, file-rss:4kB",
        "kernel killed",
        "Quantize",
    ),
    "missing-file": (
        "chmod: ./qnn_executor_runner: No such file or directory",
        "`./qnn_executor_runner`",
        "Push",
    ),
    "disk-full": ("cp: out/m.pte: No space left on device", "full", "Remove"),
    "page-size": (
        APP + 'java.lang.UnsatisfiedLinkError: dlopen failed: "libexecutorch.so" program alignment (4096) '
        "cannot be smaller than system page size (16384)",
        "pages",
        "max-page-size",
    ),
    "missing-app-library": (
        APP + "java.lang.UnsatisfiedLinkError: couldn't find DSO to load: libexecutorch.so",
        "libexecutorch.so",
        "arm64-v8a",
    ),
    "missing-class": (
        APP + "java.lang.NoClassDefFoundError: Failed resolution of: Lcom/facebook/jni/HybridData;",
        "HybridData",
        "fbjni",
    ),
    "old-system-library": (
        "./executor_runner: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by ./executor_runner)",
        "GLIBCXX_3.4.32",
        "Build",
    ),
    "heap-damaged": ("double free or corruption (out)", "outside its memory", "SANITIZER"),
}
