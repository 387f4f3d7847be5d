"""Inference uses the frame numbers and timestamps of its input. All recordings are synthetic."""

import tracemalloc

import numpy as np
import pytest
import torch

from pyg_skeleton import InputError, SkeletonData, explain, get_layout, show, train
from pyg_skeleton.viz import draw_timeline
from tests.action.test_timelines import concatenate_actions, get_label_at
from tests.support import TINY, random_clip


def write_table(path, x, **columns):
    names = [f"{joint}_{axis}" for joint in get_layout("h36m").joints for axis in "xyz"]
    rows = np.column_stack([*columns.values(), x.flatten(1).numpy()])
    np.savetxt(path, rows, "%.8g", ",", header=",".join([*columns, *names]), comments="")
    return path


def stream_frames(stream, x, frames, timestamps):
    return [stream.update(x[f], timestamp=t) for f, t in zip(frames, timestamps, strict=True)]


@pytest.fixture(scope="module")
def recording(motions):
    return concatenate_actions(motions, "wave", "squat")


def test_segments_plots_and_attributions_use_the_files_time(trained, recording, tmp_path):
    path = write_table(tmp_path / "a.csv", recording, frame=np.arange(100, 200))
    expected = [
        (s.start + 100, s.end + 100, (s.start + 100) / 25, (s.end + 100) / 25)
        for s in trained.timeline(recording, fps=25)
    ]
    segments = trained.timeline(path, fps=25)
    actual = [(s.start, s.end, s.start_seconds, s.end_seconds) for s in segments]
    assert len(actual) >= 2 and np.allclose(actual, expected)
    assert draw_timeline(segments).axes[0].patches[0].get_x() == pytest.approx(actual[0][2])
    labels = [axes.get_xlabel() for axes in show(path, fps=25).axes]
    assert (labels[0], labels[-1]) == ("frame 100, 4.00 s", "frame 199, 7.96 s")
    explanation = explain(trained, path, fps=25)
    assert explanation.frames == list(range(100, 200, 9))
    assert explanation.seconds == pytest.approx(np.arange(100, 200, 9) / 25)
    assert explanation.draw().axes[0].get_xlabel() == "frame 100, 4.00 s"


@pytest.mark.parametrize("steps", [[3], [1, 4, 2, 2]], ids=["every third", "uneven"])
def test_sampled_frames_predict_like_the_full_rate(trained, recording, tmp_path, steps):
    frames = np.cumsum([0, *steps * (99 // sum(steps))])
    path = write_table(tmp_path / "a.csv", recording[frames], frame=frames)
    timelines = trained.timeline(path), trained.timeline(recording)
    actual, expected = (np.array([get_label_at(s, "0", f) for f in range(100)]) for s in timelines)
    assert (actual[25], actual[75]) == ("wave", "squat") and np.mean(actual == expected) > 0.85

    expected = trained.predict(recording[50:])
    online = stream_frames(trained.stream(30, window=50), recording, frames, frames / 30)[-1]["0"]
    assert (online.sample_id, online.unknown) == ("frame 99", None)
    assert online.scores == pytest.approx(expected.scores, abs=0.05)
    offline = trained.predict(trained.open(path).slice_frames(50, 100))
    assert online.scores == pytest.approx(offline.scores, abs=1e-4)
    estimated = stream_frames(trained.stream(), recording, frames, frames / 30)[-1]["0"]
    assert estimated.label == expected.label


def test_a_long_pause_is_not_interpolated(trained, recording):
    frames = np.array([*range(30), *range(70, 100)])
    results = stream_frames(trained.stream(30, window=50), recording, frames, frames / 30 + 1e9)
    expected = [24 <= frame < 30 or frame >= 94 for frame in frames]
    assert [bool(result) for result in results] == expected


@pytest.mark.parametrize("fps", [30, None])
def test_timestamps_in_milliseconds_raise(trained, recording, fps):
    with pytest.raises(InputError, match="must be in seconds"):
        stream_frames(trained.stream(fps), recording, range(3), [0, 33, 67])
    assert stream_frames(trained.stream(fps), recording, range(60), [-9, *np.arange(59) / 30])[-1]


def test_a_stream_before_its_window_is_full_equals_the_timeline(trained, recording):
    stream = trained.stream(window=60)
    results = [stream.update(pose) for pose in recording[:45]]
    [segment] = trained.timeline(recording[:45], window=60)
    assert not results[28] and results[29]
    assert results[-1]["0"].probability == pytest.approx(segment.confidence, abs=1e-5)


def test_a_stream_applies_the_missing_joint_rule_of_files(trained, recording):
    x = recording[:50] + 5
    x[10::7, 3] = 0
    x[12, 5] = -1
    with_nan = x.where(x > 0, torch.nan)
    stream = trained.stream(window=50)
    online = [stream.update(pose) for pose in x][-1]["0"]
    assert online.scores == pytest.approx(trained.predict(with_nan, max_gap=1).scores, abs=1e-5)


def test_the_frame_rate_of_a_file_wins_over_the_runs(motions, recording, tmp_path):
    recognizer = train(list(motions[:8]), tmp_path / "run", fps=30, **TINY)
    path = write_table(tmp_path / "a.csv", recording, time=np.arange(100) / 60)
    options = {"threshold": 0, "keep_unknown": True, "window": 100}
    assert recognizer.timeline(path, **options)[-1].end_seconds == pytest.approx(100 / 60)
    assert recognizer.timeline(recording, **options)[-1].end_seconds == pytest.approx(100 / 30)
    assert recognizer.timeline(path, fps=10, **options)[-1].end_seconds == pytest.approx(10)


def test_an_array_predicts_like_its_file(tmp_path):
    clips = [random_clip("body25", coords=2, y=index % 2) for index in range(6)]
    recognizer = train(clips, tmp_path / "run", **TINY)
    array = np.random.default_rng(0).random((2, 9, 25, 3)) * (600, 400, 1)
    array[0] = 0
    np.save(tmp_path / "a.npy", array)
    [from_array], [from_file] = (
        recognizer.predict(source, per_person=True) for source in (array, tmp_path / "a.npy")
    )
    assert (
        (from_array.person, from_array.scores)
        == ("1", from_file.scores)
        == (from_file.person, from_array.scores)
    )
    swapped = recognizer.predict(array[..., [1, 0, 2]], channels="yxs")
    assert swapped.scores == from_file.scores
    with pytest.raises(InputError, match="channels does not apply to a clip"):
        recognizer.predict(clips[0], channels="yx")


def write_visitors(path, visit, count, period):
    frames = np.concatenate([period * i + np.arange(len(visit)) for i in range(count)])
    track_ids = np.arange(count).repeat(len(visit))
    return write_table(path, visit.repeat(count, 1, 1), frame=frames, track_id=track_ids)


@pytest.mark.parametrize("per_person", [True, False])
def test_successive_visitors_each_get_a_segment(trained, recording, tmp_path, per_person):
    path = write_visitors(tmp_path / "a.csv", recording[:50], 6, 95)
    segments = trained.timeline(path, max_persons=1, per_person=per_person)
    assert [s.person for s in segments] == (list("012345") if per_person else ["all"] * 6)
    assert [(s.label, s.start // 95, (s.end - 1) // 95) for s in segments] == [
        ("wave", i, i) for i in range(6)
    ]


def test_the_memory_of_a_timeline_follows_the_poses_present(trained, recording, tmp_path):
    """A dense array of these 30 persons in an hour would take 880 MB."""
    path = write_visitors(tmp_path / "a.csv", recording[:50], 30, 3600)
    trained.timeline(SkeletonData.from_array(recording, "h36m"))
    tracemalloc.start()
    segments = trained.timeline(path, stride=12)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(segments) == 30 and peak_bytes < 20e6
