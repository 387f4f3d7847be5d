"""What holds for every skeleton model."""

import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton import InputError, Layout, SkeletonData
from pyg_skeleton.layout.registry import _BUILTIN
from pyg_skeleton.models import DGNN, MODELS
from pyg_skeleton.models.stem import STREAMS, InputFeatures
from tests.support import ODD, perturb_parameters, random_clip

every_model = pytest.mark.parametrize("cls", MODELS.values())


def build_small_model(cls, layout="sbu", coords=3, **arguments):
    return perturb_parameters(cls(layout, coords, 5, widths=[8, 16], **arguments)).eval()


@every_model
@pytest.mark.parametrize("layout", [*_BUILTIN, ODD, Layout("dot", ["dot"])], ids=str)
def test_scores_depend_on_the_clip_alone(cls, layout):
    coords = 3 if isinstance(layout, str) else 2
    model = build_small_model(cls, layout, coords, streams=STREAMS)
    clips = [random_clip(layout, persons, 7, coords, missing=0.1) for persons in (3, 1, 2)]
    batch = Batch.from_data_list(clips)
    logits = model(batch)
    assert logits.shape == (3, 5)
    assert_close(logits, torch.cat([model(clip) for clip in clips]), atol=1e-4, rtol=1e-4)

    x, score = (torch.cat([values.flip(0), 0 * values[:1]]) for values in clips[0].poses())
    shuffled = SkeletonData.from_array(x, layout, score)
    assert_close(model(shuffled), logits[:1], atol=1e-4, rtol=1e-4)
    model.train()(batch).square().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@every_model
def test_every_parameter_has_a_nonzero_gradient(cls):
    """In eval mode, since a batch norm in training cancels the bias before it."""
    model = perturb_parameters(cls("sbu", 3, 5, widths=[24, 48], streams=STREAMS)).eval().double()
    if isinstance(model, DGNN):
        model.freeze_graph(False)
    model(Batch.from_data_list([random_clip("sbu", 2), random_clip("sbu")])).sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.abs().max() > 1e-9, name


@every_model
def test_features_head_and_copies(cls):
    model, clip = build_small_model(cls), random_clip("sbu")
    features = model.forward_features(clip)
    assert_close(model.forward_head(features), model(clip))
    assert_close(pickle.loads(pickle.dumps(model))(clip), model(clip))
    with torch.no_grad():
        assert_close(model.forward_features(clip), features)
    model.reset_classifier(9)
    assert model(clip).shape == (1, 9)
    assert_close(model.forward_features(clip), features)


@every_model
def test_slots_average_in_an_absent_person(cls):
    model, clip = build_small_model(cls, person_slots=2), random_clip("sbu")
    x, score = clip.x[None], clip.score[None]
    expected = (model.embed_persons(x, score) + model.embed_persons(0 * x, 0 * score)) / 2
    assert_close(model.forward_features(clip), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="3 persons"):
        model(random_clip("sbu", persons=3))


@every_model
def test_other_skeletons_raise_input_error(cls):
    with pytest.raises(InputError, match=r"'ntu'.*'body25'"):
        build_small_model(cls, "ntu")(
            Batch.from_data_list([random_clip("ntu"), random_clip("body25")])
        )
    with pytest.raises(InputError, match="2-D"):
        build_small_model(cls)(random_clip("sbu", coords=2))


def test_streams_equal_their_definitions():
    clip = random_clip(ODD, missing=0.2)
    joints = clip.to_array()[0].transpose(0, 1)
    bones = torch.full_like(joints, torch.nan)
    for joint in {child for _, child in ODD.bones}:
        incoming = [joints[b] - joints[a] for a, b in ODD.bones if b == joint]
        bones[joint] = torch.stack(incoming).nanmean(dim=0)
    motions = [values.diff(dim=1, append=values[:, -1:]) for values in (joints, bones)]
    pose = joints - joints.nanmean(dim=0) + joints.nanmean(dim=(0, 1))
    displacement = pose - pose.nanmean(dim=1, keepdim=True)
    radius = joints.square().sum(dim=-1, keepdim=True).sqrt()
    radii = [radius, radius.diff(dim=1, append=radius[:, -1:])]
    streams = [joints, pose, bones, *motions, displacement, *radii, clip.score[..., None]]
    expected = torch.cat(streams, dim=-1).nan_to_num()
    assert_close(InputFeatures(ODD, 3, STREAMS)(clip.x[None], clip.score[None])[0], expected)
