"""List the known lines of ExecuTorch's LLM runners, their kernels and their tokenizers."""

from observatory.formats.logs.known_line import KnownLine

_LONGER_CONTEXT = (
    "Shorten the prompt, or export again with a larger `max_context_length` and `max_seq_length`."
)

GENERATION = [
    KnownLine(
        "conversation-too-long",
        r"pos_ (?P<position>\d+) \+ num_prompt_tokens (?P<tokens>\d+) >= max_context_len (?P<most>\d+)",
        "a prompt of {tokens} tokens, after the {position} before it, does not fit in the context of {most}",
        "Call the runner's `reset()` between conversations, shorten the prompt, or export again with a "
        "larger `max_context_length`.",
    ),
    KnownLine(
        "prompt-too-long",
        r"num_prompt_tokens (?P<tokens>\d+) >= max_(?:context|seq)_len_? (?P<most>\d+)",
        "a prompt of {tokens} tokens does not fit in the context of {most}",
        _LONGER_CONTEXT,
    ),
    KnownLine(
        "sequence-too-long",
        r"[Ss]equence length exceeded - please increase the seq_len",
        "the prompt is longer than `seq_len`",
        "Pass a larger `seq_len`, up to the exported context length, or shorten the prompt.",
    ),
    KnownLine(
        "cache-full",
        r"start pos: (?P<position>\d+), seq_length: (?P<tokens>\d+)\..*cache size: (?P<most>\d+)",
        "{tokens} more tokens at position {position} do not fit in the KV cache of {most}",
        _LONGER_CONTEXT,
    ),
    KnownLine(
        "cache-passed",
        r"start_pos: (?P<position>\d+) must be less than cache size at dim 1: (?P<most>\d+)",
        "position {position} is beyond the KV cache of {most}",
        _LONGER_CONTEXT,
    ),
    KnownLine(
        "tokenizer",
        r"Failed to load tokenizer|Failed to load \S+ as a .*(?:tokenizer|artifact)|Tokenizer is null or not loaded",
        "the tokenizer file is missing, or in no format that the runner reads",
        "Check the tokenizer's path, and pass the model's own `tokenizer.json` or `tokenizer.model`.",
    ),
    KnownLine(
        "cache-passed-by-key",
        r"start_pos must be less than (?:key|value) cache at dim 1",
        "the position is beyond the end of the KV cache",
        _LONGER_CONTEXT,
    ),
    KnownLine(
        "no-room-to-generate",
        r"Max new tokens (?P<tokens>-?\d+) is less than or equal to 0",
        "the prompt leaves no room for new tokens",
        "Pass a larger `seq_len` or `max_new_tokens`, or shorten the prompt.",
    ),
    KnownLine(
        "other-kind-of-decoder",
        r"Expected 2 inputs for (?:decode|prefill) method, got (?P<given>\d+)",
        "the program takes {given} inputs, and this runner passes only tokens and a position",
        "Use the runner that belongs to the export, such as `qnn_llama_runner` for Qualcomm's, or export "
        "with the KV cache inside the model.",
    ),
    KnownLine(
        "no-metadata",
        r"Required metadata method (?P<name>\w+) not found in model",
        "the program lacks `{name}`, which the LLM runner needs",
        "Export with `export_llm`, or add it to the lowering's `constant_methods`.",
        "export",
    ),
    KnownLine(
        "not-multimodal",
        r"Missing required methods \((?P<names>[\w, ]+)\) in the model",
        "the multimodal runner needs the methods {names}, which the program lacks",
        "Use the text runner for a text model, or export the model with those methods.",
    ),
    KnownLine(
        "encoder-dtype",
        r"Unsupported (?P<kind>image|audio) encoder input dtype: (?P<dtype>\w+)",
        "the {kind} encoder takes {dtype}, which the runner cannot give it",
        "Export the encoder with an input of float32 or bfloat16.",
        "export",
    ),
    KnownLine(
        "empty-prompt",
        r"Prompt cannot be null",
        "the prompt is empty",
        "Pass a prompt. Through `adb shell`, it needs quotes inside the quotes of the command.",
    ),
    KnownLine(
        "prompt-not-encoded",
        r"Failed to encode prompt",
        "the tokenizer could not turn the prompt into tokens",
        "Pass the model's own tokenizer. One whose pattern looks ahead needs a runner built with "
        "`SUPPORT_REGEX_LOOKAHEAD=ON`.",
    ),
    KnownLine(
        "tokenizer-part",
        r"Unsupported (?P<part>PreTokenizer|TokenDecoder|Normalizer) type: (?P<name>\w+)",
        "`tokenizer.json` has a {part} of the type `{name}`, which the runner's tokenizer lacks",
        "Build the runner from a newer ExecuTorch, or pass the model's `tokenizer.model`.",
    ),
]
