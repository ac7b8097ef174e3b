"""Pretrained distilgpt2 with int4 weights and dynamic int8 activations, on XNNPACK."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

NAME, LENGTH = "distilbert/distilgpt2", 16
TEXT = """\
The ferry left the harbour at dawn, and by the time the sun was up we could no longer see the town. Most of the
passengers slept on the benches, while the crew drank coffee and talked about the weather. A storm had been
forecast for the afternoon, but the captain said that we would be on the island long before it arrived.
The company reported on Tuesday that its profits had fallen for the third year in a row, and that it would close two
of its factories. Union leaders called for talks with the government. To make the soup, cut the onions and carrots
into small pieces, fry them in a little oil, and then add the water and a pinch of salt. Scientists have long known
that birds use the stars to find their way, but a new study suggests that they can also sense the magnetic field of
the earth. If you have any questions about your order, please contact us and we will be happy to help you.
"""


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gpt = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")
        for path, old in list(self.gpt.named_modules()):
            if isinstance(old, Conv1D):  # It is a linear layer with its weight transposed.
                new = torch.nn.Linear(*old.weight.shape)
                new.load_state_dict({"weight": old.weight.T, "bias": old.bias})
                self.gpt.set_submodule(path, new)

    def forward(self, tokens):
        return self.gpt(tokens, use_cache=False).logits


torch.set_grad_enabled(False)
tokens = AutoTokenizer.from_pretrained(NAME)(" ".join(TEXT.split()), return_tensors="pt").input_ids
samples = [it.contiguous() for it in tokens.split(LENGTH, 1) if it.shape[1] == LENGTH]
model = Logits().eval()
expected = torch.cat([model(it).argmax(-1) for it in samples])

quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(128)))
exported = torch.export.export(model, (samples[0],))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")

actual = torch.cat([method.execute([it])[0].argmax(-1) for it in samples])
print(f"top-1 agreement {(actual == expected).double().mean():.1%}")
