"""Training steps under torch.compile's reduce-overhead mode. From the second, they are launches of CUDA graphs."""

import torch
from torch import nn

torch.manual_seed(1)
model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 16)).cuda()
loss_of = torch.compile(lambda x, y: nn.functional.cross_entropy(model(x), y), mode="reduce-overhead")
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    torch.compiler.cudagraph_mark_step_begin()
    optimiser.zero_grad()
    loss = loss_of(torch.randn(24, 32).cuda(), torch.randint(16, (24,)).cuda())
    loss.backward()
    optimiser.step()
    print(loss.item())
