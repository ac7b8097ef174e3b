"""Pretrained Whisper tiny as an encoder and a decoder method. It is lowered again without its counters' zeros."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from transformers import (
    AutoTokenizer,
    DynamicCache,
    EncoderDecoderCache,
    StaticCache,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

NAME = "openai/whisper-tiny"
model = WhisperForConditionalGeneration.from_pretrained(NAME).eval().requires_grad_(False)
tokenizer = AutoTokenizer.from_pretrained(NAME)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = model.model.encoder

    def forward(self, features):
        return self.encoder(features).last_hidden_state


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder, self.proj_out = model.model.decoder, model.proj_out
        self.cache = StaticCache(model.config, max_cache_len=32)
        self.cache.early_initialization(1, 6, 64, torch.float32, torch.device("cpu"))
        for at, layer in enumerate(self.cache.layers):
            for name in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{name}_{at}", getattr(layer, name), persistent=False)

    def forward(self, decoder_input_ids, encoder_hidden_states, cache_position):
        hidden = self.decoder(
            input_ids=decoder_input_ids,
            encoder_hidden_states=encoder_hidden_states,
            position_ids=cache_position[None],
            past_key_values=EncoderDecoderCache(self.cache, DynamicCache()),
            use_cache=True,
        )
        return self.proj_out(hidden.last_hidden_state)


seconds = torch.arange(32000) / 16000
sweep = 0.3 * torch.sin(2 * torch.pi * (200 + 150 * seconds) * seconds)
features = WhisperFeatureExtractor()(sweep.numpy(), sampling_rate=16000, return_tensors="pt").input_features
example = (torch.tensor([[1]]), torch.zeros(1, 1500, 384), torch.tensor([0]))
methods = {
    "encoder": torch.export.export(Encoder().eval(), (features,)),
    "text_decoder": torch.export.export(Decoder().eval(), example, strict=True),
}
edge = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()])


def transcribe(edge, stored):
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(stored)])
    program = Runtime.get().load_program(edge.to_executorch(config).buffer)
    [states] = program.load_method("encoder").execute([features])
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokens = tokenizer.convert_tokens_to_ids(start)
    for position in range(10):
        inputs = [torch.tensor([[tokens[position]]]), states, torch.tensor([position])]
        [logits] = program.load_method("text_decoder").execute(inputs)
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
    return tokenizer.decode(tokens)


print(transcribe(edge, ["cumulative_length"]))
again = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()])
try:
    print(transcribe(again, []))
except RuntimeError as error:  # It depends on what the memory held.
    print(error)
