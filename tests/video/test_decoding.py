import numpy as np
import pytest

from pyg_skeleton import InputError
from pyg_skeleton.video.decoding import decode_frames, probe_video
from tests.video.synthetic_videos import write_video

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 16, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_frames_are_rotated_and_mirrored_as_displayed(tmp_path, rotation, hflip):
    path = write_video(tmp_path / "a.mov", IMAGES, rotation=rotation, hflip=hflip)
    expected = np.rot90(IMAGES, rotation // 90, axes=(1, 2))
    expected = expected[:, :, ::-1] if hflip else expected
    assert np.array_equal([frame.to_image() for frame in decode_frames(path)], expected)
    assert probe_video(path) == pytest.approx((expected.shape[2], expected.shape[1], 30, 12))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_timestamps_follow_a_variable_frame_rate(tmp_path, suffix):
    times = np.cumsum([0, *[0.02] * 5, *[0.1] * 6])
    frames = list(decode_frames(write_video(tmp_path / f"a{suffix}", IMAGES, times)))
    assert [frame.number for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_truncated_video_yields_its_intact_frames(tmp_path, name, options):
    path = write_video(tmp_path / name, IMAGES, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    images = [frame.to_image() for frame in decode_frames(path)]
    assert 6 <= len(images) < 12
    assert np.array_equal(images[:6], IMAGES[:6])


def test_a_playlist_does_not_open_other_files(tmp_path):
    write_video(tmp_path / "other.mkv", IMAGES)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(InputError, match=r"a\.mp4: damaged or unsupported video"):
        probe_video(tmp_path / "a.mp4")


def test_a_missing_video_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"a\.mp4: no such file"):
        probe_video(tmp_path / "a.mp4")
