"""Up axes, and pixels against normalized coordinates, on synthetic motions."""

import json
import logging

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, SkeletonData, evaluate, load, train
from pyg_skeleton.action.inference.convention import Convention
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.training import Callback, loop
from tests.support import TINY

SHORT = TINY | {"epochs": 1}
IMAGE_SIZE = [1920, 1080]
# From y up to each axis.
CONVERSIONS = {
    "-y": lambda x: x * torch.tensor([1, -1, 1]),
    "z": lambda x: x[..., [0, 2, 1]],
    "-z": lambda x: x[..., [0, 2, 1]] * torch.tensor([1, 1, -1]),
    "x": lambda x: x[..., [1, 0, 2]],
}


def map_clip(function, clip):
    x, score = clip.poses()
    return clip.with_poses(function(x), score)


def map_dataset(function, motions):
    clips = [map_clip(function, clip) for clip in motions.subset("train")[::2]]
    return SkeletonDataset([clip.update({"split": "train"}) for clip in clips])


def to_pixels(x):
    return x[..., :2] * torch.tensor([200, -200]) + torch.tensor([960, 800])


def normalize_pixels(x):
    return to_pixels(x) / torch.tensor(IMAGE_SIZE)


def get_example(motions, name):
    return next(clip for clip in motions.subset("test") if motions.class_names[clip.y] == name)


def stream_clip(recognizer, clip, **options):
    stream = recognizer.stream(window=clip.num_frames, **options)
    return [stream.update(pose) for pose in clip.to_array()[0]][-1]["0"]


@pytest.fixture(scope="module")
def runs(motions, tmp_path_factory):
    """Short runs on the same clips, in several conventions."""
    functions = {"y": torch.clone, "pixels": to_pixels, "normalized": normalize_pixels}
    functions |= {up: CONVERSIONS[up] for up in ("z", "-z", "x")}
    root = tmp_path_factory.mktemp("conventions")
    for name, function in functions.items():
        train(map_dataset(function, motions), root / name, **SHORT)
    return {name: load(root / name) for name in functions}


@pytest.mark.parametrize("up", ["z", "-z", "x"])
def test_any_up_axis_trains_to_the_same_weights(runs, motions, up):
    assert_close(runs[up].model.state_dict(), runs["y"].model.state_dict())
    assert (runs[up].convention.up, runs["y"].convention.up) == (up, "y")
    assert runs["y"].config["preprocess"][0] == "Normalize"
    clip = motions[0]
    expected = pytest.approx(runs["y"].predict(clip).scores, abs=1e-5)
    assert runs[up].predict(map_clip(CONVERSIONS[up], clip)).scores == expected
    assert runs[up].predict(clip.to_array(), up="y").scores == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"augment": [{"RandomRotate": {"degrees": [30, 10, 60]}}]},
        {"augment": [{"RandomTurn": {"up": 2}}]},
        {"preprocess": [{"Align": {"start": "right_hip", "end": "left_hip", "about": 2}}]},
        {"augment": []},
    ],
)
def test_a_recipe_that_sets_axes_or_assumes_none_is_unchanged(motions, tmp_path, settings):
    recognizer = train(map_dataset(CONVERSIONS["z"], motions), tmp_path, **SHORT | settings)
    assert recognizer.config["preprocess"][:-1] == recognizer.config["recipe"]["preprocess"]
    assert recognizer.convention.up == "z"


def test_a_checkpoint_without_the_conversion_resumes_without_it(motions, tmp_path, monkeypatch):
    class Interrupt(Callback):
        def on_epoch_end(self, state):
            if len(state.history) == 2:
                raise KeyboardInterrupt

    dataset = map_dataset(CONVERSIONS["z"], motions)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)
        patch.setattr("pyg_skeleton.action.up_axis._sets_axes", lambda step: True)
        train(dataset, tmp_path, callbacks=[Interrupt()], **TINY | {"epochs": 3})
    assert train(dataset, tmp_path, **TINY | {"epochs": 3}).config["preprocess"][0] == "Normalize"


def test_fine_tuning_converts_to_the_axis_of_the_source(runs, motions, tmp_path):
    weights = []
    for source, function in [("y", CONVERSIONS["z"]), ("z", torch.clone)]:
        dataset = map_dataset(function, motions)
        recognizer = train(dataset, tmp_path / source, init=runs[source].run.path, **SHORT)
        weights.append(recognizer.model.state_dict())
    assert_close(*weights)


@pytest.mark.parametrize("up", ["-y", "z", "-z"])
def test_another_up_axis_raises_and_the_named_option_converts_it(trained, motions, tmp_path, up):
    clip = get_example(motions, "wave")
    other = map_clip(CONVERSIONS[up], clip)
    path = tmp_path / "wave.npy"
    np.save(path, other.to_array())
    expected = pytest.approx(trained.predict(clip).scores, abs=1e-5)
    for source in (other, other.to_array(), path):
        for method in (trained.predict, trained.timeline, trained.embed):
            with pytest.raises(InputError, match=f"is {up}, but the run expects y; set up='{up}'"):
                method(source)
        assert trained.predict(source, up=up).scores == expected
        assert [segment.label for segment in trained.timeline(source, up=up)] == ["wave"]
    with pytest.raises(InputError, match=f"set up='{up}'"):
        stream_clip(trained, other)
    assert stream_clip(trained, other, up=up).scores == expected


def test_the_error_names_the_axis_of_the_file_despite_the_runs_own_up(motions, tmp_path):
    def save_clips(directory, function):
        for index, clip in enumerate(motions[:8]):
            (directory / f"{int(clip.y)}").mkdir(parents=True, exist_ok=True)
            np.save(directory / f"{int(clip.y)}/{index}.npy", function(clip.to_array()))
        return directory

    z_up = save_clips(tmp_path / "z", CONVERSIONS["z"])
    y_up = save_clips(tmp_path / "y", torch.clone)
    recognizer = train(z_up, tmp_path / "run", layout="h36m", up="z", **SHORT)
    with pytest.raises(InputError, match="is y, but the run expects z; set up='y'"):
        recognizer.predict(y_up / "0/0.npy")
    expected = recognizer.predict(z_up / "0/0.npy").scores
    assert recognizer.predict(y_up / "0/0.npy", up="y").scores == expected
    with pytest.raises(InputError, match="set up='y'"):
        evaluate(recognizer, y_up, split="all")
    expected = evaluate(recognizer, z_up, split="all")["confusion"]
    assert evaluate(recognizer, y_up, split="all", up="y")["confusion"] == expected


def test_falling_and_lying_are_not_another_convention(trained, runs, motions, caplog):
    falls = [clip for clip in motions if motions.class_names[clip.y] == "fall"]
    trained.predict(falls)
    assert not caplog.records
    lying = [T.Loop(30)(fall.slice_frames(fall.num_frames - 1, fall.num_frames)) for fall in falls]
    with caplog.at_level(logging.WARNING):
        trained.predict(lying)
    assert "lying down" in caplog.text
    sideways = map_clip(lambda x: to_pixels(x)[..., [1, 0]], get_example(motions, "wave"))
    assert runs["pixels"].predict(sideways).scores


def test_centered_poses_that_extend_horizontally_may_be_lying(motions, caplog):
    def center(x):
        return x - x[:, :, :1]

    clips = [map_clip(center, clip).poses() for clip in motions[:20]]
    convention = Convention.from_clips(clips, motions.skeleton, has_standard_up=False)
    x, score = map_clip(center, get_example(motions, "wave")).poses()
    assert convention.find_conflicting_up(CONVERSIONS["z"](x), score, motions.skeleton) is None
    assert "lying down" in caplog.text
    assert convention.find_conflicting_up(CONVERSIONS["-y"](x), score, motions.skeleton) == "-y"


def test_an_inverted_torso_without_visible_feet_may_be_lying(runs, motions, caplog):
    x, score = get_example(motions, "wave").poses()
    layout = motions.skeleton
    has_score = torch.tensor([not name.endswith(("ankle", "foot")) for name in layout.joints])
    inverted = to_pixels(CONVERSIONS["-y"](x))
    convention = runs["pixels"].convention
    assert convention.find_conflicting_up(inverted, score, layout) == "y"
    assert convention.find_conflicting_up(inverted, score * has_score, layout) is None
    assert "lying down" in caplog.text


def test_flipped_image_coordinates_raise(runs, motions):
    clip = map_clip(to_pixels, motions[0])
    flipped = map_clip(lambda x: torch.tensor([0, 1080]) + x * torch.tensor([1, -1]), clip)
    with pytest.raises(InputError, match="is y, but the run expects -y; set up='y'"):
        runs["pixels"].predict(flipped)
    expected = pytest.approx(runs["pixels"].predict(clip).scores, abs=1e-5)
    assert runs["pixels"].predict(flipped, up="y").scores == expected


@pytest.mark.parametrize("units", ["pixels", "normalized"])
def test_other_units_raise_and_image_size_converts_them(runs, motions, units):
    recognizer = runs[units]
    clips = {"pixels": map_clip(to_pixels, motions[0])}
    clips["normalized"] = map_clip(normalize_pixels, motions[0])
    expected = pytest.approx(recognizer.predict(clips.pop(units)).scores, abs=1e-5)
    [other] = clips.values()
    with pytest.raises(InputError, match=f"trained on {units}.*set image_size"):
        recognizer.predict(other)
    assert recognizer.predict(other.to_array(), image_size=IMAGE_SIZE).scores == expected
    assert stream_clip(recognizer, other, image_size=IMAGE_SIZE).scores == expected
    other.image_size = tuple(IMAGE_SIZE)
    assert recognizer.predict(other).scores == expected


def test_a_run_without_a_record_checks_and_flags_nothing(motions, tmp_path):
    train(map_dataset(torch.clone, motions), tmp_path, **SHORT)
    (tmp_path / "calibration.json").write_text(json.dumps({"thresholds": {}, "recordings": []}))
    upside_down = CONVERSIONS["-y"](motions[0].to_array()[:, [0] * 20])
    assert not load(tmp_path).predict(SkeletonData.from_array(upside_down, "h36m")).is_unknown
