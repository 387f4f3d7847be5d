"""SGGNN and a backbone in plain PyG: one graph per probe, batched. The data is synthetic."""

import torch
from torch_geometric.data import Batch

from pyg_skeleton.data import ProbeGalleryData
from pyg_skeleton.models import SGGNN
from pyg_skeleton.reid import IdentitySampler, distance_blocks, pair_loss, retrieval_metrics

torch.manual_seed(0)
# An "image" has 16 features that identify the person, and 16 of high-variance noise.
person = torch.arange(120).repeat_interleave(12)
images = torch.cat([torch.randn(120, 16)[person], torch.zeros(len(person), 16)], dim=1)
images += torch.randn_like(images) * torch.tensor([0.5, 2]).repeat_interleave(16)
train = person < 90
test = ~train
query = test & (torch.arange(len(person)) % 12 == 0)
gallery = test & ~query

model = SGGNN(32, backbone=torch.nn.Linear(32, 32), num_identities=90, top_k=30)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
sampler = IdentitySampler(person[train], persons_per_batch=8)

for epoch in range(5):
    for indices in sampler:
        embeddings = model.embed(images[indices])
        graphs = Batch.from_data_list(ProbeGalleryData.from_batch(embeddings, person[indices]))
        loss = pair_loss(model(graphs), graphs.y)
        loss += torch.nn.functional.cross_entropy(model.classifier(embeddings), person[indices])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

embeddings = model.eval().embed(images)
for name, x, method in [("Raw images", images, "cosine"), ("SGGNN", embeddings, model)]:
    distances = distance_blocks(x[query], x[gallery], method)
    metrics = retrieval_metrics(distances, person[query], person[gallery])
    print(f"{name}, synthetic: mAP {metrics['mAP']:.1%}")
