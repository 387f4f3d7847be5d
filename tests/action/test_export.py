import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton import export, import_checkpoint, train
from pyg_skeleton.cli import main
from pyg_skeleton.models import MODELS
from tests.action.test_import import build_dense_stgcn
from tests.support import ODD, TINY, random_clip, save_class_directories


def run_onnx(path, clips, persons):
    x = torch.full((len(clips), persons, *clips[0].to_array().shape[1:]), torch.nan)
    score = torch.zeros(x.shape[:-1])
    for i, clip in enumerate(clips):
        x[i, : clip.num_persons] = clip.to_array()
        score[i, : clip.num_persons] = clip.poses()[1]
    inputs = {"keypoints": x.numpy(), "score": score.numpy()}
    [probabilities] = onnxruntime.InferenceSession(path).run(["probabilities"], inputs)
    return torch.from_numpy(probabilities)


@pytest.mark.parametrize("model", MODELS)
def test_onnx_matches_pytorch_on_raw_clips_of_any_size(tmp_path, model):
    data = [random_clip(ODD, coords=2, y=i % 3) for i in range(6)]
    ensemble = ["joint+score", "bone_motion"] if model == "stgcn" else []
    recognizer = train(
        data,
        tmp_path / "run",
        model=model,
        ensemble=ensemble,
        **TINY | {"network": {"widths": [6, 12]}},
    )
    assert export(tmp_path / "run", tmp_path / "model.onnx")["not_included"] == []
    for persons, frames in [([1], 1), ([3, 1, 2, 2, 1], 50)]:
        clips = [random_clip(ODD, count, frames, coords=2, missing=0.2) for count in persons]
        assert_close(
            run_onnx(tmp_path / "model.onnx", clips, max(persons)),
            recognizer.probabilities(clips),
            atol=1e-4,
            rtol=0,
        )


def test_metadata_lists_the_excluded_transforms(tmp_path):
    torch.save(build_dense_stgcn(widths=(4,)).state_dict(), tmp_path / "a.pt")
    recognizer = import_checkpoint(tmp_path / "a.pt", tmp_path / "run", frames=30)
    result = export(recognizer, tmp_path / "model.onnx")
    assert (result["not_included"], result["persons"]) == ([{"KeepPersons": {"count": 2}}], 2)
    for frames in (9, 45):
        clips = [random_clip("ntu", frames=frames)]
        assert_close(
            run_onnx(tmp_path / "model.onnx", clips, 2),
            recognizer.probabilities(clips),
            atol=1e-4,
            rtol=0,
        )


def test_export_command_and_example_script(trained, motions, tmp_path, monkeypatch, capsys):
    path = tmp_path / "model.onnx"
    assert main(["export", str(trained.run.path), "--out", str(path)]) == 0
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["layout"]) == trained.layout.to_dict()
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()
    np.save(tmp_path / "clip.npy", motions[0].to_array()[0])
    monkeypatch.setattr(sys, "argv", ["", str(path), str(tmp_path / "clip.npy")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/onnx_predict.py"))
    expected = trained.predict(tmp_path / "clip.npy")
    assert capsys.readouterr().out.endswith(f"{expected.label}: {expected.probability:.1%}\n")


def test_onnx_reads_missing_joints_and_axes_as_files_do(motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions[:6], splits=False)
    options = {"layout": "h36m", "min_score": 0.3, "up": "z", "flip_z": True}
    recognizer = train(directory, tmp_path / "run", **options, **TINY)
    assert export(recognizer, tmp_path / "model.onnx")["not_included"] == []
    x = motions[0].to_array() + 5
    x[0, ::3, 4] = 0
    x[0, ::4, 9] = -1
    array = torch.cat([x, torch.rand_like(x[..., :1])], dim=-1)
    inputs = {"keypoints": array[None, ..., :3].numpy(), "score": array[None, ..., 3].numpy()}
    [[actual]] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    expected = recognizer.predict(array)
    assert actual == pytest.approx(list(expected.scores.values()), abs=1e-4)
