"""Qualcomm's `llama.py` on a tiny checkpoint, prefilled and decoded on the emulator. Then a position sticks."""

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

CONTEXT, PREFILL, HEADS, HEAD_SIZE = 32, 8, 4, 16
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
    f"--tokenizer_bin tokenizer.model --model_mode hybrid --max_seq_len {CONTEXT} --prefill_ar_len {PREFILL} "
    "--calib_samples samples.json --soc_model SM8650 --build_folder build-x86 --enable_x86_64 --compile_only "
    "--artifact out --prompt the"
).split()
llama.main()

program = Runtime.get().load_program("out/stories260k_hybrid_llama_qnn.pte")
zero_points = [program.load_method(f"get_kv_output_{at}_quant_attr").execute([])[1] for at in range(2)]
tokenizer = sentencepiece.SentencePieceProcessor("tokenizer.model")


def feed(name, width, ids, position, keys, values):
    """A method takes `width` tokens, padded, and the rest of the context as its cache."""
    past, count = CONTEXT - width, len(ids)
    tokens, places = (
        torch.tensor([[*it, *[0] * (width - count)]], dtype=torch.int32)
        for it in (ids, range(position, position + count))
    )
    seen = torch.cat(
        [(torch.arange(past) < position).expand(width, past), torch.ones(width, width).tril()], 1
    )
    mask = (65535 * seen).to(torch.uint16)[None, None]
    cache = keys[..., :past].contiguous(), values[:, :, :past].contiguous()
    logits, key, value = program.load_method(name).execute([tokens, mask, places, *cache])
    keys[..., position : position + count] = key[..., :count]
    values[:, :, position : position + count] = value[:, :, :count]
    return int(logits[0, count - 1].float().argmax())


def generate(last_position):
    keys = torch.full((1, HEADS, HEAD_SIZE, CONTEXT), zero_points[0], dtype=torch.uint8)
    values = torch.full((1, HEADS, CONTEXT, HEAD_SIZE), zero_points[1], dtype=torch.uint8)
    tokens = [1, *tokenizer.encode("the quick brown")]
    tokens.append(feed("prefill_forward", PREFILL, tokens, 0, keys, values))
    for _ in range(10):
        tokens.append(feed("kv_forward", 1, tokens[-1:], min(len(tokens) - 1, last_position), keys, values))
    return tokenizer.decode(tokens)


print(generate(last_position=CONTEXT))
print(generate(last_position=7))
