"""Segmentation runs, on synthetic recordings in which each class moves other joints."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_skeleton import InputError, SkeletonData, evaluate, explain, export, load, train
from pyg_skeleton.action import Prediction
from pyg_skeleton.action.inference import frame_model
from pyg_skeleton.action.inference.attribution import compute_mean_adjacency
from pyg_skeleton.action.inference.clock import FrameClock
from pyg_skeleton.action.inference.events import EventDetector
from pyg_skeleton.action.inference.frames import LabelRule
from pyg_skeleton.action.inference.online import KeypointReader
from pyg_skeleton.action.segmentation.targets import create_targets
from pyg_skeleton.cli.main import main
from pyg_skeleton.data.missing import mask_missing_joints
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.segmentation import read_annotated_recordings
from pyg_skeleton.layout import Layout
from pyg_skeleton.models import Segmenter
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.training import Callback

LAYOUT = Layout("star", ["center", "left", "right", "top"], [(0, 1), (0, 2), (0, 3)], root="center")
REST_POSE = np.array([[200, 210], [160, 215], [240, 215], [205, 150]])
MOVING_JOINTS = {"=left": 1, "right": 2}
INTERVALS = [(20, 60, "=left"), (90, 130, "right"), (150, 180, "=left")]
OVERLAPPING_INTERVALS = [(20, 80, "=left"), (50, 130, "right"), (150, 180, "=left")]
SETTINGS = {
    "task": "segmentation",
    "layout": LAYOUT,
    "fps": 25,
    "steps": 50,
    "batch_size": 4,
    "frames": 50,
    "network": {"widths": [4], "temporal_width": 16, "dilations": [1, 2]},
}


def generate_poses(intervals, seed=0, frame_step=1.0):
    """Return ``[T, V, 2]`` poses of 200 frames at 25 fps, sampled every ``frame_step`` frames."""
    times = np.arange(0, 200, frame_step)
    x = REST_POSE + np.random.default_rng(seed).normal(0, 0.3, (len(times), 4, 2))
    for start, end, label in intervals:
        is_active = (start <= times) & (times < end)
        x[:, MOVING_JOINTS[label], 1] -= is_active * (30 + 8 * np.sin(times / 2))
    return x.astype(np.float32)


def write_dataset(directory, intervals, splits=("train", "train", "test"), track=""):
    rows = ["path,start_frame,end_frame,label,split,track"]
    for index, split in enumerate(splits):
        poses = generate_poses(intervals, index)
        np.save(directory / f"{index}.npy", np.stack([poses, poses + 300]) if track else poses)
        rows += [
            f"{index}.npy,{start},{end},{name},{split},{track}" for start, end, name in intervals
        ]
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"


def assert_intervals(segments, expected, scale=1, tolerance=3):
    assert [item.label for item in segments] == [label for _, _, label in expected]
    bounds = np.array([(item.start, item.end) for item in segments]) / scale
    np.testing.assert_allclose(bounds, [item[:2] for item in expected], atol=tolerance)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), INTERVALS)


@pytest.fixture(scope="module")
def causal(manifest, tmp_path_factory):
    settings = SETTINGS | {"causal": True, "smoothing": 0}
    return load(train(manifest, tmp_path_factory.mktemp("run"), **settings).run.path)


@pytest.fixture(scope="module")
def multilabel(tmp_path_factory):
    data = write_dataset(tmp_path_factory.mktemp("data"), OVERLAPPING_INTERVALS)
    return load(train(data, tmp_path_factory.mktemp("run"), **SETTINGS).run.path)


def generate_scene():
    """Return two persons with missing joints. One arrives late, and leaves for a long time."""
    x = np.stack([generate_poses(INTERVALS, 5), generate_poses(OVERLAPPING_INTERVALS, 6) + 300])
    x[0, 30:40, 2] = np.nan
    x[0, 70:72] = np.nan
    x[1, :15] = np.nan
    x[1, 60:150] = np.nan
    return x


def test_a_run_labels_held_out_frames_and_stores_its_metrics(causal, manifest):
    assert causal.class_names == ["background", "=left", "right"]
    # An action remains in the velocity over 4 frames for that long after its end.
    assert_intervals(causal.timeline(generate_poses(INTERVALS, 9)), INTERVALS, tolerance=5)
    assert causal.metrics["split"] == "test"
    assert causal.metrics["frame_f1"] > 0.9
    assert evaluate(causal, manifest)["frame_f1"] == causal.metrics["frame_f1"]
    assert evaluate(causal, manifest, timeline=True, split="all")["overlap"] == 2
    assert causal.predict(generate_poses([(0, 200, "right")])).label == "right"
    assert causal.embed(generate_poses([])).shape == (1, 16)


def test_overlapping_intervals_are_predicted_at_once(multilabel):
    assert multilabel.class_names == ["=left", "right"]
    poses = generate_poses(OVERLAPPING_INTERVALS, 9)
    assert_intervals(multilabel.timeline(poses), OVERLAPPING_INTERVALS)


def test_a_timeline_filters_flicker_but_no_absence(multilabel):
    assert multilabel.config["smoothing"] == 30 / 8
    poses = generate_poses([(20, 100, "right"), (150, 152, "right")], 9)
    poses[60:62] = np.nan
    assert_intervals(multilabel.timeline(poses), [(20, 60, "right"), (62, 100, "right")])
    assert multilabel.predict_frames(poses).probabilities[0, 150:152, 1].max() > 0.5


@pytest.mark.parametrize("fps", [12.5, 60])
def test_another_frame_rate_is_resampled(causal, fps):
    poses = generate_poses(INTERVALS, 9, frame_step=25 / fps)
    assert_intervals(causal.timeline(poses, fps=fps), INTERVALS, scale=fps / 25, tolerance=6)


@pytest.mark.parametrize("run", ["causal", "multilabel"])
def test_chunks_equal_one_forward_pass(run, request, monkeypatch):
    recognizer = request.getfixturevalue(run)
    monkeypatch.setattr(frame_model, "_CHUNK_POSES", 16)
    clip = SkeletonData.from_array(generate_scene(), LAYOUT)
    x, score = clip.poses()
    with torch.no_grad():
        logits = recognizer.model(x.transpose(1, 2), score.mT, torch.zeros(2, dtype=torch.long))
    expected = logits.sigmoid() if run == "multilabel" else logits.softmax(dim=-1)
    expected[~score.any(dim=2)] = torch.nan
    np.testing.assert_allclose(recognizer.predict_frames(clip).probabilities, expected, atol=1e-4)


def test_max_persons_limits_the_persons_of_each_frame(causal):
    tracks = Tracks.from_clip(SkeletonData.from_array(generate_scene(), LAYOUT))
    result = causal.predict_frames(replace(tracks, max_persons=1))
    is_predicted = ~np.isnan(result.probabilities[..., 0])
    assert np.flatnonzero(~is_predicted[0]).tolist() == [70, 71]
    assert not is_predicted[1].any()


@pytest.mark.parametrize("fps", [25, 10, 60])
@pytest.mark.parametrize("per_person", [True, False])
def test_a_causal_stream_equals_the_offline_result(causal, fps, per_person):
    x = generate_scene()
    clip = SkeletonData.from_array(x, LAYOUT, fps=fps)
    expected = causal.predict_frames(clip, per_person=per_person)
    actual = np.full_like(expected.probabilities, np.nan)
    stream = causal.stream(fps, per_person=per_person)
    for frame in range(x.shape[1]):
        for name, prediction in stream.update(x[:, frame], ids=[0, 1]).items():
            actual[expected.person_names.index(name), frame] = list(prediction.scores.values())
    np.testing.assert_allclose(actual, expected.probabilities, atol=1e-4)


def test_a_stream_tracks_persons_after_a_second_one_appears(causal):
    x = generate_scene()[:, :50]
    stream = causal.stream()
    results = [stream.update(x[::-1, frame]) for frame in range(50)]
    assert list(results[0]) == ["0"]
    expected = causal.predict_frames(SkeletonData.from_array(x, LAYOUT)).probabilities[:, -1]
    actual = [list(results[-1][name].scores.values()) for name in "01"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_noncausal_stream_predicts_the_last_frame_of_the_recording_so_far(multilabel):
    poses = generate_poses(OVERLAPPING_INTERVALS)[:70]
    stream = multilabel.stream()
    actual = [stream.update(pose) for pose in poses][-1]["0"]
    expected = multilabel.predict_frames(poses).probabilities[0, -1]
    np.testing.assert_allclose(list(actual.scores.values()), expected, atol=1e-4)


def test_a_stream_emits_the_events_of_the_timeline(causal):
    poses = generate_poses(INTERVALS, 9)[:170]
    stream = causal.stream(debounce=1)
    events = []
    for frame, pose in enumerate(poses):
        stream.update(pose, timestamp=frame / 25)
        events += stream.events
    events += stream.flush()
    expected = []
    for item in causal.timeline(poses):
        expected.append(("start", "0", item.label, item.start, pytest.approx(item.start_seconds)))
        expected.append(("end", "0", item.label, item.end, pytest.approx(item.end_seconds)))
    assert len(events) >= 6
    assert events == expected


@given(st.text("01", max_size=40), st.integers(1, 4))
def test_events_are_debounced(labels, debounce):
    clock = FrameClock(None)
    detector = EventDetector(
        LabelRule(np.zeros(2), np.array([False, True]), False), clock, debounce
    )
    events = []
    for label in labels:
        clock.advance(None)
        events += detector.update({"a": Prediction("", {"none": 0.5, "wave": int(label)})}, None)
    expected = []
    index = 0
    while (index := labels.find("10"[len(expected) % 2] * debounce, index)) >= 0:
        expected.append((["start", "end"][len(expected) % 2], "a", "wave", index, None))
    assert events == expected
    assert len(detector.flush()) == len(expected) % 2


def test_a_clip_model_predicts_frames_and_emits_events(trained, motions):
    clip = motions[0]
    label = trained.predict(clip).label
    result = trained.predict_frames(clip, window=clip.num_frames)
    expected = trained.probabilities([clip]).expand(clip.num_frames, -1)
    np.testing.assert_allclose(result.probabilities[0], expected, atol=1e-3)
    stream = trained.stream(window=clip.num_frames, debounce=2)
    x, score = clip.poses()
    events = []
    for frame in range(clip.num_frames):
        stream.update(x[:, frame], score[:, frame])
        events += stream.events
    events += stream.flush()
    assert [(event.kind, event.label) for event in events[-2:]] == [
        ("start", label),
        ("end", label),
    ]


@given(st.lists(st.sampled_from([0, -1, 0.2, 3, 7, np.nan]), min_size=12, max_size=12))
def test_a_stream_masks_joints_like_a_file(causal, values):
    keypoints = np.array(values, np.float32).reshape(1, 1, 4, 3)
    opener = causal.create_opener(min_score=0.5)
    tensor = torch.from_numpy(keypoints)
    expected = mask_missing_joints(tensor[..., :2], tensor[..., 2], 0.5, LAYOUT.roots)
    torch.testing.assert_close(KeypointReader(opener).mask_joints(keypoints), expected)


@pytest.mark.parametrize("sparse_labels", [False, True])
def test_targets_cover_the_annotated_track(tmp_path, sparse_labels):
    intervals = [(20, 61, "=left"), (60, 130, "right")]  # One frame is no multi-label overlap.
    data = write_dataset(tmp_path, intervals, ["train"], track="1")
    [recording] = read_annotated_recordings(data, LAYOUT, Collecting(), allow_overlap=True)
    targets = create_targets([recording], "none", sparse_labels)
    assert not targets.task.is_multilabel
    assert targets.task.class_names == ["none", "=left", "right"][sparse_labels:]
    [labels] = targets.labels
    assert not labels[recording.tracks.track == 0].any()
    assert labels.sum(axis=0).tolist() == [0 if sparse_labels else 90, 40, 69]


class Interrupt(Callback):
    def on_epoch_end(self, state):
        raise KeyboardInterrupt


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    data = write_dataset(tmp_path, INTERVALS, ["train"] * 4)
    data.write_text(data.read_text().replace(",split", "").replace(",train", ""))
    settings = SETTINGS | {"steps": 4, "val": 0.3, "model": "stgcn"}
    expected = train(data, tmp_path / "a", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "b", callbacks=[Interrupt()], **settings)
    train(data, tmp_path / "b", **settings)
    actual = load(tmp_path / "b")
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())
    assert actual.model.arguments["encoder"] == "stgcn"
    assert (actual.metrics["recordings"], actual.metrics["val"]["recordings"]) == (1, 1)
    assert "val_frame_f1" in (tmp_path / "b" / "log.csv").read_text()


def test_init_keeps_the_weights_and_the_record_of_its_source(causal, manifest, tmp_path):
    data = write_dataset(tmp_path, OVERLAPPING_INTERVALS, ["train"])
    settings = {"task": "segmentation", "steps": 1, "lr": 1e-9, "frames": 50, "batch_size": 4}
    tuned = train(data, tmp_path / "run", init=causal.run.path, **settings)
    assert tuned.task.is_multilabel
    for name, expected in causal.model.backbone.named_parameters():
        torch.testing.assert_close(tuned.model.backbone.get_parameter(name), expected)
    assert evaluate(tuned, manifest, timeline=True, split="all")["overlap"] == 2


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("path,label\n0.npy,a\n1.npy,b", {}, "task='classification'"),
        (
            "path,label,start_frame,end_frame\n0.npy,1.5,0,9\n1.npy,2.25,0,9",
            {},
            "task='regression'",
        ),
        ("path,label,start_frame,end_frame\n0.npy,a,0,9", {"sparse_labels": True}, "two classes"),
        ("path,label,start_frame,end_frame\n0.npy,a,0,9", {"window": 5}, "window does not apply"),
        ("path,label,start_frame,end_frame\n0.npy,a,0,9", {"model": "x"}, "choose from compact"),
        ("path,label,start_frame,end_frame\n0.npy,a,0,9", {"network": {"taps": 5}}, "no argument"),
        ("", {"task": "classification", "causal": True}, "requires task='segmentation'"),
        (
            "path,label,start_frame,end_frame,split\n0.npy,a,0,9,train\n0.npy,b,9,20,test",
            {},
            "different splits",
        ),
    ],
)
def test_invalid_training_input_is_named(tmp_path, rows, settings, message):
    data = write_dataset(tmp_path, INTERVALS)
    data.write_text(rows)
    with pytest.raises(InputError, match=message):
        train(data, tmp_path / "run", **SETTINGS | settings)
    assert not (tmp_path / "run").exists()


def test_invalid_inference_input_is_named(causal, trained, manifest, tmp_path):
    with pytest.raises(InputError, match="window does not apply"):
        causal.timeline(generate_poses([]), window=10)
    with pytest.raises(InputError, match="debounce"):
        causal.stream(debounce=0)
    with pytest.raises(InputError, match="init is a run for classification"):
        train(manifest, tmp_path, init=trained.run.path, **SETTINGS)
    with pytest.raises(InputError, match="frame 999"):
        explain(causal, generate_poses([]), frame=999)


def test_the_command_exports_probabilities(causal, manifest, tmp_path, capsys):
    recording = str(manifest.with_name("2.npy"))
    out = tmp_path / "frames.csv"
    assert main(["predict", str(causal.run.path), recording, "--frames", "--out", str(out)]) == 0
    header, *rows = csv.reader(out.read_text().splitlines())
    assert header == ["file", "person", "frame", "seconds", "background", "'=left", "right"]
    assert rows[50][:4] == [recording, "0", "50", "2.0"]
    expected = causal.predict_frames(recording).probabilities[0]
    np.testing.assert_allclose(np.array(rows)[:, 4:].astype(float), expected, atol=1e-6)
    capsys.readouterr()
    assert main(["predict", str(causal.run.path), recording, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["segments"]) == len(causal.timeline(recording))


def test_explain_attributes_a_frame_to_the_joint_that_moves(causal):
    explanation = explain(causal, generate_poses(INTERVALS, 9), frame=95)
    assert explanation.label == "right"
    assert explanation.frames[-1] == 95
    assert explanation.weights.sum(dim=(0, 1)).argmax() == MOVING_JOINTS["right"]


def test_the_explained_graph_has_no_edge_at_a_landmark():
    layout = Layout("arena", ["corner", "nose", "tail"], [(1, 2)], root=["corner", "nose"])
    graph = compute_mean_adjacency(Segmenter(layout, 2, 2, geometry={"landmarks": [0]}))
    assert (graph > 0).int().tolist() == [[0, 0, 0], [0, 1, 1], [0, 1, 1]]


def test_onnx_equals_predict_frames(causal, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert export(causal, tmp_path / "model.onnx")["fps"] == 25
    x = generate_scene()
    inputs = {"keypoints": x[None], "score": np.ones((1, *x.shape[:-1]), np.float32)}
    [actual] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    expected = causal.predict_frames(SkeletonData.from_array(x, LAYOUT)).probabilities
    np.testing.assert_allclose(actual[0], np.nan_to_num(expected), atol=1e-4)
