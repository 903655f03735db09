import torch
from torch import nn


def compiled_model():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 32), nn.Softmax(-1))
    return torch.compile(model.cuda().requires_grad_(False)), torch.randn(48, 64).cuda()


if __name__ == "__main__":
    model, batch = compiled_model()
    print(model(batch).tolist())
