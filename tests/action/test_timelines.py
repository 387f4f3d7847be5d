import csv
import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton import InputError, SkeletonData, evaluate, train
from pyg_skeleton.action.calibration import fit_thresholds
from pyg_skeleton.action.inference.windows import score_windows
from pyg_skeleton.cli import main
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.transforms import Center, Resample
from tests.support import ARM, TINY


def concatenate_actions(motions, *names):
    """Return ``[T, V, C]`` with 50 frames per class name; ``None`` gives frames without a person."""
    test = motions.subset("test")
    clips = {test.class_names[clip.y]: Center()(Resample(50)(clip)).to_array()[0] for clip in test}
    return torch.cat(
        [clips[name] if name else torch.full((50, 17, 3), torch.nan) for name in names]
    )


def get_label_at(segments, person, frame):
    return next(
        (s.label for s in segments if s.person == person and s.start <= frame < s.end), None
    )


@pytest.fixture(scope="module")
def two_person_clip(motions):
    first = concatenate_actions(motions, "wave", None, None, "squat")
    second = concatenate_actions(motions, None, "kick", "squat", None)
    return SkeletonData.from_array(torch.stack([first, second + 9]), "h36m", fps=30)


def test_segments_are_per_person_and_skip_empty_frames(trained, two_person_clip):
    segments = trained.timeline(two_person_clip)
    labels = [
        [get_label_at(segments, person, frame) for frame in (25, 75, 125, 175)] for person in "01"
    ]
    assert labels == [["wave", None, None, "squat"], [None, "kick", "squat", None]]
    assert all(
        s.end_seconds == pytest.approx(s.end / 30) and 0.3 < s.confidence <= 1 for s in segments
    )
    assert (
        trained.timeline(two_person_clip, threshold=1)
        == trained.timeline(np.zeros((99, 17, 3)))
        == []
    )


@pytest.mark.parametrize("fps", [30, None])
def test_online_scores_match_offline_with_shuffled_persons_and_dropped_frames(
    trained, two_person_clip, fps
):
    dropped = [30, 31, 90, 160]
    array = two_person_clip.to_array().index_fill(1, torch.tensor(dropped), torch.nan)
    offline = []
    for person_array in array:
        tracks = Tracks.from_clip(SkeletonData.from_array(person_array, "h36m"))
        windows = score_windows(trained, tracks, 40, 1)
        offline.append({w.end - 1: w.prediction for w in windows if w.end - 1 in tracks.frame})
    stream = trained.stream(fps, window=40)
    comparison_count = 0
    for frame in range(200):
        poses = None if frame in dropped else array[torch.randperm(2), frame]
        online = stream.update(poses, timestamp=7 + frame / 30)
        expected = [predictions[frame] for predictions in offline if frame in predictions]
        if frame >= 39:
            for actual, prediction in zip(online.values(), expected, strict=True):
                assert actual.scores == pytest.approx(prediction.scores, abs=1e-5)
                assert actual.unknown == prediction.unknown
            comparison_count += len(online)
    assert comparison_count > 100 and stream.update(None) == {}


def test_invalid_online_input_raises(trained):
    stream = trained.stream()
    stream.update(np.ones((17, 3)), timestamp=1)
    with pytest.raises(InputError, match="must increase"):
        stream.update(np.ones((17, 3)), timestamp=1)
    with pytest.raises(InputError, match=r"\[persons, 17, 3\]"):
        stream.update(np.ones((18, 3)))
    with pytest.raises(InputError, match="must be finite"):
        stream.update(np.full((17, 3), np.inf))
    with pytest.raises(InputError, match=r"score must have shape \[1, 17\]"):
        stream.update(np.ones((17, 3)), score=np.ones(3))


def test_fitted_threshold_separates_the_classes():
    rare = torch.tensor([0.1, 0.62, 0.78, 0.9])
    scores = torch.stack([1 - rare, rare], dim=1)
    assert fit_thresholds(scores, torch.tensor([0, 0, 1, 1]), "ab")["b"] == 0.7


def test_rare_action_is_detected_against_the_background(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = ["path,label,start_frame,end_frame,fps"]
    for i in range(10):
        x = np.array([(0.0, 0), (1, 0), (2, 0)]) + rng.normal(0, 0.05, (800, 3, 2))
        for start in (100 + 7 * i, 500 + 9 * i):
            x[start : start + 20, 2, 1] += np.sin(np.linspace(0, np.pi, 20))
            rows.append(f"{i}.npy,lift,{start},{start + 20},20")
        np.save(tmp_path / f"{i}.npy", x)
    manifest = tmp_path / "list.csv"
    manifest.write_text("\n".join(rows))
    recognizer = train(
        manifest, tmp_path / "run", layout=ARM, background="rest", **TINY | {"epochs": 8}
    )
    result = evaluate(tmp_path / "run", manifest, timeline=True)
    assert "lift" in recognizer.calibration["thresholds"]
    assert (result["recordings"], result["events"]) == (2, 4) and result["event_f1"] >= 0.8
    assert result["false_alarms_per_hour"] == pytest.approx(result["false_alarms"] * 3600 / 80)
    assert main(["evaluate", str(tmp_path / "run"), "--data", str(manifest), "--timeline"]) == 0
    assert "false alarms per hour" in capsys.readouterr().out


def test_predict_directories_persons_and_timelines(
    trained, motions, two_person_clip, tmp_path, capsys
):
    np.save(tmp_path / "=two.npy", two_person_clip.to_array())
    np.save(tmp_path / "wave.npy", concatenate_actions(motions, "wave"))
    assert [p.sample_id for p in trained.predict(tmp_path)] == [
        str(tmp_path / n) for n in ("=two.npy", "wave.npy")
    ]
    assert trained.timelines(tmp_path, fps=30)[str(tmp_path / "wave.npy")][0].end_seconds > 0
    second = trained.predict(two_person_clip, per_person=True)[1]
    assert second.person == "1" and second.scores == pytest.approx(
        trained.predict(two_person_clip.to_array()[1]).scores, abs=1e-5
    )
    logits = trained.model.forward_head(
        trained.embed([two_person_clip]).to(trained.model.head.weight)
    )
    assert_close(logits.softmax(-1).cpu(), trained.probabilities([two_person_clip]))

    command = [
        "predict",
        str(trained.run.path),
        str(tmp_path / "=two.npy"),
        "--out",
        str(tmp_path / "out/a.csv"),
    ]
    timeline_flags = ["--timeline", "--fps", "30", "--plot", str(tmp_path / "out/a.png")]
    assert main([*command, *timeline_flags, "--json"]) == 0
    segments = json.loads(capsys.readouterr().out)["segments"]
    assert segments[0]["label"] == trained.timeline(two_person_clip)[0].label
    assert main([*command, "--per_person", "--top", "2"]) == 0
    with (tmp_path / "out/a.csv").open() as file:
        assert [(row["person"], row["rank"]) for row in csv.DictReader(file)] == [
            ("0", "1"),
            ("0", "2"),
            ("1", "1"),
            ("1", "2"),
        ]
