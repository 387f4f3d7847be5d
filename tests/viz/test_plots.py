import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex
from PIL import Image
from torch_geometric.explain import Explainer, GNNExplainer

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, Layout, SkeletonData, explain, show, train
from pyg_skeleton.action import ExplainerWrapper, Segment
from pyg_skeleton.action.inference.attribution import compute_mean_adjacency
from pyg_skeleton.cli import main
from pyg_skeleton.models import MODELS
from pyg_skeleton.viz import draw_confusion, draw_timeline
from pyg_skeleton.viz.geometry import project_clip
from tests.support import ODD, TINY, perturb_parameters, random_clip


@pytest.mark.parametrize("axes", [[0, 1, 2], [0, 2, 1], [0, 1]])
@pytest.mark.parametrize("sign", [1, -1])
def test_clips_are_drawn_upright(motions, axes, sign):
    x, score = motions[0].poses()
    points = project_clip(motions[0].with_poses(x[..., axes] * sign, score))[0, 0]
    ankle_to_head = (
        points[motions.layout.index("head")] - points[motions.layout.index("left_ankle")]
    )
    assert ankle_to_head[1] > 1.2 and abs(ankle_to_head[0]) < 0.5


def test_show_draws_gifs_frames_and_layouts(tmp_path):
    clip = random_clip(ODD, persons=2, frames=5, coords=2, missing=0.3)
    show(clip, tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 5
    assert [axes.get_xlabel() for axes in show(clip).axes] == [f"frame {t}" for t in range(5)]
    for layout in (ODD, Layout("dot", ["dot"])):
        texts = [text.get_text() for text in show(layout, tmp_path / "b.png").axes[0].texts]
        assert texts.count("") == layout.num_bones and f"0 {layout.joints[0]}" in texts
    assert main(["show", "coco17", "--out", str(tmp_path / "c.svg")]) == 0


def test_names_are_not_parsed_as_mathtext(tmp_path):
    names = [r"$\bad$", "_hidden"]
    figure = draw_confusion([[3, 1], [0, 2]], names, tmp_path / "a.png")
    assert [text.get_text() for text in figure.axes[0].texts] == ["3", "1", "2"]
    figure = draw_timeline(
        [Segment("0", 5 * i, 5 * i + 4, name, 1) for i, name in enumerate(names)],
        tmp_path / "b.png",
    )
    assert [text.get_text() for text in figure.legends[0].texts] == names
    assert [(bar.get_x(), bar.get_width()) for bar in figure.axes[0].patches] == [(0, 4), (5, 4)]


def test_training_writes_its_plots(trained):
    for name in ("curves.png", "confusion.png"):
        assert np.asarray(Image.open(trained.run.path / name)).std() > 10


def repeat_first_frame(clip):
    return T.Loop(clip.num_frames)(T.Crop(1)(clip))


@pytest.fixture(scope="module")
def run_with_idle_class(motions, tmp_path_factory):
    """Without an idle class, the motionless baseline of `explain` may be classified as a kick."""
    clips = list(motions.subset("train"))
    for clip in clips[::5]:
        idle = T.RandomJitter()(repeat_first_frame(clip))
        idle.y = torch.tensor([len(motions.class_names)])
        idle.sample_id = f"idle {clip.sample_id}"
        clips.append(idle)
    return train(clips, tmp_path_factory.mktemp("idle") / "run", **TINY | {"epochs": 60})


@pytest.mark.parametrize(
    ("action", "limb"),
    [("wave", ["shoulder", "elbow", "wrist"]), ("kick", ["hip", "knee", "ankle"])],
)
def test_attribution_concentrates_on_the_moving_limb(
    run_with_idle_class, motions, tmp_path, caplog, action, limb
):
    test = motions.subset("test")
    label = motions.class_names.index(action)
    explanation = explain(run_with_idle_class, test[test.labels.index(label)], tmp_path / "a.png")
    assert explanation.label == str(label) and explanation.weights.sum() == pytest.approx(1)
    joints = [motions.layout.index(f"right_{joint}") for joint in limb]
    assert explanation.weights[..., joints].sum() > 0.7 and "Standing still" not in caplog.text


def test_a_posture_is_attributed_to_the_joint_that_defines_it(motions, tmp_path, caplog):
    wrist_indices = [motions.layout.index(f"{side}_wrist") for side in ("left", "right")]
    clips = []
    for index in range(33):
        label = index % 3  # The third class raises no wrist.
        x = motions[index].poses()[0][:, :1].clone()
        x[:, :, wrist_indices[label : label + 1], 1] += 1
        clips.append(SkeletonData.from_array(x, motions.layout, y=label))
    recognizer = train(clips, tmp_path, steps=40, frames=2, network={"widths": [16]})
    for clip, wrist_index in zip(clips, wrist_indices, strict=False):
        joint_weights = explain(recognizer, clip).weights.sum(dim=(0, 1))
        assert joint_weights.sum() == pytest.approx(1) and joint_weights.argmax() == wrist_index

    assert "Standing still" not in caplog.text
    x, _ = clips[0].poses()
    translated = x + torch.linspace(0, 0.3, 8)[:, None, None] * torch.tensor([1, 0, 0])
    explain(recognizer, SkeletonData.from_array(translated, motions.layout))
    assert "Standing still" in caplog.text


@pytest.mark.parametrize("cls", MODELS.values())
def test_gnn_explainer_and_the_learned_graph(cls):
    model = cls(ODD, 2, 3, widths=[6, 6]).eval()
    clip = T.Normalize()(random_clip(ODD, persons=2, coords=2))
    graph = compute_mean_adjacency(model)
    assert (graph[tuple(ODD.edge_index)] > 0.1).all()
    assert graph[0, 5] < 1e-4
    wrapper = ExplainerWrapper(perturb_parameters(model), clip)
    before = model(clip)
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(wrapper, GNNExplainer(epochs=3), "model", config, "object", "object")
    result = explainer(wrapper.x, wrapper.edge_index)
    assert result.node_mask.shape == (12, 1)
    assert result.node_mask.all()
    assert result.edge_mask.std() > 0
    assert torch.equal(model(clip), before)


def test_show_colors_sides_and_follows_a_traveling_subject(motions):
    x, score = motions[0].poses()
    path = torch.arange(x.size(1))[:, None, None] * torch.tensor([2.0, 0, 0])
    clip = motions[0].with_poses(x + path, score)
    panels = show(clip, start=3, end=20, view=(0, 0)).axes
    for axes, frame in [(panels[0], 3), (panels[-1], 19)]:
        assert axes.get_xlabel().startswith(f"frame {frame}")
        joints = axes.collections[1]
        np.testing.assert_allclose(joints.get_offsets(), (x + path)[0, frame, :, :2], atol=1e-4)
        left, right = axes.get_xlim()
        assert right - left < 3
        assert all(left < position < right for position in joints.get_offsets()[:, 0])
    colors = dict(zip(clip.layout.joints, map(to_hex, joints.get_facecolors()), strict=True))
    assert (colors["left_wrist"], colors["right_wrist"]) == ("#0072b2", "#e07b00")
    np.testing.assert_allclose(project_clip(clip, (90, 0))[..., 0], x[..., 2], atol=1e-4)
    with pytest.raises(InputError, match="select no frame"):
        show(clip, start=5000)


def test_a_timeline_shows_the_confidence():
    axes = draw_timeline([Segment("0", 2, 6, "a", 0.25)]).axes[0]
    [bar] = axes.patches
    level = bar.get_y() + bar.get_height() / 4
    np.testing.assert_allclose(axes.collections[0].get_segments(), [[(2, level), (6, level)]])
