"""Qualcomm's `llama.py` on a tiny checkpoint, decoded on the emulator: rightly, and then with a stuck position."""

import json
import sys
from unittest.mock import MagicMock

import sentencepiece
import torch
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.runtime import Runtime

# It imports these, and uses none of them for this model.
for package in ("torchtune", "lm_eval", "datasets"):
    for part in (
        "",
        ".models",
        ".models.convert_weights",
        ".models.huggingface",
        ".evaluator",
        ".training",
        ".tasks",
    ):
        sys.modules.setdefault(package + part, MagicMock(__spec__=None, __path__=[]))

from executorch.examples.qualcomm.oss_scripts.llama import llama  # noqa: E402

CONTEXT, HEADS, HEAD_SIZE = 32, 4, 16
TEXT = [
    "the quick brown fox jumps over the lazy dog and runs into the woods",
    "a small boat sails by the old mill",
]

sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(TEXT * 20),
    model_prefix="tokenizer",
    model_type="bpe",
    vocab_size=96,
    minloglevel=2,
)
torch.manual_seed(0)
params = {
    "dim": 64,
    "hidden_dim": 128,
    "n_heads": HEADS,
    "n_kv_heads": HEADS,
    "n_layers": 1,
    "vocab_size": 96,
}
torch.save(construct_transformer(ModelArgs(**params)).state_dict(), "checkpoint.pt")
with open("params.json", "w") as file:
    json.dump(params, file)
with open("samples.json", "w") as file:
    json.dump([{"messages": [{"role": "user", "content": line}]} for line in TEXT], file)

sys.argv[1:] = (
    "--decoder_model stories260k --checkpoint checkpoint.pt --params params.json --tokenizer_model tokenizer.model "
    f"--tokenizer_bin tokenizer.model --model_mode kv --max_seq_len {CONTEXT} --calib_samples samples.json "
    "--soc_model SM8650 --build_folder build-x86 --enable_x86_64 --compile_only --artifact out --prompt the"
).split()
llama.main()

program = Runtime.get().load_program("out/stories260k_kv_llama_qnn.pte")
method = program.load_method("kv_forward")
zero_points = [program.load_method(f"get_kv_output_{at}_quant_attr").execute([])[1] for at in range(2)]
tokenizer = sentencepiece.SentencePieceProcessor("tokenizer.model")


def generate(position_of):
    tokens = [1, *tokenizer.encode("the quick brown")]
    keys = torch.full((1, HEADS, HEAD_SIZE, CONTEXT - 1), zero_points[0], dtype=torch.uint8)
    values = torch.full((1, HEADS, CONTEXT - 1, HEAD_SIZE), zero_points[1], dtype=torch.uint8)
    for step in range(len(tokens) + 10):
        position = position_of(step)
        seen = (torch.arange(CONTEXT) < position) | (torch.arange(CONTEXT) == CONTEXT - 1)
        mask = (65535 * seen).to(torch.uint16).reshape(1, 1, 1, CONTEXT)
        token, place = (torch.tensor([[it]], dtype=torch.int32) for it in (tokens[step], position))
        logits, key, value = method.execute([token, mask, place, keys, values])
        keys[..., position], values[:, :, position] = key[..., 0], value[:, :, 0]
        if step == len(tokens) - 1:
            tokens.append(int(logits.float().argmax()))
    return tokenizer.decode(tokens)


print(generate(lambda step: step))
print(generate(lambda step: min(step, 9)))
