"""Pretrained distilgpt2 with a static KV cache, decoding token by token on XNNPACK."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

NAME = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME).eval()
model.generation_config.update(use_cache=True, cache_implementation="static")
decoder = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=16).eval()

example = {"input_ids": torch.tensor([[1]]), "cache_position": torch.tensor([0])}
with torch.no_grad():
    exported = torch.export.export(decoder, (), example, strict=True)
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = edge.to_executorch(
    ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["cache", "length"])])
)
method = Runtime.get().load_program(program.buffer).load_method("forward")

tokens = tokenizer("The capital of France is").input_ids
for position in range(9):
    logits = method.execute([torch.tensor([[tokens[position]]]), torch.tensor([position])])[0]
    if position == len(tokens) - 1:
        tokens.append(int(logits.argmax()))
print(tokenizer.decode(tokens))
