"""Small synthetic runs and cross-validations, whose names are HTML and spreadsheet formulas."""

from unittest.mock import patch

import numpy as np
import pytest

from pyg_skeleton import cross_validate
from tests.report.support import CLASSES, INTERVALS, LAYOUT, create_clips, generate_poses

CLIP_SETTINGS = {
    "epochs": 1,
    "batch_size": 8,
    "frames": 8,
    "network": {"widths": [12]},
    "ensemble": [],
}


def run_cross_validation(data, out, **settings):
    """The plots are not under test, and would take most of the time."""
    with (
        patch("pyg_skeleton.viz.draw_curves"),
        patch("pyg_skeleton.viz.draw_confusion"),
        patch("pyg_skeleton.viz.draw_label_metrics"),
        patch("pyg_skeleton.viz.draw_regression"),
        patch("pyg_skeleton.viz.fold_scores.draw_fold_scores"),
        patch("pyg_skeleton.action.cross_validation.recordings.plot_recordings"),
    ):
        cross_validate(data, out, **settings)
    return out


@pytest.fixture(scope="session")
def clip_folds(tmp_path_factory):
    """The directory and the dataset of each clip task."""
    results = {}
    for task in ("classification", "multilabel", "regression"):
        dataset = create_clips(task)
        out = tmp_path_factory.mktemp(task) / "results"
        results[task] = run_cross_validation(dataset, out, task=task, **CLIP_SETTINGS), dataset
    return results


@pytest.fixture(scope="session")
def recording_folds(tmp_path_factory):
    """The directory and the manifest of a segmentation. The manifest has an absolute path."""
    directory = tmp_path_factory.mktemp("recordings")
    rows = ["path,start_frame,end_frame,label"]
    for seed, name in enumerate(["a #1?.npy", directory / "b.npy"]):
        np.save(directory / name, generate_poses(seed))
        rows += [f"{name},{start},{end},{CLASSES[label]}" for start, end, label in INTERVALS]
    manifest = directory / "labels.csv"
    manifest.write_text("\n".join(rows))
    out = run_cross_validation(
        manifest,
        directory / "results",
        folds="recording",
        task="segmentation",
        layout=LAYOUT,
        fps=25,
        steps=4,
        batch_size=2,
        frames=50,
        network={"widths": [4], "temporal_width": 8, "dilations": [1]},
    )
    return out, manifest
