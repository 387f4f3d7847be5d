import json
import os
import weakref

import numpy as np
import pytest

from pyg_skeleton import InputError, extract_poses, read
from pyg_skeleton.cli import main
from pyg_skeleton.video.pose_file import find_video
from tests.video.synthetic_videos import (
    HEIGHT,
    WIDTH,
    MarkerEstimator,
    create_poses,
    draw_poses,
    write_video,
)

POSES = np.concatenate([create_poses(), create_poses(velocity=(-1, 1), left=70)])


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "videos/a.MP4", draw_poses(POSES), fps=25)


def read_sorted_poses(path, **options):
    poses = read(path, **options).poses()[0].numpy()
    return poses[poses[:, -1, 0, 0].argsort()]


def test_a_rotated_video_gives_tracked_poses_and_its_metadata(tmp_path):
    images = np.rot90(draw_poses(POSES), axes=(1, 2)).copy()
    video = write_video(tmp_path / "a.mov", images, fps=25, rotation=-90)
    [path] = extract_poses(video, tmp_path / "poses", "markers")
    clip = read(path)
    assert (clip.layout.name, clip.image_size, float(clip.fps)) == ("coco17", (WIDTH, HEIGHT), 25)
    assert np.array_equal(read_sorted_poses(path), POSES)
    assert find_video(path) == video
    assert list(path.parent.iterdir()) == [path]


def test_frames_without_a_person_keep_their_time(tmp_path):
    poses = create_poses()
    poses[:, [0, 1, 6, 11]] = 0
    video = write_video(tmp_path / "a.mp4", draw_poses(poses))
    assert np.array_equal(read_sorted_poses(video, estimator="markers"), poses)


def test_a_video_without_a_person_gives_an_empty_clip(tmp_path):
    video = write_video(tmp_path / "a.mp4", draw_poses(0 * POSES))
    clip = read(video, estimator="markers")
    assert (clip.num_persons, clip.num_frames) == (0, 12)


def test_a_variable_frame_rate_is_resampled_by_timestamp(tmp_path):
    poses = create_poses(20)
    frames = np.array([*range(12), 13, 15, 17, 19])
    video = write_video(tmp_path / "a.mp4", draw_poses(poses[:, frames]), times=frames / 30)
    assert read_sorted_poses(video, estimator="markers") == pytest.approx(poses, abs=1e-3)


def test_sampled_frames_are_interpolated_to_the_last_frame(video):
    poses = read_sorted_poses(video, estimator="markers", sample_fps=8)
    assert MarkerEstimator.frame_count == len([0, 3, 6, 9, 11])
    assert poses == pytest.approx(POSES, abs=1e-3)


@pytest.mark.parametrize("size_change", [0, -5, -300, 1000])
def test_an_interrupted_extraction_resumes(video, tmp_path, monkeypatch, size_change):
    monkeypatch.setattr(MarkerEstimator, "interrupt_at", 8)
    with pytest.raises(KeyboardInterrupt):
        extract_poses(video, tmp_path / "poses", "markers")
    [journal] = (tmp_path / "poses").iterdir()
    os.truncate(journal, journal.stat().st_size + size_change)
    monkeypatch.setattr(MarkerEstimator, "interrupt_at", None)
    [path] = extract_poses(video, tmp_path / "poses", "markers")
    assert MarkerEstimator.frame_count <= 12 + 2
    assert np.array_equal(read_sorted_poses(path), POSES)


def test_a_finished_video_is_skipped_and_a_changed_one_needs_overwrite(video, tmp_path):
    for _ in range(2):
        [path] = extract_poses(video, tmp_path, "markers")
    assert MarkerEstimator.frame_count == 12
    write_video(video, draw_poses(POSES[:1]))
    with pytest.raises(InputError, match=r"a\.npz exists.*overwrite"):
        extract_poses(video, tmp_path, "markers")
    assert read(path).num_persons == 2
    extract_poses(video, tmp_path, "markers", overwrite=True)
    assert read(path).num_persons == 1


def test_the_cache_depends_on_the_weights_and_the_version(video, tmp_path, monkeypatch):
    weights = tmp_path / "weights"

    def count_estimated_frames():
        MarkerEstimator.frame_count = 0
        read(video, estimator="markers", estimator_weights=weights)
        return MarkerEstimator.frame_count

    weights.write_text("first")
    assert [count_estimated_frames(), count_estimated_frames()] == [12, 0]
    weights.write_text("second")
    assert count_estimated_frames() == 12
    monkeypatch.setattr(MarkerEstimator, "version", 2)
    assert count_estimated_frames() == 12


def test_images_are_not_retained(video, monkeypatch):
    references = []

    def estimate(self, image, time):
        assert not any(reference() is not None for reference in references)
        references.append(weakref.ref(image))
        return np.ones((1, 17, 3))

    monkeypatch.setattr(MarkerEstimator, "estimate", estimate)
    assert read(video, estimator="markers").num_frames == len(references) == 12


def test_the_command_mirrors_directories_and_continues_after_a_bad_video(video, tmp_path, capsys):
    write_video(video.parent / "z/b.mkv", draw_poses(POSES))
    bad_video = video.with_name("broken.mp4")
    bad_video.write_bytes(video.read_bytes()[:500])
    command = ["extract", str(video.parent), "--estimator", "markers", "--out", str(tmp_path)]
    assert main(command) == 2
    assert "failed to extract 1 of 3 videos" in capsys.readouterr().err
    assert MarkerEstimator.frame_count == 24
    bad_video.unlink()
    assert main([*command, "--json"]) == 0
    files = json.loads(capsys.readouterr().out)["files"]
    assert files == [str(tmp_path / "a.npz"), str(tmp_path / "z/b.npz")]


def test_videos_with_one_stem_are_refused(video, tmp_path):
    write_video(video.with_suffix(".mkv"), draw_poses(POSES))
    with pytest.raises(InputError, match="would both write"):
        extract_poses(video.parent, tmp_path, "markers")


def test_a_wrong_output_shape_names_the_estimator(video, monkeypatch):
    monkeypatch.setattr(MarkerEstimator, "estimate", lambda *_: np.ones((17, 3)))
    with pytest.raises(InputError, match=r"markers must return shape \[persons, 17, 3\]"):
        read(video, estimator="markers")
