import json

import numpy as np
import pytest
import torch

from pyg_skeleton import (
    InputError,
    cross_validate,
    evaluate,
    extract_poses,
    info,
    load,
    read,
    train,
)
from pyg_skeleton.recipes import Reading
from tests.action.test_import import build_dense_stgcn, convert_to_pyskl, import_and_load
from tests.support import TINY
from tests.video.synthetic_videos import (
    HEIGHT,
    WIDTH,
    MarkerEstimator,
    create_poses,
    draw_poses,
    write_class_videos,
    write_video,
)


@pytest.fixture
def videos(tmp_path):
    return write_class_videos(tmp_path / "videos")


def test_a_run_remembers_its_estimator_and_each_video_is_extracted_once(videos, tmp_path):
    manifest = tmp_path / "labels.csv"
    (videos / "README.md").write_text("Synthetic.")
    train(videos, tmp_path / "run", estimator="markers", **TINY)
    frame_count = MarkerEstimator.frame_count
    assert frame_count == 2 * (10 + 11 + 12 + 13)
    assert len(load(tmp_path / "run").predict(videos)) == 8
    assert evaluate(tmp_path / "run", manifest, split="all")["clips"] == 8
    cross_validate(manifest, tmp_path / "folds", estimator="markers", **TINY)
    assert MarkerEstimator.frame_count == frame_count


def test_a_run_on_extracted_poses_predicts_videos(videos, tmp_path):
    extract_poses(videos, tmp_path / "poses", "markers", sample_fps=15)
    recognizer = train(tmp_path / "labels.csv", tmp_path / "run", **TINY)
    sources = [videos / "fall/01.mp4", tmp_path / "poses/fall/01.npz"]
    assert torch.equal(*(recognizer.probabilities([source]) for source in sources))
    assert info(tmp_path / "labels.csv", estimator="markers")["clips"] == 8

    config_path = tmp_path / "run/config.json"
    config = json.loads(config_path.read_text())
    config["reading"]["estimator"] = "tests.video.synthetic_videos.MarkerEstimator"
    config_path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="unknown estimator"):
        load(tmp_path / "run").predict(sources[0])


def test_segmentation_trains_on_annotated_videos(videos, tmp_path):
    rows = [f"videos/fall/0{index}.mp4,fall,0.1s,0.3s" for index in range(4)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,start,end", *rows]))
    extract_poses(videos / "fall", videos / "fall", "markers")
    run = train(tmp_path / "labels.csv", tmp_path / "run", task="segmentation", steps=1, frames=8)
    assert len(run.timelines(videos)) == 8


@pytest.mark.parametrize("name", ["videos/fall/00.mp4", "videos", "labels.csv"])
def test_a_video_without_an_estimator_names_the_choices(videos, tmp_path, name):
    with pytest.raises(InputError, match=r"needs a pose estimator.*vitpose.*metrics to Google"):
        info(tmp_path / name)


def test_another_estimator_does_not_inherit_the_weights():
    options = Reading(estimator="mediapipe", estimator_weights="a.task", sample_fps=10)
    assert options.with_overrides({}) == options
    expected = Reading(estimator="vitpose", sample_fps=10)
    assert options.with_overrides({"estimator": "vitpose"}) == expected


def test_an_imported_pyskl_checkpoint_classifies_a_video(tmp_path):
    poses = create_poses(100, velocity=(0, 0))
    poses[..., 0] += np.arange(100)[:, None] // 2
    video = write_video(tmp_path / "a.mp4", draw_poses(poses))
    dense = build_dense_stgcn("coco17")
    recognizer = import_and_load(tmp_path, convert_to_pyskl(dense, "fc_cls"))
    x = torch.zeros(2, 100, 17, 3)
    x[0, ..., :2] = torch.tensor(2 * poses[0] / (WIDTH, HEIGHT) - 1)
    x[0, ..., 2] = 1
    expected = dense(x.permute(3, 1, 2, 0)[None]).softmax(-1)
    actual = recognizer.probabilities([read(video, estimator="markers")])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    prediction = recognizer.predict(video, estimator="markers")
    assert prediction.label == recognizer.class_names[expected.argmax()]
