"""usage: with_eager.py none|epsilon|activation|weight|extra. A transformer's training step, with a planted change."""

import sys

import torch
from torch import nn

(change,) = sys.argv[1:]
torch.manual_seed(1)
torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False

layers = [nn.TransformerEncoderLayer(64, 4, 128, 0.1, "gelu", batch_first=True) for _ in range(2)]
embedding, convolution, head = nn.Embedding(100, 64), nn.Conv1d(32, 32, 3, padding=1), nn.Linear(64, 100)
if change == "epsilon":
    layers[1].norm1.eps = 1e-3
elif change == "activation":
    layers[1].activation = nn.functional.silu
elif change == "weight":
    layers[1].linear2.weight.data[3, 5] += 0.25
elif change == "extra":
    layers[1].linear1.register_forward_hook(lambda _, __, output: output.clamp(max=1))

model = nn.Sequential(embedding, convolution, *layers, head).cuda()
optimiser = torch.optim.AdamW(model.parameters())
tokens = torch.randint(100, (4, 32)).cuda()
with torch.autocast("cuda", torch.bfloat16):
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
loss.backward()
optimiser.step()
print(loss.item(), head.weight.sum().item())
