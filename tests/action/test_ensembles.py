import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton import InputError, evaluate, load, train
from pyg_skeleton.action.objective import TaskObjective
from pyg_skeleton.action.tasks.metrics import compute_confusion_metrics
from pyg_skeleton.datasets import SkeletonDataset, register_dataset
from pyg_skeleton.models import MODELS
from pyg_skeleton.recipes import get_recipe, recipe_names
from pyg_skeleton.training.distributed import get_default_device
from tests.support import TINY, random_clip, save_class_directories


@register_dataset("folded")
class TwoFoldDataset(SkeletonDataset):
    layout = "h36m"
    protocols = ("p0", "p1")

    def describe(self, path):
        split = "test" if self.protocol in path.stem else "train"
        return super().describe(path)._replace(split=split)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_and_loads(motions, tmp_path, model):
    trained = train(motions, tmp_path, model=model, **TINY | {"epochs": 12})
    assert trained.metrics["top1"] > 0.6
    assert_close(load(tmp_path).probabilities(motions[:4]), trained.probabilities(motions[:4]))


@pytest.mark.parametrize("name", recipe_names())
def test_named_recipes_train(name, tmp_path):
    assert (get_recipe(name) == get_recipe()) == (name == "default")
    layout, coords = ("openpose18", 2) if "kinetics" in name else ("ntu", 3)
    clips = [random_clip(layout, 1 + i % 3, 9 + i, coords, 0.1, y=i % 2) for i in range(4)]
    train(
        clips,
        tmp_path,
        recipe=name,
        steps=2,
        workers=0,
        network={"widths": [6, 12], "strides": None},
    )
    assert load(tmp_path).probabilities(clips).isfinite().all()


def test_an_ensemble_is_the_mean_of_its_streams(motions, tmp_path):
    train(motions, tmp_path, recipe="2s-agcn", ensemble=["joint+score", "bone"], **TINY)
    recognizer = load(tmp_path, device="cpu")
    clip = motions[0]
    members = recognizer.model.members
    assert [member.streams.streams for member in members] == [("joint", "score"), ("bone",)]
    expected = sum(member(recognizer.preprocess(clip)).softmax(-1) for member in members) / 2
    assert_close(recognizer.probabilities([clip]), expected)


def test_repeated_entries_have_independent_weights(motions, tmp_path):
    trained = train(motions, tmp_path, ensemble=["bone", "bone"], **TINY)
    clip = trained.preprocess(motions[0]).to(get_default_device())
    first, second = (member(clip) for member in load(tmp_path).model.members)
    assert not first.allclose(second, atol=0.01)
    assert_close([first, second], [member(clip) for member in trained.model.members])


def test_dgnn_unfreezes_its_graph_on_schedule_after_resuming(motions, tmp_path, monkeypatch):
    start_epoch = TaskObjective.start_epoch
    graph_weights = []

    def record_and_interrupt(self, epoch, epochs):
        graph_weights.append(self.model.blocks[0].graph.weight.clone())
        if len(graph_weights) == 2:
            raise KeyboardInterrupt
        start_epoch(self, epoch, epochs)

    settings = TINY | {"model": "dgnn", "epochs": 4, "freeze_graph": 0.5}
    uninterrupted = train(motions, tmp_path / "uninterrupted", **settings)
    monkeypatch.setattr(TaskObjective, "start_epoch", record_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(motions, tmp_path / "resumed", **settings)
    resumed = train(motions, tmp_path / "resumed", **settings)
    has_changed = [not weight.equal(graph_weights[0]) for weight in graph_weights]
    assert has_changed == [False, False, False, False, True]
    assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), atol=0, rtol=0)


def test_runs_are_fused_compute_confusion_metrics_name(trained, motions, tmp_path):
    other = train(
        save_class_directories(tmp_path / "clips", motions), tmp_path / "run", layout="h36m", **TINY
    )
    assert other.class_names != trained.class_names
    test = motions.subset("test")
    fused = [
        [a.scores[name] + b.scores[name] for name in trained.class_names]
        for a, b in zip(trained.predict(test), other.predict(test), strict=True)
    ]
    expected = compute_confusion_metrics(
        torch.tensor(fused), torch.tensor(test.labels), trained.class_names
    )
    assert evaluate([trained, tmp_path / "run"], motions)["confusion"] == expected["confusion"]


def test_protocol_is_saved_and_must_match_for_fusion(motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions, splits=False)
    runs = []
    for protocol in TwoFoldDataset.protocols:
        runs.append(train("folded", tmp_path / protocol, root=directory, protocol=protocol, **TINY))
    default = evaluate(runs[1], "folded", directory)
    assert (default["protocol"], default["overlap"]) == ("p1", 0)
    assert evaluate(runs[1], "folded", directory, protocol="p0")["overlap"] == 12
    with pytest.raises(InputError, match="different protocols"):
        evaluate(runs, "folded", directory)


def test_views_average_temporal_crops(trained, motions):
    clip = motions[0]
    array = clip.to_array()
    length = round(0.85 * clip.num_frames)
    start = (clip.num_frames - length + 1) // 2
    window = clip.with_poses(array[:, start : start + length], clip.poses()[1][:, :length])
    expected = trained.probabilities([clip, trained.preprocess.steps[0](window)])
    averaged = trained.probabilities([motions[5], clip], views=2)[1]
    assert_close(averaged, expected.mean(dim=0), atol=0.02, rtol=0)
    assert not averaged.allclose(expected[0], atol=1e-5)


def test_recipe_views_are_the_inference_default(motions, tmp_path):
    metrics = train(motions, tmp_path, views=3, **TINY).metrics
    recognizer = load(tmp_path, device="cpu")
    clip = motions[0]
    scores = torch.tensor([[*recognizer.predict(clip).scores.values()]])
    assert_close(scores, recognizer.probabilities([clip], views=3))
    assert not scores.equal(recognizer.probabilities([clip], views=1))
    assert metrics["confusion"] == evaluate(tmp_path, motions, views=3)["confusion"]


def test_fine_tuning_inherits_the_backbone_and_training_fingerprints(trained, motions, tmp_path):
    clips = SkeletonDataset([random_clip(y=i % 2) for i in range(8)], class_names=["a", "b"])
    tuned = train(clips, tmp_path / "run", init=trained.run.path, epochs=1, lr=1e-9)
    assert load(tmp_path / "run").probabilities(clips).shape == (8, 2)
    assert_close(list(tuned.model.blocks.parameters()), list(trained.model.blocks.parameters()))
    assert tuned.config["preprocess"] == trained.config["preprocess"]
    assert tuned.trained_on > trained.trained_on
    with pytest.raises(InputError, match=r"h36m.*sbu"):
        train([random_clip("sbu", y=i) for i in (0, 1)], tmp_path / "other", init=trained.run.path)
