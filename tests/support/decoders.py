"""A tiny language model with a cache, and the ways in which people decode with it."""

import contextlib
from types import SimpleNamespace

import torch
from executorch.exir import to_edge
from torch import nn

from observatory.schema.generation import Generation
from tests.support.models import alarms

VOCABULARY, WIDTH, CONTEXT = 300, 16, 40
PROMPT = [11, 222, 33, 244, 55]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("keys", torch.zeros(CONTEXT, WIDTH))

    def forward(self, x, pos):
        self.keys.index_copy_(0, pos, self.proj(x))
        hidden = torch.arange(CONTEXT) > pos[:, None]
        weights = (x @ self.keys.T / WIDTH).masked_fill(hidden, float("-inf")).softmax(-1)
        return 0.2 * x + 4 * weights @ self.keys


class Decoder(nn.Module):
    """It gives the logits of every token."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.attn = Attention()
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.eval().requires_grad_(False)

    def forward(self, tokens, pos):
        return 6 * self.head(self.attn(self.embed(tokens), pos))


def exported(model):
    count = torch.export.Dim("count", min=1, max=16)
    return torch.export.export(
        model, (torch.arange(4), torch.arange(4)), dynamic_shapes=({0: count}, {0: count})
    )


def lowered(programs, config=None, **constants):
    return to_edge(programs, constant_methods=constants or None).to_executorch(config).buffer


def feed(method, ids, position):
    """The last token's logits."""
    return method.execute([torch.tensor(ids), torch.arange(position, position + len(ids))])[0][-1]


def generate(method, count, advance=lambda position, fed: position + fed, prompt=PROMPT):
    """Greedily. Returns the new tokens."""
    fresh, position, tokens = prompt, 0, []
    for _ in range(count):
        tokens.append(int(feed(method, fresh, position).argmax()))
        fresh, position = tokens[-1:], advance(position, len(fresh))
    return tokens


def write_tokenizer(path, size):
    """Printable characters, and then words."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = ["Ġ", *map(chr, range(33, 127)), *(f"Ġw{number}" for number in range(size - 95))]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(path))
    return str(path)


@contextlib.contextmanager
def news(session):
    """The last generation of the block, and the alarms that the block has added."""
    found, before = SimpleNamespace(), session.count()
    yield found
    found.alarms = [it for it in alarms(session) if it.record > before]
    [found.record] = session.find("generation", last=1)
    found.data = found.record.read(Generation)
