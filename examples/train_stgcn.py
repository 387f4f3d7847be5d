"""ST-GCN in plain PyG: its DataLoader and a custom training loop.

python examples/train_stgcn.py [NW-UCLA directory]

Without a directory it uses synthetic motions.
"""

import sys

import torch
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

import pyg_skeleton.transforms as T
from pyg_skeleton.datasets import NWUCLA, SyntheticMotions
from pyg_skeleton.models import STGCN

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
dataset = NWUCLA(sys.argv[1]) if sys.argv[1:] else SyntheticMotions()
epochs = 40 if sys.argv[1:] else 8

train_transform = Compose([T.Normalize(), T.RandomRotate(45), T.Resample(24, random=True)])
test_transform = Compose([T.Normalize(), T.Resample(24)])
train_loader = DataLoader(dataset.subset("train").with_transform(train_transform), 18, shuffle=True)
test_loader = DataLoader(dataset.subset("test").with_transform(test_transform), 64)

model = STGCN(dataset.layout, 3, dataset.num_classes, widths=[32, 32, 64], taps=5).to(device)
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(train_loader))

for epoch in range(1, epochs + 1):
    for batch in train_loader:
        batch = batch.to(device)
        loss = torch.nn.functional.cross_entropy(model(batch), batch.y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

model.eval()
correct_count = 0
with torch.no_grad():
    for batch in test_loader:
        batch = batch.to(device)
        correct_count += (model(batch).argmax(dim=-1) == batch.y).sum()
print(f"{dataset.name} test accuracy: {correct_count / len(test_loader.dataset):.1%}")
