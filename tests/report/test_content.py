"""The content of reports, compared with stored predictions and with evaluate."""

import csv
import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_skeleton import InputError, SkeletonData, evaluate, load, write_report
from pyg_skeleton.action.report.clips import ClipResults
from pyg_skeleton.action.report.videos import VideoFinder
from pyg_skeleton.cli import main
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.viz.report.encoding import encode_integers, encode_poses
from pyg_skeleton.viz.report.page import count_bytes, format_file_name
from tests.report.support import (
    CLASSES,
    FRAME_COUNT,
    INTERVALS,
    LAYOUT,
    create_clips,
    decode_integers,
    generate_poses,
    read_content,
)


def read_predictions(directory):
    with (directory / "predictions.csv").open(encoding="utf-8") as file:
        return [
            {key: cell.removeprefix("'") for key, cell in row.items()}
            for row in csv.DictReader(file)
        ]


def create_content(run, data, directory, **arguments):
    write_report(run, data, directory / "report.html", **arguments)
    return read_content(directory / "report.html")


def count_cells(content):
    matrix = content["matrix"]
    return {
        (matrix["rows"][cell["row"]], matrix["columns"][cell["column"]]): cell["count"]
        for cell in matrix["cells"]
    }


def list_error_names(content):
    examples = content["matrix"]["errors"]["examples"]
    return [content["sequences"][str(example["sequence"])]["name"] for example in examples]


def test_classification_shows_the_stored_errors_by_confidence(clip_folds, tmp_path):
    directory, dataset = clip_folds["classification"]
    content = create_content(directory, dataset.index_select(list(range(12))[::-1]), tmp_path)
    rows = read_predictions(directory)
    assert count_cells(content) == Counter((row["label"], row["prediction"]) for row in rows)
    errors = [row for row in rows if row["label"] != row["prediction"]]
    confidences = {row["clip"]: float(row[f"probability_{row['prediction']}"]) for row in errors}
    shown = [confidences[name] for name in list_error_names(content)]
    assert shown == sorted(confidences.values(), reverse=True) != []
    assert content["scores"][0]["value"] == f"{1 - len(errors) / 12:.1%}"
    assert [len(chart["curves"]) for chart in content["charts"]] == [2, 2]


def test_multilabel_outcomes_exclude_unknown_labels(clip_folds, tmp_path):
    directory, dataset = clip_folds["multilabel"]
    expected = Counter()
    for index, row in enumerate(read_predictions(directory)):
        for name in CLASSES[: 2 if index else 1]:
            is_predicted = name in row["prediction"]
            is_correct = is_predicted == (name in row["label"])
            expected[name, f"{is_correct} {'positive' if is_predicted else 'negative'}"] += 1
    assert count_cells(create_content(directory, dataset, tmp_path)) == expected


def test_regression_shows_the_largest_standardized_errors_first(clip_folds, tmp_path):
    directory, dataset = clip_folds["regression"]
    content = create_content(directory, dataset, tmp_path)
    errors = []
    for name in CLASSES:
        rows = [row for row in read_predictions(directory) if row[f"target_{name}"]]
        std = np.std([float(row[f"target_{name}"]) for row in rows])
        for row in rows:
            error = float(row[f"prediction_{name}"]) - float(row[f"target_{name}"])
            errors.append((abs(error) / std, row["clip"]))
    assert list_error_names(content) == [name for _, name in sorted(errors, reverse=True)]
    assert [len(plot["points"]) for plot in content["scatterPlots"]] == [12, 11]


def test_a_run_has_the_matrix_of_evaluate_and_warns_of_training_clips(clip_folds, tmp_path):
    directory, dataset = clip_folds["classification"]
    recognizer = load(directory / "fold_01")
    content = create_content(recognizer, dataset, tmp_path, split="all")
    confusion = np.array(evaluate(recognizer, dataset, split="all")["confusion"])
    expected = {(CLASSES[i], CLASSES[j]): confusion[i, j] for i, j in np.argwhere(confusion)}
    assert count_cells(content) == expected
    assert "6 of these 12 clips" in content["warning"]


def test_timelines_have_the_stored_frames_and_no_machine_path(recording_folds, tmp_path, capsys):
    directory, manifest = recording_folds
    out = tmp_path / "report.html"
    assert (
        main(["report", str(directory), "--data", str(manifest), "--out", str(out), "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["bytes"] == out.stat().st_size
    content = read_content(out)
    rows = read_predictions(directory)
    pairs = ((row["label"] or "background", row["prediction"] or "background") for row in rows)
    assert count_cells(content) == Counter(pairs)
    assert sorted(item["name"] for item in content["sequences"].values()) == ["a #1?.npy", "b.npy"]
    assert manifest.parent.name not in out.read_text("utf-8")

    timeline = content["timelines"]["0"]
    targets = decode_integers(timeline["targets"]).reshape(2, FRAME_COUNT)
    probabilities = decode_integers(timeline["probabilities"]).reshape(2, FRAME_COUNT)
    for start, end, label in INTERVALS:
        column = timeline["classNames"].index(CLASSES[label])
        assert targets[column].nonzero()[0].tolist() == list(range(start, end))
        expected = [100 * float(row[f"probability_{CLASSES[label]}"]) for row in rows[:FRAME_COUNT]]
        np.testing.assert_allclose(probabilities[column], expected, atol=0.5)


def test_a_fold_has_the_timeline_that_its_cross_validation_stored(recording_folds, tmp_path):
    directory, manifest = recording_folds
    stored = create_content(directory, manifest, tmp_path)["timelines"].values()
    [computed] = create_content(directory / "fold_01", manifest, tmp_path)["timelines"].values()
    keys = ("targets", "predictions", "classNames", "start", "end")
    assert [computed[key] for key in keys] in [[item[key] for key in keys] for item in stored]


@pytest.mark.parametrize("max_bytes", [4000, 6000, 9000])
def test_recordings_fit_the_size_limit_and_say_what_is_sampled(
    recording_folds, tmp_path, monkeypatch, max_bytes
):
    complete = create_content(*recording_folds, tmp_path)
    monkeypatch.setattr("pyg_skeleton.action.report.content.MAX_CONTENT_BYTES", max_bytes)
    content = create_content(*recording_folds, tmp_path)
    notes = " ".join(content.pop("notes"))
    assert count_bytes(content) <= max_bytes < count_bytes(complete)
    assert "reduced frame rate" in notes or "timelines can be played" in notes
    assert count_cells(content) == count_cells(complete)


def test_many_classes_with_long_names_fit_the_size_limit(tmp_path):
    names = [f"{index}{'<' * 10_000}" for index in range(300)]
    predictions = np.random.default_rng(0).random((12, 300))
    dataset = create_clips("classification")
    results = ClipResults("classification", dataset, names, predictions, np.arange(12) * 20)
    size = count_bytes(results.create_content(tmp_path, 10**7))
    content = results.create_content(tmp_path, size - 16_000)
    notes = " ".join(content.pop("notes"))
    assert count_bytes(content) <= size - 16_000 < 200_000
    assert f"{len(content['sequences'])} of 12 clips" in notes and "120 of 300 rows" in notes
    assert sum(count_cells(content).values()) == 12


def test_other_data_than_that_of_the_cross_validation_is_rejected(clip_folds, tmp_path):
    directory, dataset = clip_folds["classification"]
    with pytest.raises(InputError, match="the data has no '=<i>11'"):
        create_content(directory, dataset.index_select(list(range(11))), tmp_path)
    with pytest.raises(InputError, match="has other poses"):
        create_content(directory, create_clips("classification", seed=1), tmp_path)
    assert not list(tmp_path.iterdir())


def test_invalid_arguments_and_damaged_results_are_rejected(clip_folds, tmp_path):
    directory, dataset = clip_folds["classification"]
    directory = shutil.copytree(directory, tmp_path / "copy")
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report(directory, dataset, directory / "predictions.csv")
    with pytest.raises(InputError, match="do not apply to a cross-validation"):
        create_content(directory, dataset, tmp_path, split="test")
    path = directory / "predictions.csv"
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(InputError, match=r"predictions\.csv: damaged"):
        create_content(directory, dataset, tmp_path)
    (directory / "metrics.json").unlink()
    with pytest.raises(InputError, match="repeat its command"):
        create_content(directory, dataset, tmp_path)


def test_videos_are_linked_only_below_the_report_and_without_ambiguity(tmp_path):
    for name in ("data/a #1.MP4", "b.webm", "c.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    names = ["data/a #1DLC_resnet50_xshuffle1_10.csv", "data/b.npy", "data/c.npy", "other/c.npy"]
    paths = [tmp_path / name for name in names]
    urls = list(map(VideoFinder(tmp_path, set(paths)).find_url, paths))
    assert urls == ["data/a%20%231.MP4", "b.webm", None, None]
    finder = VideoFinder(tmp_path / "reports", set(paths))
    assert finder.find_url(paths[0]) is None and finder.list_notes()


@pytest.mark.parametrize(
    "name", ["/home/me/a.csv", r"C:\Users\me\a.csv", "../../me/a.csv", "a.csv"]
)
def test_a_path_outside_the_dataset_is_reduced_to_its_name(name):
    assert format_file_name(name) == "a.csv"


@given(st.lists(st.integers(0, 2**30), min_size=1))
def test_integers_round_trip(values):
    assert decode_integers(encode_integers(np.array(values))).tolist() == values


def test_poses_are_quantized_with_y_up_and_missing_joints():
    poses = generate_poses(0, 20)
    poses[3, 1] = np.nan
    tracks = Tracks.from_clip(SkeletonData.from_array(poses, LAYOUT))
    points = decode_integers(encode_poses(tracks, 10**6)["points"]).reshape(4, 2, 20)
    points = np.where(points, points, np.nan).transpose(2, 0, 1)
    expected = (poses - poses[0, 0]) * (1, -1)
    decoded = points - points[0, 0]
    scale = np.nanmax(expected) / np.nanmax(decoded)
    np.testing.assert_allclose(decoded * scale, expected, atol=0.2)
    assert encode_poses(tracks, 10) is None
    arrays = {name: getattr(tracks, name)[:0] for name in ("x", "score", "frame", "track")}
    assert not len(decode_integers(encode_poses(replace(tracks, **arrays), 10**6)["points"]))
