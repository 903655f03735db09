"""A small tensor amid 3 GiB that PyTorch maps as one range."""

import torch
from with_triton import blend

ballast = torch.ones(3 << 30, dtype=torch.uint8, device="cuda")
x, y, out = (torch.arange(1 << 19).float().div(7 + each).cuda() for each in range(3))
blend[(4,)](x, y, out, 1000, BLOCK=256)
print(out[:1000].tolist())
