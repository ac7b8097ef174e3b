import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

torch.manual_seed(0)


class Attention(nn.Module):
    def __init__(self, slots):
        super().__init__()
        self.proj = nn.Linear(16, 16)
        self.register_buffer("keys", torch.zeros(slots, 16))

    def forward(self, x, pos):
        self.keys.index_copy_(0, pos, self.proj(x))
        hidden = torch.arange(self.keys.shape[0]) > pos[:, None]
        scores = (x @ self.keys.T).masked_fill(hidden, float("-inf"))
        return x + scores.softmax(-1) @ self.keys


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.attn = Attention(CONTEXT)
        self.head = nn.Linear(16, 50)

    def forward(self, tokens, pos):
        return self.head(self.attn(self.embed(tokens), pos))


CONTEXT = 64
model = Net().eval().requires_grad_(False)
n = torch.export.Dim("n", min=1, max=16)
example = (torch.randint(50, (4,)), torch.arange(4))
exported = torch.export.export(model, example, dynamic_shapes=({0: n}, {0: n}))
edge = to_edge_transform_and_lower(
    exported,
    partitioner=[XnnpackPartitioner()],
    constant_methods={"get_max_seq_len": CONTEXT},
)
with open("model.pte", "wb") as f:
    f.write(edge.to_executorch().buffer)

program = Runtime.get().load_program("model.pte")
method = program.load_method("forward")
step = program.load_method("get_max_seq_len").execute([])[0]
tokens, pos = torch.randint(50, (21,)), torch.arange(21)
actual = torch.cat(
    [method.execute([t, p])[0] for t, p in zip(tokens.split(step), pos.split(step), strict=True)]
)
expected = model(tokens, pos)
sqnr = 10 * torch.log10(expected.pow(2).sum() / (expected - actual).pow(2).sum())
print(f"SQNR {sqnr:.1f} dB")
