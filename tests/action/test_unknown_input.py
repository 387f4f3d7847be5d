"""Stillness and unfamiliar motion, on synthetic clips."""

import math
from dataclasses import replace

import pytest
import torch

from pyg_skeleton import SkeletonData, train
from pyg_skeleton.action.inference.posture import measure_motion
from tests.action.test_timelines import concatenate_actions
from tests.support import TINY


def stand_still(clip, frames, noise=0.01):
    pose = clip.to_array()[0, 0]
    return pose + noise * torch.randn(frames, *pose.shape)


def flail_limbs(clip, frames=50):
    """Every joint oscillates on its own, unlike in any class."""
    phases = torch.linspace(0, 4 * math.pi, frames)[:, None, None] + 7 * torch.rand(17, 3)
    return stand_still(clip, frames) + 0.3 * phases.sin()


def test_motion_matches_a_known_value():
    # One of two joints alternates between 1 and 3, so the body size is the RMS of 0.5 and 1.5.
    x = torch.zeros(1, 16, 2, 2)
    x[0, :, 1, 0] = torch.tensor([1.0, 3.0]).repeat_interleave(8)
    assert measure_motion(x * 40 + 9, torch.ones(1, 16, 2)) == pytest.approx(1 / math.sqrt(1.25))
    assert measure_motion(x[:, :, 1:], torch.ones(1, 16, 1)) == math.inf


@pytest.mark.parametrize("noise", [0, 0.01])
def test_stillness_gets_no_segment(trained, motions, noise):
    still = stand_still(motions[0], 600, noise)
    assert trained.timeline(still) == []
    assert trained.timeline(still, keep_unknown=True, threshold=0)
    assert trained.predict(still).unknown == "still"
    stream = trained.stream()
    assert [stream.update(pose) for pose in still[:40]][-1]["0"].unknown == "still"


def test_an_action_between_still_periods_is_the_only_segment(trained, motions):
    kick = concatenate_actions(motions, "kick")
    [segment] = trained.timeline(torch.cat([kick[[0] * 200], kick, kick[[-1] * 200]]))
    assert segment.label == "kick" and 170 < segment.start < 220 < 230 < segment.end < 280


def test_a_short_action_is_kept_although_all_its_windows_are_unfamiliar(
    trained, motions, monkeypatch
):
    classify = type(trained).classify

    def flag_full_windows(recognizer, clips):
        clips = list(clips)
        pairs = zip(clips, classify(recognizer, clips), strict=True)
        return [replace(p, unknown="unfamiliar") if c.num_frames == 50 else p for c, p in pairs]

    monkeypatch.setattr(type(trained), "classify", flag_full_windows)
    wave, kick = concatenate_actions(motions, "wave", "kick").split(50)
    recording = torch.cat([wave[torch.linspace(0, 49, 38).long()], kick])
    assert trained.timeline(recording, window=50)[0].label == "wave"
    assert trained.timeline(wave, window=50) == []


def test_unfamiliar_motion_is_flagged_and_known_motion_is_not(trained, motions):
    predictions = trained.predict(motions.subset("test"))
    assert sum(prediction.is_unknown for prediction in predictions) <= 0.1 * len(predictions)
    unfamiliar = [flail_limbs(clip) for clip in motions[:10]]
    assert {prediction.unknown for prediction in trained.predict(unfamiliar)} == {"unfamiliar"}
    assert trained.timeline(flail_limbs(motions[0], 60)) == []


def test_stillness_is_labeled_if_it_is_a_class(motions, tmp_path):
    waves = [clip for clip in motions.subset("train") if clip.y == 0]
    idles = [SkeletonData.from_array(stand_still(clip, 50), "h36m", y=1) for clip in waves]
    recognizer = train(waves + idles, tmp_path, **TINY | {"epochs": 30})
    for noise in (0, 0.01):
        segments = recognizer.timeline(stand_still(motions[-1], 200, noise))
        assert [segment[1:4] for segment in segments] == [(0, 200, "1")]


def test_flagging_needs_no_second_forward_pass(trained, motions, monkeypatch):
    calls = []
    embed_poses = trained.model.embed_poses
    monkeypatch.setattr(
        type(trained.model), "embed_poses", lambda _, *a: calls.append(1) or embed_poses(*a)
    )
    assert trained.predict(flail_limbs(motions[0])).is_unknown and len(calls) == 1
