"""Pretrained SmolLM2 through `export_llm` and `TextLLMRunner`. At the end, a loop forgets to advance its position."""

import json
import re

import torch
from executorch.examples.models.llama.export_llama_lib import export_llama
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
from executorch.extension.llm.export.config.llm_config import LlmConfig
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner
from executorch.kernels import quantized  # noqa: F401
from executorch.runtime import Runtime
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
RENAMED = {
    r"^model\.": "",
    "embed_tokens": "tok_embeddings",
    r"self_attn\.(\w)_proj": r"attention.w\1",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}

weights = load_file(hf_hub_download(NAME, "model.safetensors"))
for old, new in RENAMED.items():
    weights = {re.sub(old, new, name): it for name, it in weights.items()}
torch.save({**weights, "output.weight": weights["tok_embeddings.weight"]}, "checkpoint.pth")
with open("params.json", "w") as file:
    shape = {
        "dim": 576,
        "hidden_dim": 1536,
        "n_heads": 9,
        "n_kv_heads": 3,
        "n_layers": 30,
        "vocab_size": 49152,
    }
    json.dump({**shape, "norm_eps": 1e-5, "rope_theta": 100000.0, "use_hf_rope": True}, file)

config = LlmConfig()
config.base.checkpoint, config.base.params = "checkpoint.pth", "params.json"
config.base.metadata = '{"get_bos_id": 1, "get_eos_ids": [2]}'
# With 8da4w, the custom SDPA and XNNPACK, to lower its 30 layers takes many times as long.
config.model.use_kv_cache, config.model.enable_dynamic_shape = True, False
config.quantization.qmode = "int8"
config.quantization.embedding_quantize, config.quantization.use_hqq = "8,0", False
config.export.output_name = "model.pte"
export_llama(config)

tokenizer_path = hf_hub_download(NAME, "tokenizer.json")
runner = TextLLMRunner("model.pte", tokenizer_path)
runner.generate(PROMPT, GenerationConfig(max_new_tokens=10, temperature=0), lambda piece: None)

tokenizer = Tokenizer.from_file(tokenizer_path)
method = Runtime.get().load_program("model.pte").load_method("forward")
tokens = tokenizer.encode("The capital of France is").ids
for step in range(12):
    logits = method.execute([torch.tensor([[tokens[step]]]), torch.tensor([min(step, 5)])])[0]
    if step == len(tokens) - 1:
        tokens.append(int(logits.argmax()))
print(tokenizer.decode(tokens))
