import math
from collections import Counter

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_skeleton.data import ProbeGalleryData
from pyg_skeleton.models import SGGNN, GroupShuffleWalk
from pyg_skeleton.reid import IdentitySampler, augment_images, pair_loss
from pyg_skeleton.reid.losses import compute_contrastive_loss
from tests.support import perturb_parameters

for_each_head = pytest.mark.parametrize("cls", [SGGNN, GroupShuffleWalk])
PERSON = torch.tensor([5, 7, 5, 9, 7, 9, 5, 7, 9])


def test_graphs_from_a_batch_share_its_gallery():
    x = torch.randn(9, 4)
    graph = ProbeGalleryData.from_batch(x, PERSON)[2]
    unit = normalize(x)
    assert (graph.probe.item(), sorted(graph.gallery.tolist())) == (3, [2, 4, 5, 6, 7, 8])
    assert graph.y.equal((PERSON[graph.gallery] == 9).long())
    assert_close(graph.x, (unit[graph.gallery] - unit[3]).square())
    source, target = graph.gallery[graph.edge_index]
    assert len(source) == 30
    assert_close(graph.edge_weight, (unit[source] * unit[target]).sum(dim=-1))


@for_each_head
def test_batches_of_unequal_graphs_agree_with_the_dense_path(cls):
    model = perturb_parameters(cls(8)).eval()
    query = normalize(torch.randn(1, 8))
    gallery = torch.randn(6, 8)
    graphs = [next(ProbeGalleryData.from_search(query, gallery, k)) for k in (4, 1, 100)]
    assert [graph.num_nodes for graph in graphs] == [4, 1, 6]
    expected = torch.cat([model.rescore(query, graph.embedding[None])[0] for graph in graphs])
    batch = next(iter(DataLoader(graphs, batch_size=3)))
    assert_close(model(batch), expected, atol=1e-3, rtol=1e-4)


@for_each_head
def test_training_scores_the_same_graphs(cls):
    model = perturb_parameters(cls(8)).eval()
    x = torch.randn(9, 8)
    logits, same = model.score_batch(x, PERSON)["refined"]
    assert logits.shape == (3, 6, 1 if cls is SGGNN else 4)
    graphs = ProbeGalleryData.from_batch(x, PERSON)
    for row, labels, graph in zip(logits.mean(-1), same, graphs, strict=True):
        expected = model(graph)[graph.y == 1].sort().values
        assert_close(row[labels].sort().values, expected, atol=1e-3, rtol=1e-4)


@for_each_head
def test_the_gallery_gallery_path_alone_trains_the_backbone(cls):
    model = cls(8, torch.nn.Linear(5, 8), temperature=2).eval()
    graph = ProbeGalleryData.from_batch(model.embed(torch.randn(9, 5)), PERSON)[0]
    graph.x = graph.x.detach()
    pair_loss(model(graph), graph.y).backward()
    assert model.backbone.weight.grad.abs().max() > 1e-5


@for_each_head
def test_calibration_keeps_the_ranking_and_centers_the_logits(cls):
    model = cls(8)
    x = torch.randn(9, 8)
    before = model.eval().score_batch(x, PERSON)["refined"].logits
    model.train().calibrate(x, PERSON)
    logits, same = model.score_batch(x, PERSON)["refined"]
    assert (logits - before).std() < 1e-2
    assert abs(logits[same].mean() + logits[~same].mean()) < 1e-3


def test_pair_loss_equals_a_closed_form_value():
    loss = pair_loss(torch.tensor([0.0, math.log(3), -math.log(3)]), torch.tensor([1, 0, 0]))
    assert loss.item() == pytest.approx((math.log(2) + (math.log(4) + math.log(4 / 3)) / 2) / 2)


def test_sampler_draws_four_images_of_each_person():
    person = [0] * 2 + [1] * 9 + [2] * 5 + [3] * 20
    batches = list(IdentitySampler(person, persons_per_batch=3))
    assert len(batches) == 3
    for batch in batches:
        assert list(Counter(person[row] for row in batch).values()) == [4, 4, 4]
        assert all(count == 1 + (row < 2) for row, count in Counter(batch).items())


def test_augmentation_flips_shifts_and_erases():
    images = torch.linspace(0.1, 1, 24).expand(200, 3, 48, 24)
    rows = augment_images(images, erase=0)[:, 0, 24]
    assert (rows[:, 5] > rows[:, 18]).float().mean() == pytest.approx(0.5, abs=0.12)
    assert len(rows[:, 10].unique()) > 5
    erased = augment_images(images, erase=1)[:, 0]
    source_values = torch.cat([images[0, 0, 0], torch.zeros(1)])
    is_erased = ~torch.isin(erased, source_values)
    assert is_erased.flatten(1).any(dim=1).all()


def test_contrastive_loss_equals_a_closed_form_value():
    x = torch.tensor([[2.0, 0], [0, 3], [-1, 0]])
    person = torch.tensor([7, 7, 4])
    # The first image has the cosines 0 and -1 to the others, and the second 0 and 0.
    expected = (torch.tensor(1 + 1 / torch.e).log() + torch.tensor(2.0).log()) / 2
    assert_close(compute_contrastive_loss(x, person, temperature=1), expected)
