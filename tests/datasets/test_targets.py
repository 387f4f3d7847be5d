"""Multi-label and regression targets, from manifests and from clips. All poses are synthetic."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton import InputError, info, train
from pyg_skeleton.datasets import SkeletonDataset, open_dataset
from pyg_skeleton.datasets.labels import check_single_label
from tests.support import ARM, encode_csv_variants, random_clip

NAN = math.nan


@pytest.fixture
def manifest(tmp_path):
    for index, name in enumerate("abc"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(index).normal(size=(6, 3, 3)))
    return tmp_path / "labels.csv"


def open_manifest(path, text, target_type, **options):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return SkeletonDataset(path, ARM, target_type=target_type, **options)


def assert_targets(dataset, expected):
    assert [name.lower() for name in dataset.class_names] == list(expected)
    expected_targets = torch.tensor(list(expected.values())).T.float()
    assert_close(dataset.targets, expected_targets, equal_nan=True)
    assert_close(torch.cat([clip.y for clip in dataset]), expected_targets, equal_nan=True)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.npy,walk\nb.npy,walk\na.npy,carry\nc.npy,\n",
        "path,labels\na.npy,Walk; carry\nb.npy,walk\nc.npy,none\n",
        'path,label\na.npy,"walk, carry"\nb.npy,walk\nc.npy,NA\n',
        "path,tags\na.npy,\"['walk', 'carry']\"\nb.npy,['walk']\nc.npy,[]\n",
        "path,carry,walk\na.npy,1,1\nb.npy,0,1\nc.npy,0,0\n",
        "file,carry,walk,notes\na.npy,x,TRUE,1\nb.npy,,yes,0\nc.npy,,FALSE,1\n",
    ],
)
def test_forms_of_label_sets_are_equivalent(manifest, text):
    dataset = open_manifest(manifest, text, "multilabel")
    assert_targets(dataset, {"carry": [1, 0, 0], "walk": [1, 1, 0]})


def test_many_label_columns_below_a_title(manifest):
    names = [f"label_{index}" for index in range(12)]
    rows = [f"{name}.npy," + ",".join(cell * 12) for name, cell in zip("ab", "01", strict=True)]
    text = "\n".join(["Study 1", "path," + ",".join(names), *rows])
    assert_targets(open_manifest(manifest, text, "multilabel"), {name: [0, 1] for name in names})


def test_background_clips_have_no_label(manifest):
    text = "path,label,start,end\na.npy,walk;carry,0f,3f\n"
    dataset = open_manifest(manifest, text, "multilabel", background="idle")
    assert_targets(dataset, {"carry": [1, 0], "walk": [1, 0]})


def test_regression_columns_in_every_dialect(manifest):
    text = "path,subject,score_left,score_right\na.npy,1,0.5,-1\nb.npy,2,,20\nc.npy,3,7.25,NA\n"
    for variant in encode_csv_variants(text):
        dataset = open_manifest(manifest, variant, "regression")
        assert_targets(dataset, {"score_left": [0.5, NAN, 7.25], "score_right": [-1, 20, NAN]})


def test_regression_columns_are_chosen_only_if_unambiguous(manifest):
    text = "path,exercise,quality\na.npy,squat,80\nb.npy,lunge,35\n"
    assert_targets(open_manifest(manifest, text, "regression"), {"quality": [80, 35]})
    text = "path,id,quality\na.npy,1,80\nb.npy,2,35\n"
    with pytest.raises(InputError, match="several columns have numbers"):
        open_manifest(manifest, text, "regression")
    columns = {"label": ["quality"], "subject": "id"}
    dataset = open_manifest(manifest, text, "regression", manifest_columns=columns)
    assert_targets(dataset, {"quality": [80, 35]})


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("path,walk,carry\na.npy,1,1\nb.npy,0,1", "classification", "task='multilabel'"),
        ("path,label\na.npy,walk\na.npy,carry", "classification", "task='multilabel'"),
        ("path,score\na.npy,3\nb.npy,70", "classification", "task='regression'"),
        ("path,label\na.npy,walk\nb.npy,run", "multilabel", "task='classification'"),
        ("path,label\na.npy,0.3\nb.npy,0.8", "multilabel", "task='regression'"),
        ("path,label\na.npy,walk\nb.npy,run", "regression", "task='classification'"),
        ("path,score1,score2\na.npy,1,1\nb.npy,0,1", "regression", "task='multilabel'"),
        ("path,score\na.npy,1\nb.npy,2\nc.npy,3?", "regression", r"row 4.*'3\?'"),
        ('path,score\na.npy,"1,200"\nb.npy,900', "regression", "thousands separator"),
        ("path,score\na.npy,inf\nb.npy,900", "regression", "infinite"),
        ("path,score\na.npy,5\nb.npy,5", "regression", "two different values"),
    ],
)
def test_invalid_targets_raise(manifest, text, task, message):
    manifest.write_text(text)
    with pytest.raises(InputError, match=message):
        train(manifest, manifest.parent / "run", task=task, layout=ARM)


@pytest.mark.parametrize(
    ("labels", "are_scores"),
    [
        ([3, 17, 17, 42, 55, 56, 71, 88, 88, 100], True),
        (list(range(60, 70)), True),
        (list(range(10)), False),
        ([*range(1, 11), 1, 1, 2], False),
        ([1, 7, 13, 19, 25, 31] * 2, False),
        ([1, 7, 13, 19, 25, 31] * 3 + [7, 40], False),
    ],
)
def test_integer_scores_are_not_classes(labels, are_scores):
    dataset = SkeletonDataset([random_clip(ARM, y=label) for label in labels])
    if are_scores:
        with pytest.raises(InputError, match=r"task='regression'.*target_type='classification'"):
            check_single_label(dataset)
        assert open_dataset(dataset, target_type="regression").targets[:, 0].tolist() == labels
        dataset = open_dataset(dataset, target_type="classification")
    check_single_label(dataset)


def test_distinct_scores_are_split_automatically(tmp_path):
    for index in range(10):
        np.save(tmp_path / f"{index}.npy", np.random.default_rng(index).normal(size=(6, 3, 3)))
    text = "path,label\n" + "".join(f"{index}.npy,{index}.5\n" for index in range(10))
    dataset = open_manifest(tmp_path / "labels.csv", text, None).with_target_type("regression")
    assert len(dataset.subset("test")) == 2
    summary = info(tmp_path / "labels.csv", layout=ARM, target_type="regression")
    assert summary["classes"] == {"label": {"train": 8, "test": 2}}


@pytest.mark.parametrize(
    ("ys", "target_type", "message"),
    [
        ([[0, 1], [1, 0, 1]], "multilabel", r"expected \[1, 2\]"),
        ([[0, 2], [1, 0]], "multilabel", "task='regression'"),
        ([0.5, None], "regression", "NaN for a missing value"),
        ([np.zeros((8, 2))], "regression", "task='segmentation'"),
    ],
)
def test_invalid_y_raises(ys, target_type, message):
    with pytest.raises(InputError, match=message):
        SkeletonDataset([random_clip(ARM, y=y) for y in ys], target_type=target_type)


@pytest.mark.parametrize("title", ["", "Recordings of May\n"])
def test_label_lists_in_most_rows_do_not_change_the_delimiter(tmp_path, title):
    for index in range(4):
        np.save(tmp_path / f"{index}.npy", np.random.default_rng(index).normal(size=(8, 3, 2)))
    rows = "path,label\n0.npy,a;b\n1.npy,a;c\n2.npy,b;c\n3.npy,a;b;c"
    (tmp_path / "labels.csv").write_text(title + rows)
    dataset = SkeletonDataset(tmp_path / "labels.csv", ARM, target_type="multilabel")
    assert dataset.targets.tolist() == [[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]]
