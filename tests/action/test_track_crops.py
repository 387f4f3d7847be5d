"""Short tracks are cropped, with the results of one dense forward pass."""

import numpy as np
import pytest
import torch

from pyg_skeleton.action.inference.frame_model import FrameModel
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.models import Segmenter
from tests.support import ARM, perturb_parameters


@pytest.mark.parametrize("social", [False, True])
@pytest.mark.parametrize("settings", [{}, {"causal": True}, {"encoder": "stgcn"}])
def test_cropped_tracks_equal_a_dense_forward_pass(social, settings):
    model = Segmenter(
        ARM, 2, 3, geometry={"social": social}, widths=[4], temporal_width=8, **settings
    )
    perturb_parameters(model).eval()
    spans = [(0, 20), (15, 50), (50, 51), (70, 140), (130, 150), (200, 230), (370, 400)]
    x = torch.randn(len(spans), 400, 3, 2)
    score = torch.zeros(len(spans), 400, 3)
    for person, (start, end) in enumerate(spans):
        score[person, start:end] = 1
    score[3, 90:100] = 0
    clip = SkeletonData.from_poses(x, score, ARM)
    x, score = clip.poses()
    with torch.no_grad():
        dense = model(x.transpose(1, 2), score.mT, torch.zeros(len(spans), dtype=torch.long))

    pose_counts = []
    model.register_forward_hook(lambda _, __, out: pose_counts.append(out[..., 0].numel()))
    blocks = FrameModel(model, None, None)._iterate_blocks(Tracks.from_clip(clip), model)
    persons, frames, values = map(np.concatenate, zip(*blocks, strict=True))
    assert len(values) == score.any(dim=2).sum()
    np.testing.assert_allclose(values, dense.numpy()[persons, frames], atol=1e-3, rtol=1e-3)
    assert sum(pose_counts) < len(spans) * 400 / 2
