import os
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.dense.stgcn import DenseSTGCN
from pyg_skeleton import InputError, SkeletonData, get_layout, import_checkpoint, load, train
from pyg_skeleton.action.interop.importing.preprocessing import get_upstream_transforms
from pyg_skeleton.training.distributed import get_default_device
from pyg_skeleton.transforms import Pipeline
from tests.support import build_batch_from_dense, perturb_parameters, random_clip


def build_dense_stgcn(layout="ntu", widths=(8, 8, 16)):
    adjacency = get_layout(layout).adjacency("spatial_clipped")
    model = perturb_parameters(DenseSTGCN(adjacency, 3, 4, widths))
    model.A = adjacency
    return model.eval()


def convert_to_pyskl(dense, head):
    """The state dict of pyskl for the head `fc_cls`, and that of MMAction2 for `fc`."""
    names = {
        "st_gcn_networks": "gcn", "tcn.0": "gcn.bn", "tcn.2": "tcn.conv", "tcn.3": "tcn.bn",
        "residual.0": "residual.conv", "residual.1": "residual.bn", "backbone.fcn": f"cls_head.{head}",
    }  # fmt: skip
    state = {}
    for name, value in dense.state_dict().items():
        if name.startswith("edge_importance"):
            state |= {
                f"backbone.gcn.{name[-1]}.gcn.A": dense.A,
                f"backbone.gcn.{name[-1]}.gcn.PA": value,
            }
        elif name != "A":
            name = f"backbone.{name}"
            for old, new in names.items():
                name = name.replace(old, new)
            state[name] = value
    return state


def import_and_load(tmp_path, content, **options):
    torch.save(content, tmp_path / "checkpoint.pt")
    import_checkpoint(tmp_path / "checkpoint.pt", tmp_path / "run", overwrite=True, **options)
    return load(tmp_path / "run")


def preprocess_upstream(repository, clip, stream="joint", has_score=False):
    steps = get_upstream_transforms(
        repository, clip.layout, clip.num_coords, has_score, 2, stream, None, None
    )
    return Pipeline.from_config(steps)(clip).poses()[0]


@pytest.mark.parametrize("name", ["stgcn_ntu", "agcn_ntu", "ctrgcn_ntu", "stgcnpp_hagrid"])
def test_reference_logits_are_reproduced(shared, tmp_path, name):
    import_checkpoint(shared / f"reference/{name}.pt", tmp_path)
    recognizer = load(tmp_path)
    reference = np.load(shared / f"reference/{name}.npz")
    batch = build_batch_from_dense(reference["x"], recognizer.layout)
    expected = torch.tensor(reference["logits"])
    with torch.no_grad():
        assert_close(
            recognizer.model(batch.to(get_default_device())).cpu(), expected, atol=1e-4, rtol=0
        )
        assert sum(recognizer.predict(batch[0]).scores.values()) == pytest.approx(1)


def test_raw_clip_is_padded_as_in_the_reference_implementation(tmp_path):
    dense = build_dense_stgcn()
    clip = random_clip("ntu")
    state = {f"module.{name}": value for name, value in dense.state_dict().items()}
    content = {"meta": {"best": np.float64(0.9), "log": np.ones(3)}, "state_dict": state}
    recognizer = import_and_load(tmp_path, content, class_names=list("abcd"))
    x = torch.zeros(1, 3, 300, 25, 2)
    x[0, :, :8, :, 0] = clip.to_array()[0].permute(2, 0, 1)
    assert_close(recognizer.probabilities([clip]), dense(x).softmax(-1), atol=1e-4, rtol=0)
    assert recognizer.class_names == list("abcd")


def test_a_kinetics_model_takes_2d_clips_with_scores(tmp_path):
    dense = build_dense_stgcn("openpose18")
    clip = random_clip("openpose18", coords=2, missing=0.2)
    points = clip.to_array()
    score = clip.poses()[1]
    x = torch.zeros(1, 3, 300, 18, 2)
    x[0, :, :8, :, 0] = (
        torch.cat([points - 0.5, score[..., None]], -1).nan_to_num()[0].permute(2, 0, 1)
    )
    actual = import_and_load(tmp_path, dense.state_dict()).probabilities([clip])
    assert_close(actual, dense(x).softmax(-1), atol=1e-4, rtol=0)


def test_a_centered_kinetics_array_reaches_the_model_unchanged(tmp_path):
    dense = build_dense_stgcn("openpose18")
    x = torch.zeros(1, 3, 300, 18, 2)
    x[0, :2, :40, :, 0].uniform_(-0.3, 0.3)
    x[0, 2, :40, :, 0].uniform_(0.5, 1)
    x[0, 1, :40, 1, 0] = -0.4  # The neck is above the hips, so y points down.
    np.save(tmp_path / "val_data.npy", x.numpy())
    recognizer = import_and_load(tmp_path, dense.state_dict())
    for source in tmp_path / "val_data.npy", x.numpy():
        assert_close(recognizer.probabilities([source]), dense(x).softmax(-1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("head", ["fc_cls", "fc"])
def test_pyskl_and_mmaction2_adjacency_is_read_from_the_checkpoint(tmp_path, head):
    dense = build_dense_stgcn()
    dense.A[1, 7, 21] = 0.3  # An edge that the layout does not have.
    state = convert_to_pyskl(dense, head)
    x = torch.randn(2, 3, 10, 25, 2)
    assert_close(
        import_and_load(tmp_path, state).model.cpu()(build_batch_from_dense(x, "ntu")),
        dense(x),
        atol=1e-3,
        rtol=1e-4,
    )


@pytest.mark.parametrize(("head", "absent_coordinate"), [("fc_cls", 0), ("fc", -1)])
def test_pyskl_pickle_is_normalized_as_upstream(tmp_path, head, absent_coordinate):
    pixels = torch.rand(2, 100, 17, 2) * torch.tensor([320, 240])
    score = torch.empty(2, 100, 17).uniform_(0.5, 1)
    pixels[1, :60] = 0  # The second person enters late.
    score[1, :60] = 0
    score[0, :, 3] = 0.005
    annotation = {"keypoint": pixels.numpy(), "keypoint_score": score.numpy()}
    (tmp_path / "clip.pkl").write_bytes(pickle.dumps(annotation | {"img_shape": (240, 320)}))
    x = pixels / torch.tensor([160, 120]) - 1
    x[1, :60] = absent_coordinate
    if head == "fc_cls":
        x[0, :, 3] = 0  # Only pyskl masks low scores.

    dense = build_dense_stgcn("coco17")
    recognizer = import_and_load(tmp_path, convert_to_pyskl(dense, head))
    clip = recognizer.open(tmp_path / "clip.pkl")
    assert_close(recognizer.preprocess(clip).poses(), (x, score))
    expected = dense(torch.cat([x, score[..., None]], -1).permute(3, 1, 2, 0)[None]).softmax(-1)
    assert_close(recognizer.probabilities([clip]), expected, atol=1e-4, rtol=0)


def test_import_does_not_replace_its_input(tmp_path):
    import_and_load(tmp_path, build_dense_stgcn().state_dict())
    checkpoint = (tmp_path / "checkpoint.pt").rename(tmp_path / "run/resume.pt")
    with pytest.raises(InputError, match=r"resume\.pt"):
        import_checkpoint(checkpoint, tmp_path / "run", overwrite=True)
    assert checkpoint.exists()


def test_2s_agcn_preprocessing_loops_centers_and_aligns():
    clip = random_clip("ntu", persons=2, frames=7)
    x = preprocess_upstream("2s-agcn", clip)
    assert_close(x[:, 7:14], x[:, :7])
    assert x.size(1) == 300 and x[0, :, 1].abs().max() < 1e-6
    shoulders = x[0, 0, 8] - x[0, 0, 4]
    assert_close(shoulders / shoulders.norm(), torch.tensor([1.0, 0, 0]))
    assert_close(torch.pdist(x[:, 3].flatten(0, 1)), torch.pdist(clip.x[:, 3]))


def test_ctr_gcn_preprocessing_interpolates_the_center_crop():
    clip = random_clip("ntu", frames=90)
    centered = (clip.x - clip.x[1, 0])[:, 2:-2].mT
    expected = torch.nn.functional.interpolate(centered, 64, mode="linear").permute(2, 0, 1)
    assert_close(preprocess_upstream("ctr-gcn", clip)[0], expected, atol=1e-4, rtol=0)
    assert_close(
        preprocess_upstream("ctr-gcn", clip, "bone")[0, :, 3],
        expected[:, 3] - expected[:, 2],
        atol=1e-4,
        rtol=0,
    )


def test_pyskl_computes_motion_before_sampling_and_averages_scores():
    pixels = torch.arange(1.0, 301).view(300, 1, 1).expand(300, 17, 2) * torch.tensor([9.6, 5.4])
    clip = SkeletonData.from_array(pixels, "coco17", score=torch.full((300, 17), 0.8))
    x = preprocess_upstream("pyskl", clip, "joint_motion", has_score=True)
    assert_close(x, torch.tensor([0.01, 0.01, 0.8]).expand(1, 100, 17, 3))


def test_an_import_can_be_fine_tuned(tmp_path):
    import_and_load(
        tmp_path, build_dense_stgcn("openpose18").state_dict(), stream="bone", frames=12
    )
    clips = [random_clip("openpose18", coords=2, y=i % 3) for i in range(6)]
    train(clips, tmp_path / "tuned", init=tmp_path / "run", epochs=1)
    assert load(tmp_path / "tuned").probabilities(clips).shape == (6, 3)


def test_ambiguous_unsupported_and_unsafe_checkpoints_raise(tmp_path):
    class MaliciousPickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    state = build_dense_stgcn("sbu").state_dict()
    for content, message in [
        (state, "15 joints.*set layout"),
        (state | {"extra.weight": torch.ones(1)}, "extra.weight"),
        ({key: value for key, value in state.items() if key != "fcn.bias"}, "fcn.bias' is missing"),
        ({"conv1.weight": torch.ones(1)}, "not a checkpoint of"),
        ({"state_dict": state, "meta": MaliciousPickle()}, "mkdir"),
    ]:
        with pytest.raises(InputError, match=message):
            import_and_load(tmp_path, content)
    assert not (tmp_path / "executed").exists() and not (tmp_path / "run").exists()
    assert import_and_load(tmp_path, state, layout="sbu").layout.name == "sbu"
