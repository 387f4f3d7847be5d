"""Overlays on synthetic videos. The decoded pixels are compared with the poses."""

import json

import av
import numpy as np
import pytest
from PIL import ImageColor

from pyg_skeleton import InputError, Layout, SkeletonData, train
from pyg_skeleton.action import MultilabelPrediction, RegressionPrediction, Segment, predict_files
from pyg_skeleton.action.inference.overlay import save_overlay
from pyg_skeleton.cli import main
from pyg_skeleton.video import PoseEstimator, register_estimator
from pyg_skeleton.video.pose_file import write_pose_file
from pyg_skeleton.viz import overlay
from tests.support import TINY
from tests.video.synthetic_videos import write_video

LAYOUT = Layout("bar", ["center", "left", "right"], [(0, 1), (0, 2)], root="center")
WIDTH = 321
HEIGHT = 241
TIMES = np.arange(13) / 30


def compute_poses(times):
    """Return ``[T, V, 2]`` pixels of a subject who moves 10 pixels in 1/30 s."""
    return np.array([[80, 150], [50, 190], [110, 190]]) + times[:, None, None] * [300, 0]


def write_gray_video(path, times=TIMES, rotation=0):
    shape = (WIDTH, HEIGHT, 3) if rotation else (HEIGHT, WIDTH, 3)
    return write_video(path, [np.full(shape, 128, np.uint8)] * len(times), times, rotation=rotation)


def decode_video(path):
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], [f.to_ndarray(format="rgb24") for f in frames]


def has_color(image, point, color):
    x, y = np.round(point).astype(int)
    return np.abs(image[y, x] - np.array(ImageColor.getrgb(color))).max() < 60


def assert_joints_drawn(path, expected_times):
    times, images = decode_video(path)
    np.testing.assert_allclose(times, expected_times, atol=1e-4)
    assert images[0].shape[1] == WIDTH + 1
    for image, (_, left, right) in zip(images, compute_poses(expected_times), strict=True):
        assert has_color(image, left, "#0072b2")
        assert has_color(image, right, "#e07b00")
        assert has_color(image, np.add(right, (0, 10)), "gray")


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    poses = [compute_poses(TIMES * (index - 4)) + 500 for index in range(8)]
    clips = [SkeletonData.from_array(x, LAYOUT, y=index // 4) for index, x in enumerate(poses)]
    return train(clips, tmp_path_factory.mktemp("overlay") / "run", **TINY | {"epochs": 1})


@pytest.fixture
def recording(tmp_path):
    write_gray_video(tmp_path / "take.mp4")
    np.save(tmp_path / "take.npy", compute_poses(TIMES))
    return tmp_path / "take.npy"


@pytest.mark.parametrize("scale", [(1, 1), (WIDTH, HEIGHT)], ids=["pixels", "normalized"])
def test_command_finds_the_video_beside_the_poses(recognizer, recording, scale, capsys):
    np.save(recording, compute_poses(TIMES) / scale)
    out = recording.with_name("out.mp4")
    options = ["--overlay", str(out), "--image_size", f"[{WIDTH},{HEIGHT}]", "--json"]
    assert main(["predict", str(recognizer.run.path), str(recording), *options]) == 0
    assert json.loads(capsys.readouterr().out)["overlay"] == str(out)
    assert_joints_drawn(out, TIMES)
    content = out.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize(("stride", "rotation"), [(1, 90), (3, 0)])
def test_variable_frame_rate_and_sampled_poses(recognizer, tmp_path, stride, rotation):
    times = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 13, 14]) / 30
    video = write_gray_video(tmp_path / "video.mp4", times, rotation)
    write_extracted_poses(tmp_path / "poses.npz", video, times, stride)
    predict_files(recognizer, tmp_path / "poses.npz", overlay=tmp_path / "out.mp4")
    assert_joints_drawn(tmp_path / "out.mp4", times)


class ClockEstimator(PoseEstimator):
    layout = LAYOUT

    def estimate(self, image, time):
        return np.dstack([compute_poses(np.array([time])), np.ones((1, 3))])


def test_a_timeline_is_drawn_from_a_video(recognizer, tmp_path):
    register_estimator("clock", ClockEstimator)
    video = write_gray_video(tmp_path / "video.mp4")
    options = {"estimator": "clock", "sample_fps": 10, "keep_unknown": True, "threshold": 0}
    result = predict_files(
        recognizer, video, timeline=True, overlay=tmp_path / "out.mp4", **options
    )
    assert_joints_drawn(tmp_path / "out.mp4", TIMES)
    [segment] = result["segments"]
    color = ["#1f77b4", "#ff7f0e"][recognizer.class_names.index(segment["label"])]
    assert has_color(decode_video(tmp_path / "out.mp4")[1][0], (200, HEIGHT + 11), color)


def write_extracted_poses(path, video, times, stride):
    numbers = np.arange(0, len(times), stride)
    poses = compute_poses(times[numbers])
    arrays = {"keypoints": poses, "scores": np.ones(poses.shape[:2]), "track": 0 * numbers}
    arrays |= {"frame": numbers, "time": times[numbers]}
    metadata = {"layout": LAYOUT.to_dict(), "image_size": [WIDTH, HEIGHT], "fps": 30}
    write_pose_file(path, video, arrays, metadata)


def test_a_segment_has_a_timeline_bar_and_a_caption_in_its_frames(recognizer, recording):
    out = recording.with_name("out.mp4")
    segments = [Segment("all", 4, 9, recognizer.class_names[1], 1.0)]
    save_overlay(recognizer, recording, out, segments, recording.with_suffix(".mp4"))
    _, images = decode_video(out)
    expected = [4 <= index < 9 for index in range(len(TIMES))]
    assert [has_color(image, (4, 7), "#ff7f0e") for image in images] == expected
    centers = np.linspace(WIDTH // 4, WIDTH, 2 * len(TIMES) + 1)[1::2]
    assert [has_color(images[0], (x, HEIGHT + 8), "#ff7f0e") for x in centers] == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (MultilabelPrediction("", {"0": 0.6, "1": 0.9}), ["1 90%", "0 60%"]),
        (MultilabelPrediction("", {"0": 0.1, "1": 0.2}), ["no label"]),
        (RegressionPrediction("", {"age": 31.5}, "0"), ["age = 31.5"]),
    ],
)
def test_labels_and_values_are_rendered(recognizer, recording, monkeypatch, result, expected):
    texts = []
    render_text = overlay._render_text
    monkeypatch.setattr(
        overlay,
        "_render_text",
        lambda text, *style: texts.append(text) or render_text(text, *style),
    )
    video = recording.with_suffix(".mp4")
    save_overlay(recognizer, recording, recording.with_name("out.mp4"), [result], video)
    assert texts[-len(expected) - 2 :] == ["person 0", *expected, "0.4 s"]


def test_a_label_uses_a_fallback_font_for_missing_glyphs(monkeypatch):
    # Matplotlib ships both fonts, and only the second has circled letters.
    monkeypatch.setattr("pyg_skeleton.viz.figures._FONTS", ["DejaVu Sans", "STIXGeneral"])
    first, second = (overlay._render_text(letter, "red", 20, 28) for letter in "ⒶⒷ")
    assert first.tobytes() != second.tobytes()  # Missing glyphs are all the same box.


def test_invalid_arguments_write_nothing(recognizer, recording):
    video = recording.with_suffix(".mp4")
    content = video.read_bytes()
    with pytest.raises(InputError, match="also an input"):
        predict_files(recognizer, recording, overlay=video)
    with pytest.raises(InputError, match=r"must end in \.mp4"):
        predict_files(recognizer, recording, overlay=video.with_suffix(".avi"))
    with pytest.raises(InputError, match="requires one recording"):
        predict_files(recognizer, [recording] * 2, overlay=video.with_stem("out"))
    other = recording.rename(recording.with_stem("other"))
    with pytest.raises(InputError, match="one video named other"):
        predict_files(recognizer, other, overlay=video.with_stem("out"))
    assert video.read_bytes() == content
    assert sorted(video.parent.iterdir()) == [other, video]
