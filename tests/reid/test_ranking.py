import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from pyg_skeleton import InputError
from pyg_skeleton.models import SGGNN, GroupShuffleWalk
from pyg_skeleton.nn import GNNRerankConv
from pyg_skeleton.reid import (
    METHODS,
    Embeddings,
    distance_blocks,
    evaluate,
    gnn,
    retrieval_metrics,
    search,
)
from pyg_skeleton.reid.gating import ImpostorTail, fit_impostor_tail, select_walk_threshold
from tests.support import needs_cuda


def compute_distances(*arguments, **options):
    return torch.cat([block.clone() for block in distance_blocks(*arguments, **options)])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(search, "_MAX_BLOCK_ROWS", 7)
    monkeypatch.setattr(search, "_TILE_COLUMNS", 50)
    monkeypatch.setattr(gnn, "_IMAGES_PER_CHUNK", 40)
    monkeypatch.setattr(gnn, "_QUERIES_PER_CHUNK", 3)


def compute_dense_k_reciprocal(query, gallery, k1, k2, blend):
    x = normalize(torch.cat([query, gallery])).double()
    scaled = torch.cdist(x, x).square()
    scaled /= scaled.amax(dim=1, keepdim=True)
    order = scaled.argsort().tolist()

    def get_reciprocal_set(i, k):
        return {j for j in order[i][: k + 1] if i in order[j][: k + 1]}

    sets = torch.zeros_like(scaled)
    for i in range(len(x)):
        base_set = get_reciprocal_set(i, k1)
        half_sets = [get_reciprocal_set(j, round(k1 / 2)) for j in base_set]
        members = list(
            base_set.union(*(s for s in half_sets if 3 * len(s & base_set) > 2 * len(s)))
        )
        sets[i, members] = (-scaled[i, members]).softmax(dim=0)
    sets = torch.stack([sets[neighbors[:k2]].mean(dim=0) for neighbors in order])
    a = sets[: len(query), None]
    b = sets[len(query) :]
    jaccard = 1 - a.minimum(b).sum(-1) / a.maximum(b).sum(-1)
    return ((1 - blend) * jaccard + blend * scaled[: len(query), len(query) :]).float()


@given(st.integers(0, 999), st.sampled_from([3, 1000]))
def test_metrics_equal_those_of_a_full_sort(seed, levels):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(levels, size=(6, 30)).astype(np.float32)  # Few levels make ties.
    query_person = rng.integers(-1, 6, 6)
    gallery_person = rng.integers(-1, 5, 30)
    query_camera = rng.integers(2, size=6)
    gallery_camera = rng.integers(2, size=30)
    precisions = []
    first_ranks = []
    for row, person, camera in zip(matrix, query_person, query_camera, strict=True):
        is_ignored = (gallery_person == -1) | (
            (gallery_person == person) & (gallery_camera == camera)
        )
        order = row.argsort(kind="stable")
        hits = gallery_person[order[~is_ignored[order]]] == person
        if hits.any():
            precisions.append((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
            first_ranks.append(hits.argmax())
    assume(first_ranks)
    result = retrieval_metrics(matrix, query_person, gallery_person, query_camera, gallery_camera)
    assert result["mAP"] == pytest.approx(np.mean(precisions))
    assert result["cmc"] == pytest.approx([np.mean(np.array(first_ranks) <= k) for k in range(50)])
    assert result["queries_without_match"] == 6 - len(first_ranks)


def test_metrics_equal_the_published_ones(shared):
    names = ["query_gallery_distance", "query_id", "gallery_id", "query_cam", "gallery_cam", "CMC"]
    *inputs, cmc = (np.loadtxt(shared / f"data/reid_metrics/{name}.txt") for name in names)
    result = retrieval_metrics(*inputs)
    assert (result["mAP"], result["mAP_trapezoid"]) == pytest.approx((0.665188, 0.640337), abs=1e-6)
    assert result["cmc"] == pytest.approx(cmc[:50])


def test_one_camera_or_none_ignores_only_the_image_itself():
    x = [[1, 0], [1, 0.1], [1, 0.15], [0, 1]]
    person = ["ann", "ann", "bo", "cy"]
    for camera in (None, [1] * 4):
        samples = Embeddings.of(x, person=person, camera=camera)
        result = evaluate(samples, samples)
        assert (result["mAP"], result["rank1"], result["queries_without_match"]) == (0.75, 0.5, 2)
    assert retrieval_metrics(np.array([[1.0, 0]]), ["007"], [7, 8], [1], [1, 1])["mAP"] == 0.5


def test_invalid_distances_raise():
    for matrix, message in [
        ([[np.nan, 0]], "NaN"),
        ([[0.0]], "1 x 2"),
        ([[0.0, 1], [0, 1]], "1 x 2"),
    ]:
        with pytest.raises(InputError, match=message):
            retrieval_metrics(np.array(matrix), [2], [1, 2])


@given(st.integers(1, 700), st.integers(1, 9))
def test_find_topk_indices_equals_topk(width, k):
    block = torch.randn(3, width)
    assert search.find_topk_indices(block, k).equal(block.topk(min(k, width)).indices)


def test_cosine_and_euclidean_distances(embeddings, small_blocks):
    query, gallery = (side.x + 100 for side in embeddings)
    assert_close(
        compute_distances(query, gallery),
        1 - torch.cosine_similarity(query[:, None], gallery, dim=-1),
    )
    assert_close(
        compute_distances(query, gallery, "euclidean"),
        (query[:, None] - gallery).norm(dim=-1),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize(("size", "k1", "k2"), [(240, 20, 6), (240, 5, 1), (240, 3, 9), (2, 20, 6)])
def test_k_reciprocal_equals_its_definition(embeddings, small_blocks, size, k1, k2):
    query, gallery = (side.x[:size] for side in embeddings)
    actual = compute_distances(query, gallery, "k-reciprocal", k1=k1, k2=k2, blend=0.2)
    assert_close(actual, compute_dense_k_reciprocal(query, gallery, k1, k2, 0.2))


def test_k_reciprocal_equals_torchreid(shared):
    reference = np.load(shared / "reference/k_reciprocal.npz")
    actual = compute_distances(reference["query"], reference["gallery"], "k-reciprocal")
    np.testing.assert_allclose(actual, reference["distance"], atol=1e-4)


def test_the_walk_reorders_the_top_and_leaves_the_rest(embeddings, small_blocks):
    query, gallery = (normalize(side.x).double() for side in embeddings)
    orders = compute_distances(
        *embeddings, "walk", top_k=12, alpha=0.8, temperature=7, gated=False
    ).argsort()
    for probe, order in zip(query, orders, strict=True):
        top, rest = (gallery @ probe).argsort(descending=True).split([12, len(gallery) - 12])
        w = (7 * gallery[top] @ gallery[top].T).fill_diagonal_(-torch.inf).softmax(dim=1)
        y = torch.linalg.solve(torch.eye(12) - 0.8 * w, gallery[top] @ probe)
        assert order.equal(torch.cat([top[y.argsort(descending=True)], rest]))


@pytest.mark.parametrize("steps", [None, 2])
def test_the_gated_walk_equals_its_definition(embeddings, small_blocks, steps):
    query, gallery = (normalize(side.x).double() for side in embeddings)
    options = {"top_k": 12, "alpha": 0.8, "temperature": 30, "steps": steps}
    orders = compute_distances(*embeddings, "walk", **options).argsort()
    location, scale = tail = fit_impostor_tail(gallery @ gallery.T, len(gallery))
    threshold = select_walk_threshold(gallery @ gallery.T, tail, len(gallery))
    for probe, order in zip(query, orders, strict=True):
        top = (gallery @ probe).topk(12).indices
        z = (gallery[top] @ gallery[top].T - location) / scale
        w = (0.75 * (z - threshold)).expm1().relu().fill_diagonal_(0)
        w *= 0.8 / (w.sum(dim=1, keepdim=True) + 1)
        y = y0 = (gallery[top] @ probe / scale).exp()
        for _ in range(steps or 200):
            y = w @ y + (1 - w.sum(dim=1)) * y0
        assert order[:12].equal(top[y.argsort(descending=True)])


@pytest.mark.parametrize("num_matches", [0, 10])
def test_the_impostor_tail_is_recovered_despite_matches(num_matches):
    scores = 0.3 + 0.05 * torch.empty(1000, 1000).exponential_()
    scores[:, :num_matches] = 2
    location, scale = fit_impostor_tail(scores.fill_diagonal_(3), gallery_size=5000)
    assert scale == pytest.approx(0.05, rel=0.25)
    assert location == pytest.approx(0.3 + 0.05 * np.log(5000), rel=0.1)


@pytest.mark.parametrize(("num_matches", "expected"), [(0, -1), (1, -1), (8, -2), (30, -3)])
def test_the_threshold_admits_as_many_false_edges_as_matches(num_matches, expected):
    scores = torch.empty(1000, 1000).exponential_()
    scores[:, :num_matches] = 20
    tail = ImpostorTail(np.log(1000), 1.0)
    threshold = select_walk_threshold(scores.fill_diagonal_(30), tail, gallery_size=1000)
    assert threshold == pytest.approx(expected, abs=0.13)


@pytest.mark.parametrize("model", [GroupShuffleWalk, SGGNN])
def test_gating_keeps_rank1_on_sparse_galleries_and_raises_map_on_dense_ones(model):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(150, 32))
    head = model(32, top_k=30)

    def sample(images_per_person):
        person = np.arange(150).repeat(images_per_person)
        return Embeddings.of(centers[person] + rng.normal(0, 0.7, (len(person), 32)), person=person)

    def compute_gain(gallery, metric, **options):
        labels = query.person, gallery.person
        result = retrieval_metrics(distance_blocks(query, gallery, head, **options), *labels)
        return result[metric] - retrieval_metrics(distance_blocks(query, gallery), *labels)[metric]

    query = sample(1)
    assert compute_gain(sample(1), "rank1") > -0.02
    assert compute_gain(sample(2), "rank1") > -0.02
    assert compute_gain(sample(2), "rank1", gated=False) < -0.05
    assert compute_gain(sample(8), "mAP") > 0.02


def test_gated_must_be_a_boolean(embeddings):
    with pytest.raises(InputError, match="gated must be true or false, got 'no'"):
        distance_blocks(*embeddings, "walk", gated="no")


@pytest.mark.parametrize(("size", "k1", "k2"), [(240, 26, 7), (240, 3, 9), (2, 26, 7)])
def test_gnn_and_its_layer_equal_the_dense_definition(embeddings, small_blocks, size, k1, k2):
    query, gallery = (side.x[:size] for side in embeddings)
    x = normalize(torch.cat([query, gallery]))
    cosine = x @ x.T
    ranks = cosine.argsort(descending=True).argsort()
    h = (ranks < k1).float()
    edge_index = (ranks < k2).T.nonzero().t()
    for _ in range(2):
        inputs = h + h.T
        h = normalize((cosine.square() * (ranks < k2)) @ inputs)
        for features in (inputs, inputs.to_sparse()):
            assert_close(GNNRerankConv()(features, edge_index, cosine[*edge_index]).to_dense(), h)
    expected = 1 - 0.8 * h @ h.T - 0.2 * cosine
    actual = compute_distances(query, gallery, "gnn", k1=k1, k2=k2, blend=0.2)
    assert_close(actual, expected[: len(query), len(query) :])


@needs_cuda
@pytest.mark.parametrize("method", ["gnn", "k-reciprocal"])
def test_cuda_distances_equal_cpu_distances(embeddings, small_blocks, monkeypatch, method):
    monkeypatch.setattr(search, "get_default_device", lambda: torch.device("cuda"))
    actual = compute_distances(*embeddings, method)
    monkeypatch.setattr(search, "get_default_device", lambda: torch.device("cpu"))
    assert_close(actual, compute_distances(*embeddings, method))


@pytest.mark.parametrize("method", METHODS)
def test_a_gallery_of_one_image_or_of_duplicates(method):
    for gallery in (torch.ones(1, 4), torch.ones(30, 4)):
        assert compute_distances(torch.ones(2, 4), gallery, method).isfinite().all()


def test_invalid_embeddings_are_reported_by_row():
    x = torch.ones(5, 4)
    for value, message in [(0, "all zero: row 1, 3 "), (torch.nan, "NaN or infinite: row 1, 3 ")]:
        with pytest.raises(InputError, match=message):
            compute_distances(x, x.index_fill(0, torch.tensor([1, 3]), value))
    with pytest.raises(InputError, match="4 channels and gallery has 3"):
        compute_distances(x, x[:, :3])


def test_market1501_metrics(shared):
    files = (shared / f"data/market1501_osnet/{side}.npz" for side in ("query", "gallery"))
    result = evaluate(*files, "k-reciprocal")
    metrics = [scores[key] for scores in (result["cosine"], result) for key in ("mAP", "rank1")]
    assert metrics == pytest.approx([0.7739, 0.9148, 0.8974, 0.9347], abs=5e-4)
