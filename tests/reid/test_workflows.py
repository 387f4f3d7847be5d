import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import normalize
from torch.testing import assert_close

from pyg_skeleton import InputError, load, reid
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import Market1501, PersonImages
from pyg_skeleton.recipes import ReIDRecipe, get_reid_recipe, recipe_names
from pyg_skeleton.reid import Embeddings
from pyg_skeleton.training import Callback


def run_command(capsys, *arguments):
    assert main(["reid", *map(str, arguments)]) == 0
    text = capsys.readouterr().out
    return json.loads(text) if text.startswith("{") else text


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".npy"])
def test_embedding_files_round_trip(tmp_path, suffix):
    original = Embeddings.of(torch.randn(2, 3), person=["Zoë", "b"], camera=[1, 2])
    original.write(tmp_path / f"e{suffix}")
    read = Embeddings.read(tmp_path / f"e{suffix}")
    assert read.x.equal(original.x)
    if suffix != ".npy":
        assert read.person.tolist() == ["Zoë", "b"]
        assert read.camera.tolist() == [1, 2]


def test_invalid_embedding_files_raise(tmp_path):
    for arrays, message in [
        ({"features": np.ones((2, 3))}, "called 'x'; the file has features"),
        ({"x": np.ones((2, 3)), "person": [1]}, "each of 2 rows"),
        ({"x": np.ones((1, 3)), "name": np.array([print])}, "Object arrays"),
    ]:
        np.savez(tmp_path / "e.npz", **arrays)
        with pytest.raises(InputError, match=rf"e\.npz: .*{message}"):
            Embeddings.read(tmp_path / "e.npz")


def test_market1501_labels_come_from_file_names(tmp_path):
    directory = tmp_path / "Market-1501-v15.09.15/bounding_box_test"
    directory.mkdir(parents=True)
    for name in ("-1_c1s1_01.jpg", "0000_c2s1_01.jpg", "1488_c6s1_01.jpg.jpg"):
        Image.new("L", (5, 9), 200).save(directory / name)
    images = Market1501(tmp_path, "gallery", (8, 4))
    assert (images.person.tolist(), images.camera.tolist()) == (["0000", "1488"], ["2", "6"])
    assert images[0].equal(torch.full((3, 8, 4), 200, dtype=torch.uint8))
    with pytest.raises(InputError, match="no query "):
        Market1501(tmp_path, "query")


@pytest.mark.parametrize("name", recipe_names(ReIDRecipe))
def test_named_recipes_parse(name):
    assert (get_reid_recipe(name) == get_reid_recipe()) == (name == "default")


def sample_noisy_embeddings(rng, persons, images_per_person):
    """Synthetic embeddings in which 8 channels identify the person and 8 are only noise."""
    centers = np.random.default_rng(0).normal(size=(100, 16)) * np.tile([1, 0], 8)
    person = np.repeat(persons, images_per_person)
    noise = rng.normal(size=(len(person), 16)) * np.tile([0.3, 1.2], 8)
    return Embeddings.of(centers[person] + noise, person=person)


def compute_map(logits, query, gallery):
    """The mean average precision of ``[queries, gallery]`` logits, by a full sort."""
    precisions = []
    for order, person in zip(logits.argsort(descending=True), query.person, strict=True):
        hits = gallery.person[order] == person
        precisions.append((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
    return np.mean(precisions)


def compute_head_logits(run_directory, model, query, gallery):
    """Either head's equations in float64, on all pairs, from the run's weights file."""
    state = {k: v.double() for k, v in load_file(run_directory / "model.safetensors").items()}

    def apply_norm(x, name):
        x = (x - state[f"{name}.running_mean"]) / (state[f"{name}.running_var"] + 1e-5).sqrt()
        return x * state[f"{name}.weight"] + state[f"{name}.bias"]

    def compute_features(a, b):
        differences = normalize(a.double())[:, None] - normalize(b.double())
        return apply_norm(16 * differences.square(), "pair.norm")

    def compute_scores(d):
        weight = state["pair.weight"]
        return (d.unflatten(-1, weight.shape) * weight).sum(-1) + state["pair.bias"]

    d = compute_features(query.x, gallery.x)
    gallery_scores = compute_scores(compute_features(gallery.x, gallery.x)).unbind(-1)
    transitions = [s.clone().fill_diagonal_(-torch.inf).softmax(dim=1) for s in gallery_scores]
    if model == "walk":
        inverses = [(torch.eye(len(w)) - 0.95 * w).inverse() for w in transitions]
        return torch.cat([0.05 * inverse @ compute_scores(d) for inverse in inverses], -1).mean(-1)
    messages = d
    for index in (0, 3):
        messages = messages @ state[f"conv.mlp.{index}.weight"][:, 0].T
        messages = messages + state[f"conv.mlp.{index}.bias"]
        messages = apply_norm(messages, f"conv.mlp.{index + 1}").relu()
    return compute_scores(0.1 * d + 0.9 * transitions[0] @ messages)[..., 0]


@pytest.mark.parametrize(("model", "min_gain"), [("sggnn", 0.3), ("walk", 0.05)])
def test_a_trained_head_matches_its_equations_and_improves_map(tmp_path, capsys, model, min_gain):
    rng = np.random.default_rng(1)
    sample_noisy_embeddings(rng, np.arange(90), 8).write(tmp_path / "train.npz")
    # Unseen persons, whose 70 gallery images all fit in either head's shortlist.
    query = sample_noisy_embeddings(rng, np.arange(90, 100), 3)
    gallery = sample_noisy_embeddings(rng, np.arange(90, 100), 7)
    query.write(tmp_path / "query.npz")
    gallery.write(tmp_path / "gallery.npz")
    run = tmp_path / "run"
    options = ["--model", model, "--steps", 60, "--lr", 0.03, "--val", 0.2, "--out", run, "--json"]
    assert (
        run_command(capsys, "train", "--data", tmp_path / "train.npz", *options)["split"] == "val"
    )

    search = ["evaluate", "--query", tmp_path / "query.npz", "--gallery", tmp_path / "gallery.npz"]
    result = run_command(capsys, *search, "--run", run, "--options", "{gated: false}", "--json")
    cosine_map = compute_map(normalize(query.x) @ normalize(gallery.x).T, query, gallery)
    head_map = compute_map(compute_head_logits(run, model, query, gallery), query, gallery)
    assert result["method"] == model
    assert result["mAP"] == pytest.approx(head_map, abs=1e-3)
    assert result["cosine"]["mAP"] == pytest.approx(cosine_map)
    assert run_command(capsys, *search, "--json")["mAP"] == pytest.approx(cosine_map)
    untrained_map = run_command(capsys, *search, "--method", "walk", "--json")["mAP"]
    assert head_map > max(cosine_map, untrained_map) + min_gain
    gated_map = run_command(capsys, *search, "--run", run, "--json")["mAP"]
    assert gated_map > max(cosine_map, untrained_map) + min_gain / 2

    assert "cosine" in run_command(
        capsys, *search, "--method", "k-reciprocal", "--options", "{k1: 5}"
    )
    with pytest.raises(InputError, match="reid"):
        load(run)


@pytest.mark.parametrize("model", ["sggnn", "walk", "baseline"])
def test_a_custom_backbone_trains_and_reloads(image_directory, tmp_path, model):
    def build_backbone():
        return torch.nn.Sequential(
            torch.nn.AdaptiveAvgPool2d((2, 1)), torch.nn.Flatten(), torch.nn.Linear(6, 16)
        )

    network = build_backbone()
    initial_weight = network[2].weight.clone()
    trained = reid.train(
        image_directory, tmp_path, backbone=network, model=model, steps=10, image_size=[32, 16]
    )
    assert trained.metrics["rank1"] == 1 and not network[2].weight.cpu().equal(initial_weight)
    with pytest.raises(InputError, match="backbone="):
        reid.load(tmp_path)
    loaded = reid.load(tmp_path, build_backbone())
    assert_close(
        loaded.embed(image_directory / "query").x, trained.embed(image_directory / "query").x
    )


def test_callbacks_run_and_the_curves_are_still_plotted(embeddings, tmp_path):
    epochs = []

    class RecordEpochs(Callback):
        def on_epoch_end(self, state):
            epochs.append(state.epoch)

    reid.train(embeddings[1], tmp_path, epochs=2, callbacks=[RecordEpochs()])
    assert epochs == [1, 2]
    assert np.asarray(Image.open(tmp_path / "curves.png")).std() > 10


def test_the_tensorboard_logger_records_the_logged_losses(embeddings, tmp_path, capsys):
    embeddings[1].write(tmp_path / "train.npz")
    options = ["--data", tmp_path / "train.npz", "--out", tmp_path / "run", "--epochs", 2]
    run_command(capsys, "train", *options, "--logger", "tensorboard")
    event_file = next((tmp_path / "run").rglob("events.out.*"))
    events = EventAccumulator(str(event_file.parent)).Reload().Scalars("loss")
    log = np.genfromtxt(tmp_path / "run/log.csv", delimiter=",", names=True)
    assert [event.value for event in events] == pytest.approx(log["loss"].tolist())


def test_from_images_to_a_contact_sheet(image_directory, tmp_path, capsys):
    run = tmp_path / "run"
    gallery = tmp_path / "gallery.npz"
    options = ["--steps", 2, "--weights", "null", "--image_size", "[32, 16]"]
    assert "cosine" in run_command(
        capsys, "train", "--data", image_directory, "--out", run, *options
    )
    run_command(capsys, "embed", run, image_directory / "gallery", "--out", gallery)
    assert (
        Embeddings.read(gallery).person.tolist()
        == PersonImages(image_directory / "gallery").person.tolist()
    )
    search = ["--query", image_directory / "query", "--gallery", gallery, "--run", run, "--top", 3]
    run_command(
        capsys, "rank", *search, "--out", tmp_path / "m.csv", "--sheet", tmp_path / "sheet.png"
    )
    with (tmp_path / "m.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 12 and all(row["person"].startswith("'=p") for row in rows)
    pixel = Image.open(tmp_path / "sheet.png").getpixel((80, 20))
    assert pixel == pytest.approx(Image.open(rows[0]["query"]).getpixel((8, 3)), abs=45)


def test_rank_applies_the_threshold_and_reports_unknown_queries(tmp_path):
    gallery = Embeddings.of([[0, 2], [3, 4], [5, 0]], name=["north", "diagonal", "east"])
    matched, unmatched = reid.rank(
        [[1, 0], [-1, 0]], gallery, threshold=0.5, out=tmp_path / "m.csv"
    )
    assert [(m["name"], m["similarity"]) for m in matched["matches"]] == [
        ("east", 1),
        ("diagonal", 0.6),
    ]
    assert (matched["unknown"], unmatched["unknown"]) == (False, True)
    assert (tmp_path / "m.csv").read_text().splitlines()[-1] == "1,,,,unknown,"
