import csv
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from pyg_skeleton import InputError, reid
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import PersonImages
from pyg_skeleton.reid import Embeddings, Gallery
from pyg_skeleton.viz import Tile, contact_sheet


@pytest.fixture
def gallery(embeddings, tmp_path):
    gallery = Gallery.open(tmp_path / "people.gallery")
    gallery.add(None, embeddings[1])
    return gallery


def test_search_ranks_persons_by_their_most_similar_image(gallery, embeddings):
    query, enrolled = embeddings
    scores = (1 - cdist(query.x, enrolled.x, "cosine")).reshape(60, 30, 8)
    results = gallery.search(query, top=3, threshold=0.7)["results"]
    assert {result["unknown"] for result in results} == {False, True}
    for result, image_scores in zip(results, scores, strict=True):
        person_scores = image_scores.max(axis=1)
        expected = [p for p in np.argsort(-person_scores)[:3] if person_scores[p] >= 0.7]
        assert [(match["person"], match["row"]) for match in result["matches"]] == [
            (str(person), 8 * person + image_scores[person].argmax()) for person in expected
        ]
        assert result["person"] == (str(expected[0]) if expected else None)


@pytest.mark.parametrize(
    ("person_count", "images_per_person", "impostor_count"), [(900, 1, 0), (300, 8, 0), (3, 2, 900)]
)
def test_the_false_accept_rate_holds_for_any_gallery_size(
    tmp_path, person_count, images_per_person, impostor_count
):
    rng = np.random.default_rng(0)

    def sample(count, repeats=1):
        centers = rng.normal(size=(count, 16)).repeat(repeats, axis=0)
        return Embeddings.of(rng.normal(centers, 0.3), person=np.arange(count).repeat(repeats))

    gallery = Gallery.open(tmp_path / "gallery")
    gallery.add(None, sample(person_count, images_per_person))
    impostors = sample(impostor_count) if impostor_count else None
    search = gallery.search(sample(2000), top=1, false_accept_rate=0.1, impostors=impostors)
    accepted = np.mean([not result["unknown"] for result in search["results"]])
    assert accepted == pytest.approx(0.1, abs=0.04)


def test_a_small_gallery_identifies_nobody_without_a_threshold(gallery, embeddings):
    [result] = gallery.search(embeddings[0].x[:1])["results"]
    assert (result["person"], result["unknown"], len(result["matches"])) == (None, None, 5)
    with pytest.raises(InputError, match="199 enrolled persons"):
        gallery.search(embeddings[0], false_accept_rate=0.01)


def test_remove_erases_the_bytes_of_a_person(gallery, embeddings):
    x = torch.randn(300, 16)
    gallery.add("Former Name", Embeddings.of(x, name=[f"private{i}.jpg" for i in range(300)]))
    gallery.rename("Former Name", "Current Name")
    assert b"private7.jpg" in gallery.path.read_bytes()
    assert gallery.remove("Current Name") == 300
    content = b"".join(path.read_bytes() for path in gallery.path.parent.iterdir())
    traces = [b"Name", b"t name", b"private", *(row.tobytes() for row in x.numpy())]
    assert not any(trace in content for trace in traces)
    assert gallery.read_embeddings().x.equal(embeddings[1].x)


@pytest.mark.parametrize("name", ["../x", "=1+1", "'; DROP TABLE images; --", "Zoë 李"])
def test_a_name_stays_text(tmp_path, name):
    gallery = Gallery.open(tmp_path / "data/gallery")
    assert [gallery.add(name, [[1, 2]]) for _ in range(2)] == [1, 0]
    assert gallery.count_images() == {name: 1}
    assert set(tmp_path.rglob("*")) == {gallery.path.parent, gallery.path}
    gallery.search([[1, 2]], threshold=0.5, out=tmp_path / "m.csv")
    [row] = csv.DictReader((tmp_path / "m.csv").read_text("utf-8").splitlines())
    assert row["person"] == (f"'{name}" if name.startswith("=") else name)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add", ("new", [[1, 2]]), "16 channels"),
        ("add", (" ", np.ones((1, 16))), "1 to 200"),
        ("add", (None, np.ones((1, 16))), "no person labels"),
        ("add", (None, Embeddings.of(np.ones((2, 16)), person=["new", "007"])), "resembles"),
        ("rename", ("1", "2"), "already enrolled"),
        ("remove", ("nobody",), "not enrolled"),
    ],
)
def test_an_invalid_change_leaves_the_file_unchanged(gallery, method, arguments, message):
    content = gallery.path.read_bytes()
    with pytest.raises(InputError, match=message):
        getattr(gallery, method)(*arguments)
    assert gallery.path.read_bytes() == content


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 2", "format 2"), ("CREATE VIEW v AS SELECT 1", "not a gallery")],
)
def test_another_format_is_rejected(gallery, statement, message):
    with closing(sqlite3.connect(gallery.path)) as connection:
        connection.execute(statement)
    with pytest.raises(InputError, match=message):
        Gallery.open(gallery.path)


def test_concurrent_writers_lose_no_enrollment(tmp_path):
    def enroll(index):
        Gallery.open(tmp_path / "gallery").add(f"p{index}", [[1, index]])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(enroll, range(20)))
    assert Gallery.open(tmp_path / "gallery").count_images() == {f"p{i}": 1 for i in range(20)}


def test_a_gallery_is_tied_to_weights_and_not_to_a_path(image_run, image_directory, tmp_path):
    path = tmp_path / "gallery"
    query = image_directory / "query"
    Gallery.open(path, image_run).add(None, query)
    run = reid.load(shutil.copytree(image_run, tmp_path / "copy"))
    results = Gallery.open(path, run).search(query, threshold=0.9)["results"]
    assert [result["person"] for result in results] == PersonImages(query).person.tolist()
    with pytest.raises(InputError, match="weights that embedded"):
        Gallery.open(path).add("new", run.embed(query))
    run.model.neck.bias.data += 1e-3
    with pytest.raises(InputError, match="weights that embedded"):
        Gallery.open(path, run)


def test_the_commands_enroll_rename_remove_and_search(
    image_run, image_directory, tmp_path, capsys, monkeypatch
):
    def run_command(command, *arguments):
        assert main(["reid", command, "gallery", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    images = sorted(shutil.copytree(image_directory / "query", Path("query")).rglob("*.PNG"))
    run_command("enroll", *images[:2], "--person", "007", "--run", image_run)
    run_command("enroll", images[2], "--person", "null", "--run", image_run)
    run_command("rename", "007", "1e3")
    assert run_command("list") == {"persons": {"1e3": 2, "null": 1}}
    assert run_command("remove", "null")["images"] == 1
    search = [images[1], "--run", image_run, "--threshold", 0.9]
    assert run_command("search", *search, "--sheet", "s.png")["results"][0]["person"] == "1e3"
    assert main(["reid", "search", "gallery", *map(str, search), "--sheet", str(images[0])]) == 2
    assert main(["reid", "list", str(images[0])]) == 2


def test_the_exported_network_embeds_like_the_run(image_run, image_directory, tmp_path):
    assert main(["reid", "export", str(image_run), "--out", str(tmp_path / "m.onnx")]) == 0
    images = PersonImages(image_directory / "query", (32, 16))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [actual] = session.run(["embeddings"], {"images": (images[0][None] / 255).numpy()})
    expected = reid.load(image_run).embed(images).x[:1]
    assert_close(torch.from_numpy(actual), expected, atol=1e-4, rtol=1e-4)


def test_a_contact_sheet_keeps_aspect_ratios(tmp_path):
    Image.new("RGB", (60, 20), (255, 0, 0)).save(tmp_path / "wide.png")
    Image.new("RGB", (10, 40), (0, 255, 0)).save(tmp_path / "tall.png")
    tiles = [Tile(tmp_path / "wide.png", "a\nb"), Tile(tmp_path / "tall.png", "long " * 99)]
    contact_sheet([tiles], tmp_path / "sheet.png")
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"))
    for color, aspect_ratio in [((255, 0, 0), 3), ((0, 255, 0), 0.25)]:
        mask = (pixels == color).all(axis=-1)
        assert mask.any(axis=0).sum() / mask.any(axis=1).sum() == aspect_ratio
