import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pyg_skeleton import reid
from pyg_skeleton.reid import Embeddings


@pytest.mark.parametrize("method", reid.METHODS)
def test_unknown_does_not_depend_on_top(embeddings, method):
    query, gallery = embeddings
    expected = (1 - cdist(query.x, gallery.x, "cosine")).max(axis=1) < 0.75
    assert 0 < expected.sum() < len(query)
    best, complete = (reid.rank(query, gallery, method, top=k, threshold=0.75) for k in (1, 999))
    assert [result["unknown"] for result in best] == expected.tolist()
    assert [result["matches"] for result in best] == [result["matches"][:1] for result in complete]


def test_open_set_metrics_equal_a_sweep_over_thresholds(embeddings):
    query = embeddings[1]
    # Persons from 25 on are not enrolled: their images are junk.
    person = np.where(embeddings[0].person < 25, embeddings[0].person, -1)
    gallery = Embeddings.of(embeddings[0].x, person=person, camera=embeddings[0].camera)
    impostor_scores = []
    identified_scores = []
    for index, row in enumerate(1 - cdist(query.x, gallery.x, "cosine")):
        label = query.person[index]
        entries = [
            (score, other == label)
            for score, other, camera in zip(row, person, gallery.camera, strict=True)
            if other != -1 and (other, camera) != (label, query.camera[index])
        ]
        impostor_scores.append(max(score for score, is_match in entries if not is_match))
        if any(is_match for _, is_match in entries):
            score, is_match = max(entries)
            identified_scores.append(score if is_match else -1)

    metrics = reid.evaluate(query, gallery)["open_set"]
    assert [item["false_accept_rate"] for item in metrics] == [0.01, 0.1]
    for item in metrics:
        # The unseen search counts as one more false accept.
        threshold = min(
            score
            for score in impostor_scores
            if (np.greater(impostor_scores, score).sum() + 1) / 241 <= item["false_accept_rate"]
        )
        assert item["threshold"] == pytest.approx(threshold, abs=1e-6)
        assert item["identification_rate"] == np.greater(identified_scores, threshold).mean() > 0
