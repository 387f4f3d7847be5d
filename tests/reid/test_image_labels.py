import itertools

import pytest
import torch
from PIL import Image

from pyg_skeleton import InputError
from pyg_skeleton.datasets import Embeddings, PersonImages
from pyg_skeleton.reid import evaluate
from pyg_skeleton.reid.metrics import normalize_labels
from pyg_skeleton.reid.splits import open_splits


def write_images(root, template, persons=(1, 2, 3)):
    for person, camera, take in itertools.product(persons, (1, 2), (0, 1)):
        path = root / template.format(p=person, c=camera, t=take)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 8)).save(path)


@pytest.mark.parametrize(
    "template",
    [
        "{p:04}_c{c:03}_0000000{t}_0.jpg",
        "{p:04}/{p:04}_00{t}_{c:02}_0101noon_0001_0.jpg",
        "{p:04}/{p}{c}{t}/{p:04}_C{c}_F000{t}_X00001.jpg",
        "{p:04}/{p:04}C{c}T000{t}F001.jpg",
        "cam{c}/{p:04}/{t}.jpg",
        "cam{c:02}_person{p:02}_frame00{t}.jpg",
        "{p}/{c}/{t}.jpg",
    ],
)
def test_persons_and_cameras_come_from_the_path(tmp_path, template):
    write_images(tmp_path, template)
    images = PersonImages(tmp_path)
    cameras = [camera[-1] for camera in images.camera]
    labels = zip(normalize_labels(images.person), cameras, strict=True)
    assert sorted(labels) == sorted([*itertools.product("123", "12")] * 2)


@pytest.mark.parametrize(
    "template",
    [
        "{p:04}/{p:04}_00{t}_{c:02}_0101noon_0001_0.png",
        "{p:04}/{p}{c}{t}/{p:04}_C{c}_F000{t}_X00001.png",
    ],
    ids=["msmt17", "tracklets"],
)
def test_a_match_from_the_same_camera_does_not_count(tmp_path, template):
    # Person 1 looks alike in both cameras. Persons 2 and 3 exchange their colors.
    colors = {1: ("red", "red"), 2: ("green", "blue"), 3: ("blue", "green")}
    embeddings = []
    for take, split in enumerate(["query", "gallery"]):
        for person, camera in itertools.product(colors, (1, 2)):
            path = tmp_path / split / template.format(p=person, c=camera, t=take)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 8), colors[person][camera - 1]).save(path)
        images = PersonImages(tmp_path / split, size=(8, 4))
        pixels = torch.stack(list(images)).flatten(1).float()
        embeddings.append(Embeddings(pixels, images.person, images.camera))
    assert evaluate(*embeddings)["rank1"] == pytest.approx(1 / 3)


def test_veri_directories_are_splits(tmp_path):
    for split, persons in [("train", (1, 2, 3, 4)), ("query", (5,)), ("test", (5, 6))]:
        write_images(tmp_path / f"image_{split}", "{p:04}_c{c:03}_0000000{t}_0.jpg", persons)
    samples, splits = open_splits(tmp_path, None)
    query, gallery = splits["test"]
    assert (len(set(samples.person)), len(query), len(gallery)) == (4, 4, 8)
    with pytest.raises(InputError, match="image_query/ is a split, not a person"):
        PersonImages(tmp_path)
