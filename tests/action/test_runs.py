import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MessagePassing

from pyg_skeleton import InputError, evaluate, load, train
from pyg_skeleton.action.tasks.metrics import compute_accuracies, compute_confusion_metrics
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.models import STGCN
from pyg_skeleton.training.distributed import get_default_device
from tests.support import TINY, random_clip, save_class_directories


class MinimalConv(MessagePassing):
    def __init__(self, in_channels, out_channels, num_partitions):
        super().__init__(node_dim=0)
        self.lin = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index, edge_type, edge_weight):
        return self.propagate(edge_index, x=self.lin(x), weight=edge_weight)

    def message(self, x_j, weight):
        return x_j * weight[:, None, None]


def test_loaded_run_reproduces_training_metrics(trained, motions, tmp_path):
    recognizer = load(trained.run.path)
    test = motions.subset("test")
    assert trained.metrics["top1"] > 0.8
    assert evaluate(trained.run.path, motions)["confusion"] == trained.metrics["confusion"]
    is_correct = [
        p.label == test.class_names[y]
        for p, y in zip(recognizer.predict(test), test.labels, strict=True)
    ]
    assert np.mean(is_correct) == pytest.approx(trained.metrics["top1"])

    array = test[0].to_array()[0].numpy()
    np.save(tmp_path / "clip.npy", array * 1000 + 500)
    clip = trained.preprocess(test[0]).to(get_default_device())
    expected = trained.model(clip).softmax(-1)[0].tolist()
    for source in (test[0], array, tmp_path / "clip.npy"):
        assert list(recognizer.predict(source).scores.values()) == pytest.approx(expected, abs=1e-4)


def test_incompatible_clips_raise(trained):
    with pytest.raises(InputError, match=r"h36m.*coco17"):
        trained.predict(random_clip("coco17"))
    with pytest.raises(InputError, match="no person detected"):
        trained.predict(np.zeros((5, 17, 3)))


def test_custom_layer_uses_the_recipe_and_loads(motions, tmp_path):
    model = partial(STGCN, conv=MinimalConv, graph="importance")
    trained = train(motions, tmp_path, model=model, **TINY)
    assert [block.spatial.conv.lin.out_features for block in trained.model.blocks] == [12, 24]
    with pytest.raises(InputError, match=r"load\(run, model="):
        load(tmp_path)
    assert_close(load(tmp_path, model=model).probabilities(motions), trained.probabilities(motions))


def test_factory_receives_the_same_arguments_on_load(motions, tmp_path):
    def factory(layout, num_coords, num_classes, **network):
        return STGCN(
            layout, num_coords, num_classes, conv=MinimalConv, strategy="distance", **network
        )

    trained = train(motions, tmp_path, model=factory, **TINY)
    assert_close(
        load(tmp_path, factory).probabilities(motions[:3]), trained.probabilities(motions[:3])
    )


def test_model_instance_is_saved_with_its_arguments(motions, tmp_path):
    model = STGCN("h36m", 3, 6, widths=(8,), strategy="distance", max_hop=2)
    trained = train(motions, tmp_path, model=model, **TINY)
    assert_close(load(tmp_path).probabilities(motions), trained.probabilities(motions))


def test_directory_without_splits_is_evaluated_on_held_out_clips(motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions, splits=False)
    metrics = train(directory, tmp_path / "run", layout="h36m", **TINY).metrics
    again = evaluate(tmp_path / "run", directory)
    assert (metrics["clips"], again["clips"], again["overlap"]) == (18, 18, 0)
    assert again["confusion"] == metrics["confusion"]


def test_classes_are_matched_by_name(trained, motions, tmp_path):
    # The directory names sort in another order than the run's classes.
    directory = save_class_directories(tmp_path, motions.subset("test"))
    assert evaluate(trained, directory)["confusion"] == trained.metrics["confusion"]
    (directory / "test/wave").rename(directory / "test/salute")
    row = evaluate(trained, directory)["per_class"][-1]
    assert (row["class"], row["clips"], row["accuracy"]) == ("salute", 4, 0)


def test_overlap_by_id_or_digest_is_reported_separately(trained, motions):
    copied = motions.subset("train")[0]
    copied.sample_id = "copy"
    renamed, *unseen = motions.subset("test")
    renamed.sample_id = motions.samples[1].sample_id
    dataset = SkeletonDataset([copied, renamed, *unseen], class_names=motions.class_names)
    result = evaluate(trained, dataset, split="all")
    assert (result["overlap"], result["without_overlap"]["clips"]) == (2, len(unseen))
    assert result["without_overlap"]["top1"] == evaluate(trained, dataset[2:])["top1"]


def test_metrics_match_known_values():
    scores = torch.tensor([[6.0, 5, 4, 3, 2, 1]] * 3 + [[0, 1, 0, 0, 0, 0]])
    labels = torch.tensor([0, 0, 5, 0])
    assert compute_accuracies(scores, labels) == pytest.approx(
        {"clips": 4, "top1": 0.5, "top5": 0.75, "mean_class_accuracy": 1 / 3}
    )
    result = compute_confusion_metrics(scores, labels, list("abcdef"))
    assert result["confusion"][0] == [2, 1, 0, 0, 0, 0]
    assert result["per_class"][1] == {"class": "b", "clips": 0, "accuracy": None, "precision": 0}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 99}, "upgrade"),
        ({"model": {"name": "os.system", "num_coords": 3, "members": [{}]}}, "unknown model"),
        (
            {"model": {"name": "stgcn", "num_coords": 3, "members": [{"conv": "os.system"}]}},
            r"config\.json",
        ),
        ({"class_names": ["a"]}, r"model\.safetensors"),
        ({"action_task": "poetry"}, "unknown action_task 'poetry'"),
        ({"layout": None}, r"config\.json"),
    ],
)
def test_invalid_config_raises(trained, tmp_path, overrides, message):
    path = shutil.copytree(trained.run.path, tmp_path / "run") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(InputError, match=message):
        load(path.parent)


def test_fused_runs_are_weighted(trained, motions):
    permuted = load(trained.run.path)
    permuted.class_names = permuted.class_names[::-1]
    expected = evaluate(trained, motions)["top1"]
    assert evaluate([trained, permuted], motions, weights=[100, 1])["top1"] == expected
    assert evaluate([trained, permuted], motions, weights=[1, 100], fusion="logits")["top1"] < 0.2
