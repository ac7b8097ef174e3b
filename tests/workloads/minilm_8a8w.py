"""Two layers of pretrained MiniLM at 8a8w, on the HTP emulator."""

import torch
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils.utils import (
    generate_htp_compiler_spec,
    generate_qnn_executorch_compiler_spec,
    to_edge_transform_and_lower_to_qnn,
)
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
CALIBRATION = [
    "The train to the coast leaves at a quarter past nine.",
    "She planted tomatoes and basil behind the shed.",
    "How do I reset the password of my router?",
    "Interest rates rose for the third month in a row.",
    "A heron stood in the shallows, perfectly still.",
    "The committee will publish its report on Friday.",
    "Whisk the eggs, then fold in the flour.",
    "Our team lost the final in extra time.",
]
QUERIES = [
    "Where can I buy a ticket for the ferry?",
    "The library closes early during the holidays.",
    "He mended the bicycle with a piece of wire.",
    "Heavy snow is expected in the mountains tonight.",
    "This medicine should be taken after a meal.",
    "The orchestra played two symphonies and an overture.",
    "My laptop will not connect to the printer.",
    "Prices in the old town have doubled since spring.",
    "The children built a raft out of barrels.",
    "Please send the invoice by the end of the week.",
    "Astronomers found water on a distant planet.",
    "Turn left at the bakery and cross the bridge.",
]


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = AutoModel.from_pretrained(
            NAME, num_hidden_layers=2, add_pooling_layer=False, attn_implementation="eager"
        )

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids, attention_mask).last_hidden_state


def tokenized(sentence):
    tokens = tokenizer(sentence, padding="max_length", max_length=16, truncation=True, return_tensors="pt")
    return tokens.input_ids.int(), tokens.attention_mask.int()


torch.set_grad_enabled(False)
tokenizer, model = AutoTokenizer.from_pretrained(NAME), Encoder().eval()
example = tokenized(CALIBRATION[0])

quantizer = QnnQuantizer()
quantizer.set_default_quant_config(QuantDtype.use_8a8w)
prepared = prepare_pt2e(torch.export.export(model, example).module(), quantizer)
for sentence in CALIBRATION:
    prepared(*tokenized(sentence))
converted = convert_pt2e(prepared)

spec = generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, generate_htp_compiler_spec(use_fp16=False))
program = to_edge_transform_and_lower_to_qnn(converted, example, spec).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")

actual = torch.cat([method.execute(tokenized(query))[0].clone() for query in QUERIES])
expected = torch.cat([model(*tokenized(query)) for query in QUERIES])
print(f"SQNR {10 * torch.log10(expected.square().sum() / (expected - actual).square().sum()):.1f} dB")
