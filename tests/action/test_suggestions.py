"""``suggest``, on synthetic clips."""

import csv
import json
import shutil
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_skeleton import InputError, load, suggest, train
from pyg_skeleton.action.suggestion import selection
from pyg_skeleton.action.suggestion.selection import (
    Candidate,
    compute_uncertainty,
    sample_candidates,
    select_candidates,
)
from pyg_skeleton.cli.main import main
from pyg_skeleton.datasets import SkeletonDataset
from tests.action.test_segmentation import (
    INTERVALS,
    LAYOUT,
    SETTINGS,
    generate_poses,
    write_dataset,
)
from tests.support import TINY, encode_csv_variants, save_class_directories


def create_candidate(features, class_index=0, uncertainty=1.0, name="a"):
    return Candidate(name and Path(name), np.array(features, np.float32), class_index, uncertainty)


def list_names(candidates):
    return [item.path.name for item in candidates]


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def fill_labels(path, labels):
    rows = read_rows(path)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


@pytest.fixture(scope="module")
def clip_directory(motions, tmp_path_factory):
    """Class directories in ``labeled``, a run on them, and other clips in ``pool``."""
    root = tmp_path_factory.mktemp("clips")
    indices = np.random.default_rng(0).permutation(len(motions)).tolist()
    save_class_directories(root / "labeled", motions.index_select(indices[:40]))
    save_class_directories(root / "pool", motions.index_select(indices[40:52]), splits=False)
    train(root / "labeled", root / "run", layout=motions.layout, **TINY)
    return root


def test_uncertainty_is_one_minus_the_margin():
    probabilities = np.array([[0.1, 0.6, 0.3], [1, 0, 0], [0.5, 0.5, 0]])
    np.testing.assert_allclose(compute_uncertainty(probabilities), [0.7, 0, 1])


def test_selection_covers_the_unlabeled_clusters_by_their_total_uncertainty():
    clusters = {"labeled": (9, 1.0), "large": (6, 0.5), "small": (2, 1.0), "certain": (7, 0.1)}
    candidates = [create_candidate(np.eye(4)[0], name=None)]
    for features, (name, (size, uncertainty)) in zip(np.eye(4), clusters.items(), strict=True):
        candidates += [create_candidate(features, 0, uncertainty, name)] * size
    assert list_names(select_candidates(candidates, 3)) == ["large", "small", "certain"]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20), st.integers(1, 25))
def test_selection_is_a_class_balanced_ranking(classes, count):
    rng = np.random.default_rng(0)
    candidates = [
        create_candidate(rng.integers(2, size=2), class_index, rng.integers(2), str(index))
        for index, class_index in enumerate(classes)
    ]
    selected = select_candidates(candidates, count)
    assert len(set(list_names(selected))) == min(count, len(classes))
    assert list_names(selected) == list_names(select_candidates(candidates, 99))[:count]
    counts = Counter(item.class_index for item in selected)
    for class_index, size in Counter(classes).items():
        assert counts[class_index] >= min(size, max(counts.values()) - 1)


def test_the_reservoir_is_bounded_and_keeps_rare_and_uncertain_candidates(monkeypatch):
    monkeypatch.setattr(selection, "MAX_CANDIDATES", 20)
    references = []

    def generate_candidates():
        for index in range(500):
            assert sum(reference() is not None for reference in references) <= 80
            name = {7: "rare", 8: "uncertain"}.get(index, "common")
            item = create_candidate([index], int(index == 7), float(index == 8), name)
            references.append(weakref.ref(item.features))
            yield item

    sample, count = sample_candidates(generate_candidates())
    assert count == 500
    assert Counter(list_names(sample)) == {"rare": 1, "uncertain": 1, "common": 18}


def test_labeled_clips_and_their_copies_are_not_suggested(clip_directory, tmp_path):
    root = clip_directory
    for split in ("train", "test"):
        shutil.copy(next(root.glob(f"labeled/{split}/*/*")), tmp_path / f"{split}.npy")
    expected = set(map(str, root.glob("pool/*/*")))
    result = suggest(root / "run", [root, tmp_path], data=root / "labeled")
    assert {item["path"] for item in result["suggestions"]} == expected
    assert "42 files skipped that are labeled or were trained on" in result["notes"]
    result = suggest(root / "run", tmp_path)
    assert [item["path"] for item in result["suggestions"]] == [str(tmp_path / "test.npy")]


def test_a_suggestion_has_the_runs_prediction(clip_directory):
    recognizer = load(clip_directory / "run")
    for item in suggest(recognizer, clip_directory / "pool", count=3)["suggestions"]:
        clip = recognizer.open(item["path"])
        values, indices = recognizer.probabilities([clip])[0].topk(2)
        assert item["predicted"] == recognizer.class_names[indices[0]]
        assert item["uncertainty"] == pytest.approx(float(1 - values[0] + values[1]), abs=1e-4)


def test_only_filled_rows_join_the_labeled_clips(clip_directory, motions, tmp_path, capsys):
    root = clip_directory
    out = tmp_path / "labels.csv"
    arguments = [root / "run", root / "pool", "--data", root / "labeled", "--out", out]
    assert main(["suggest", *map(str, arguments), "--count", "5", "--json"]) == 0
    suggestions = json.loads(capsys.readouterr().out)["suggestions"]

    def list_clips(data):
        dataset = SkeletonDataset(data, motions.layout)
        samples = zip(dataset.recording_files, dataset.samples, strict=True)
        return {(p.resolve(), dataset.class_names[s.label], s.split) for p, s in samples}

    fill_labels(out, ["", "new class"])
    expected = list_clips(root / "labeled") | {(Path(suggestions[1]["path"]), "new class", "train")}
    for content in encode_csv_variants(out.read_text()):
        (tmp_path / "variant.csv").write_bytes(content)
        assert list_clips(tmp_path / "variant.csv") == expected
    assert len(SkeletonDataset(out, motions.layout, target_type="multilabel")) == 41

    result = suggest(root / "run", root / "pool", tmp_path / "next.csv", data=out)
    assert result["candidates"] == 11
    assert list_clips(tmp_path / "next.csv") == expected


def test_invalid_requests_raise_and_keep_the_manifest(clip_directory, motions, tmp_path):
    run = clip_directory / "run"
    pool = clip_directory / "pool"
    out = tmp_path / "labels.csv"
    suggest(run, pool, out, count=1)
    with pytest.raises(InputError, match="no rows with a label"):
        SkeletonDataset(out, motions.layout)
    fill_labels(out, ["wave"])
    for arguments, message in [
        ({"out": out}, "exists and may have labels"),
        ({"out": out, "data": out, "overwrite": True}, "is also an input"),
        ({"out": tmp_path / "labels.json"}, "must end in .csv"),
        ({"count": 0}, "count must be positive"),
        ({"count": 1001}, "over the limit"),
    ]:
        with pytest.raises(InputError, match=message):
            suggest(run, pool, **arguments)
    assert read_rows(out)[0]["label"] == "wave"
    with pytest.raises(InputError, match="no unlabeled clip"):
        suggest(run, clip_directory / "labeled/train")
    (tmp_path / "empty.npy").touch()
    with pytest.raises(InputError, match=r"empty\.npy.*skip_bad"):
        suggest(run, [pool, tmp_path])
    assert suggest(run, [pool, tmp_path], skip_bad=True)["candidates"] == 12


def test_a_segmentation_run_raises(tmp_path):
    recognizer = train(
        write_dataset(tmp_path, INTERVALS), tmp_path / "run", **SETTINGS | {"steps": 1}
    )
    with pytest.raises(InputError, match="classification run, got segmentation"):
        suggest(recognizer, tmp_path)


def test_the_manifest_keeps_intervals_and_formula_like_labels(tmp_path):
    data = write_dataset(tmp_path, INTERVALS)
    recognizer = train(data, tmp_path / "run", layout=LAYOUT, **TINY)
    np.save(tmp_path / "=new.npy", generate_poses(INTERVALS, seed=9))
    out = tmp_path / "next.csv"
    assert suggest(recognizer, tmp_path, out, data=data)["candidates"] == 1
    assert ",=" not in out.read_text()
    fill_labels(out, ["right"])
    original, extended = (SkeletonDataset(path, LAYOUT) for path in (data, out))
    assert extended.class_names == ["=left", "right"]
    assert extended.samples[0].sample_id == "=new.npy"
    assert extended.samples[1:] == original.samples
