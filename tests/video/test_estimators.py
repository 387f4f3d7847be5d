"""ViTPose is compared with transformers' documented pipeline, on tiny models with random weights."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from PIL import Image

from pyg_skeleton import InputError
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.estimators.mediapipe import MediaPipeEstimator, _drop_duplicates
from pyg_skeleton.video.estimators.vitpose import VitPoseEstimator

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 80, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def save_detector(transformers, directory):
    size = {"height": 32, "width": 32}
    config = transformers.YolosConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=[32, 32],
        num_detection_tokens=8,
        initializer_range=0.3,
        id2label={0: "chair", 1: "person"},
    )
    model = transformers.YolosForObjectDetection(config).eval()
    model.class_labels_classifier.layers[-1].bias.data[:] = torch.tensor([0, 9, 0])
    model.bbox_predictor.layers[-1].weight.data *= 0.3
    model.bbox_predictor.layers[-1].bias.data[2:] = -2
    torch.nn.init.normal_(model.vit.embeddings.detection_tokens, std=3)
    processor = transformers.YolosImageProcessor(size=size)
    for item in model, processor:
        item.save_pretrained(directory)
    return model, processor


def save_vitpose(transformers, directory, num_experts=1):
    backbone = transformers.VitPoseBackboneConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        out_indices=[1],
        num_experts=num_experts,
        part_features=4,
    )
    config = transformers.VitPoseConfig(backbone_config=backbone, num_labels=17)
    model = transformers.VitPoseForPoseEstimation(config).eval()
    processor = transformers.VitPoseImageProcessor()
    for item in model, processor:
        item.save_pretrained(directory)
    return model, processor


@pytest.mark.parametrize("num_experts", [1, 3])
@torch.no_grad()
def test_vitpose_matches_the_documented_pipeline(transformers, tmp_path, num_experts):
    detector, detector_processor = save_detector(transformers, tmp_path / "detector")
    model, processor = save_vitpose(transformers, tmp_path / "pose", num_experts)
    image = Image.fromarray(IMAGE)
    outputs = detector(**detector_processor(images=image, return_tensors="pt"))
    [result] = detector_processor.post_process_object_detection(outputs, 0.5, [(48, 80)])
    boxes = result["boxes"][result["scores"].argsort(descending=True, stable=True)].numpy()
    boxes[:, 2:] -= boxes[:, :2]
    inputs = processor(image, boxes=[boxes], return_tensors="pt")
    outputs = model(**inputs, dataset_index=torch.zeros(len(boxes), dtype=torch.long))
    [results] = processor.post_process_pose_estimation(outputs, boxes=[boxes])
    expected = np.stack([np.c_[item["keypoints"], item["scores"]] for item in results])

    options = Reading(estimator_weights=tmp_path / "pose", detector=tmp_path / "detector")
    poses = VitPoseEstimator(options).estimate(IMAGE, 0)
    assert len(poses) > 1
    for pose in poses:  # Overlapping boxes are suppressed.
        assert np.abs(expected - pose).max(axis=(1, 2)).min() < 0.05


def test_pickled_weights_are_not_loaded(transformers, tmp_path):
    model, _ = save_vitpose(transformers, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"cannot load .*safetensors"):
        VitPoseEstimator(Reading(estimator_weights=tmp_path))


def test_mediapipe_landmarks_become_pixels_of_the_frame(tmp_path, monkeypatch, caplog):
    """MediaPipe is mocked, since it would send usage metrics."""
    mediapipe = MagicMock()
    monkeypatch.setitem(sys.modules, "mediapipe", mediapipe)
    landmarker = mediapipe.tasks.vision.PoseLandmarker.create_from_options.return_value
    landmarks = [SimpleNamespace(x=0.5, y=0.25, visibility=0.75)] * 33
    landmarker.detect_for_video.return_value.pose_landmarks = [landmarks]
    landmarker.detect.return_value.pose_landmarks = [landmarks]
    (tmp_path / "a.task").touch()
    estimator = MediaPipeEstimator(Reading(estimator_weights=tmp_path / "a.task"))
    assert "usage metrics to Google" in caplog.text
    assert estimator.estimate(IMAGE, 0).tolist() == [[[40, 12, 0.75]] * 33]
    estimator.detector = SimpleNamespace(detect_boxes=lambda _: np.array([[50.0, 10, 70, 30]]))
    assert estimator.estimate(IMAGE, 1).tolist() == [[[60, 13.5, 0.75]] * 33]


def test_mediapipe_reports_a_person_in_two_crops_once():
    pose = np.random.default_rng(0).uniform(0, 100, (33, 3))
    assert np.array_equal(
        _drop_duplicates(np.stack([pose, pose + 2, pose + 50])), [pose, pose + 50]
    )
    assert not len(_drop_duplicates(np.empty((0, 33, 3))))


def test_mediapipe_requires_weights():
    with pytest.raises(InputError, match=r"pose_landmarker_full\.task"):
        MediaPipeEstimator(Reading())
