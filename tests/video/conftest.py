from unittest.mock import patch

import pytest

from pyg_skeleton import register_estimator
from tests.video.synthetic_videos import MarkerEstimator


@pytest.fixture(autouse=True)
def register_marker_estimator(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYG_SKELETON_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(MarkerEstimator, "frame_count", 0)
    with patch.dict("pyg_skeleton.video.estimators.registry:_estimators"):
        register_estimator("markers", MarkerEstimator)
        yield
