import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_rgba

from pyg_skeleton import InputError
from pyg_skeleton.action import Segment
from pyg_skeleton.action.scoring.metrics import compute_timeline_metrics
from pyg_skeleton.action.scoring.plotting import plot_recordings
from pyg_skeleton.action.scoring.recording import FrameScores, ScoredRecording
from pyg_skeleton.cli.report import format_evaluation
from pyg_skeleton.data.time_axis import TimeAxis
from pyg_skeleton.viz import draw_timeline


def create_segments(*rows):
    """Each row is ``(start, end, label)`` or ``(start, end, label, person)``."""
    return [
        Segment((*person, "all")[0], start, end, label, 1) for start, end, label, *person in rows
    ]


def create_recording(events, segments, **fields):
    events, segments = create_segments(*events), create_segments(*segments)
    recording = ScoredRecording("a.csv", None, ["a", "b"], 100, 10.0, TimeAxis(), events, segments)
    return replace(recording, **fields)


def get_class_values(metrics, key):
    return {row["class"]: row[key] for row in metrics["per_class"]}


def list_intervals(rows):
    return [(row["start"], row["end"]) for row in rows]


def test_events_match_one_segment_of_the_same_class_and_person():
    recording = create_recording(
        [(0, 10, "A", "0"), (20, 30, "b", "1"), (40, 60, "a", "0")],
        [(0, 6, "a", "0"), (6, 10, "a", "0"), (20, 30, "b", "0"), (40, 42, "a", "0")],
    )
    metrics = compute_timeline_metrics([recording])
    assert get_class_values(metrics, "recall") == {"a": 0.5, "b": 0}
    assert get_class_values(metrics, "frame_f1") == {"a": 24 / 42, "b": 0}
    assert (metrics["precision"], metrics["frame_accuracy"]) == (1 / 4, 12 / 40)
    assert list_intervals(metrics["missed_events"]) == [(20, 30), (40, 60)]
    assert list_intervals(metrics["false_alarm_segments"]) == [(6, 10), (20, 30), (40, 42)]
    assert metrics["false_alarms_per_hour"] == pytest.approx(3 * 360)


@pytest.mark.parametrize(("annotated", "predicted"), [(["all"] * 2, "01"), ("01", ["all"] * 2)])
def test_scene_is_scored_if_one_side_names_no_person(annotated, predicted):
    def create_rows(persons):
        return [(0, 10, "a", persons[0]), (20, 30, "a", persons[1])]

    recording = create_recording(create_rows(annotated), create_rows(predicted))
    metrics = compute_timeline_metrics([recording])
    assert (metrics["frame_f1"], metrics["event_f1"], metrics["edit_score"]) == (1, 1, 1)


def test_sparse_labels_ignore_unannotated_frames():
    events = [(10, 20, "a"), (30, 40, "a")]
    recording = create_recording(
        events,
        [(0, 45, "a"), (50, 60, "b"), (75, 90, "b")],
        labeled=create_segments(*events, (70, 80, "background")),
    )
    metrics = compute_timeline_metrics([recording])
    assert get_class_values(metrics, "frame_f1") == {"a": 1, "b": 0}
    assert get_class_values(metrics, "f1_at_50") == {"a": 1, "b": 0}
    assert metrics["accuracy_with_background"] == 25 / 30
    [false_alarm] = metrics["false_alarm_segments"]
    assert (false_alarm["start_seconds"], false_alarm["end_seconds"]) == (7.5, 8)
    assert metrics["false_alarms_per_hour"] == pytest.approx(3600 / 3)


@pytest.fixture
def recording_with_scores():
    # The person is present in frames 4 to 7, which the file numbers from 1004.
    values = np.array([[0.9, 0], [0.8, 0], [0.7, 0], [0.1, 0]], np.float32)
    return create_recording(
        [(1004, 1005, "a", "0"), (1006, 1007, "a", "0")],
        [(1004, 1007, "a", "0")],
        time_axis=TimeAxis(1000),
        scores=FrameScores(np.array(["0"] * 4), np.arange(4, 8), values),
    )


def test_folds_are_pooled_by_class_name(recording_with_scores):
    first = recording_with_scores
    scores = first.scores._replace(values=np.array([[0, 0.95]] * 4, np.float32))
    second = replace(first, name="b.csv", class_names=["c", "A"], scores=scores, segments=[])
    metrics = compute_timeline_metrics([first, second])
    assert get_class_values(metrics, "frame_f1") == {"a": 4 / 7, "b": None, "c": None}
    assert metrics["mean_average_precision"] == pytest.approx((2 / 4 * 2 + 3 / 5 + 4 / 7) / 4)
    assert [row["frame_f1"] for row in metrics["per_recording"]] == [4 / 5, 0]


def test_saved_recording_has_the_same_metrics(recording_with_scores, tmp_path):
    annotator_events = {"x": recording_with_scores.events, "y": []}
    recording = replace(recording_with_scores, annotator_events=annotator_events, fps=np.nan)
    recording.save(tmp_path / "a.npz")
    metrics = compute_timeline_metrics([ScoredRecording.load(tmp_path / "a.npz")])
    assert json.loads(json.dumps(metrics, allow_nan=False)) == compute_timeline_metrics([recording])
    (tmp_path / "a.npz").write_text("text")
    with pytest.raises(InputError, match="damaged"):
        ScoredRecording.load(tmp_path / "a.npz")


def test_agreement_pools_all_pairs_of_annotators():
    annotator_events = {
        "x": create_segments((0, 10, "a"), (50, 60, "ignored")),
        "y": create_segments((0, 10, "a")),
        "z": create_segments((5, 10, "a")),
    }
    recording = create_recording([(0, 10, "a")], [(0, 5, "a")], annotator_events=annotator_events)
    metrics = compute_timeline_metrics([recording])
    assert metrics["agreement"]["between_annotators"]["frame_f1"] == 2 * 20 / 50
    assert metrics["agreement"]["model_against_annotators"]["frame_f1"] == 2 * 10 / 40
    assert "annotator vs annotator    80.00%" in format_evaluation(metrics)


def test_report_flags_trained_recordings():
    metrics = compute_timeline_metrics([create_recording([(0, 9, "a")], [], is_trained_on=True)])
    assert "trained on 1 of the recordings" in format_evaluation(metrics)


def test_plot_has_a_panel_per_recording(recording_with_scores, tmp_path):
    plot_recordings([recording_with_scores, create_recording([], [])], tmp_path / "a.svg")
    content = (tmp_path / "a.svg").read_text()
    assert "a.csv, 0" in content and content.count(">annotation<") == 2


def test_colors_depend_only_on_the_classes_and_overlaps_stay_visible():
    def draw_bars(*rows):
        return draw_timeline(create_segments(*rows), class_names="abc").axes[0].patches

    [alone] = draw_bars((0, 5, "c"))
    lower, upper = draw_bars((0, 5, "a"), (3, 8, "c"))
    assert alone.get_facecolor() == upper.get_facecolor() == to_rgba("tab:green")
    assert lower.get_y() + lower.get_height() == pytest.approx(upper.get_y())
