"""Regression and multi-label runs against ridge regression, on UTD-MHAD with derived targets.

python -m benchmarks.clip_tasks regression|multilabel validation|test UTD_ROOT RUN [SETTINGS]

The clips are real. The targets are not annotations: formulas below derive them from the poses.
`validation` trains on subjects 1, 3 and 5 and scores subject 7. SETTINGS is a JSON object of
further arguments of `train`. RUN is trained first, unless it is finished.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from pyg_skeleton import SkeletonData, evaluate, load, train
from pyg_skeleton.datasets import UTDMHAD, SkeletonDataset
from pyg_skeleton.transforms import Center, Pipeline, Resample

FPS = 30
SUBJECTS = {"validation": ({1, 3, 5}, {7}), "test": ({1, 3, 5, 7}, {2, 4, 6, 8})}
ALPHAS = np.logspace(-1, 5, 13)


def derive_targets(clip, task):
    """Return a clip's targets by name."""
    joints = dict(zip(clip.layout.joints, clip.poses()[0][0].unbind(dim=1), strict=True))

    def measure_flexion(side, *names):
        first, middle, last = (joints[f"{side}_{name}"] for name in names)
        return cosine_similarity(middle - first, last - middle).clamp(-1, 1).acos().rad2deg()

    def measure_speed(name):
        return joints[name].diff(dim=0).norm(dim=1).mean() * FPS

    elbow = measure_flexion("right", "shoulder", "elbow", "wrist")
    knee = measure_flexion("right", "hip", "knee", "ankle")
    wrist_distance = (joints["right_wrist"] - joints["left_wrist"]).norm(dim=1)
    right_speed = measure_speed("right_wrist")
    left_speed = measure_speed("left_wrist")
    if task == "regression":
        return {
            "mean elbow flexion (degrees)": elbow.mean(),
            "peak knee flexion (degrees)": knee.max(),
            "mean wrist distance (cm)": 100 * wrist_distance.mean(),
            "right wrist speed (cm/s)": 100 * right_speed,
            "arm asymmetry (%)": 100 * (right_speed - left_speed) / (right_speed + left_speed),
        }
    trunk = joints["head"] - (joints["left_hip"] + joints["right_hip"]) / 2
    trunk_lean = (trunk[:, 1] / trunk.norm(dim=1)).acos().rad2deg()
    return {
        "wrist above head": (joints["right_wrist"] - joints["head"])[:, 1].max() > 0,
        "wrists together": wrist_distance.min() < 0.15,
        "elbow flexed": elbow.max() > 120,
        "knee flexed": knee.max() > 45,
        "trunk leaning": trunk_lean.max() > 20,
        "both arms moving": min(left_speed, right_speed) > 0.4,
    }


def build_dataset(task, protocol, root):
    source = UTDMHAD(root)
    clips = []
    for original, sample in zip(source, source.samples, strict=True):
        for split, subjects in zip(("train", "test"), SUBJECTS[protocol], strict=True):
            if sample.subject in subjects:
                targets = derive_targets(original, task)
                y = list(map(float, targets.values()))
                clip = SkeletonData.from_poses(*original.poses(), original.layout, y, FPS)
                clip.update({"split": split, "subject": sample.subject})
                clips.append(clip)
    return SkeletonDataset(clips, class_names=list(targets), target_type=task)


def compute_feature_sets(dataset):
    """The network's input, statistics of each joint at the full frame rate, and both."""
    inputs = []
    statistics = []
    for clip in dataset:
        duration = torch.tensor([clip.num_frames / FPS])
        durations = torch.cat([duration, duration.log()])
        resampled = Pipeline([Center(), Resample(32)])(clip).x
        inputs.append(torch.cat([resampled.flatten(), durations]))
        x = Center()(clip).x
        bones = x[clip.edge_index[1]] - x[clip.edge_index[0]]
        velocity = x.diff(dim=1)
        signals = (x, bones, velocity.abs(), velocity.norm(dim=2, keepdim=True))
        reductions = (torch.mean, torch.std, torch.amin, torch.amax)
        values = [reduce(signal, dim=1).flatten() for signal in signals for reduce in reductions]
        statistics.append(torch.cat([*values, durations]))
    sets = [torch.stack(inputs).double(), torch.stack(statistics).double()]
    return [*sets, torch.cat(sets, dim=1)]


def predict_ridge(features, targets, new_features):
    """Return ``[alphas, clips, targets]`` predictions from standardized features."""
    mean = features.mean(dim=0)
    std = features.std(dim=0).clamp(min=1e-9)
    standardized = (features - mean) / std
    eigenvalues, eigenvectors = torch.linalg.eigh(standardized @ standardized.T)
    kernel = ((new_features - mean) / std) @ standardized.T @ eigenvectors
    projected = eigenvectors.T @ (targets - targets.mean(dim=0))
    predictions = [kernel @ (projected / (eigenvalues[:, None] + alpha)) for alpha in ALPHAS]
    return torch.stack(predictions) + targets.mean(dim=0)


def run_ridge(training, test):
    """Leave-one-subject-out errors on ``training`` select each target's features and alpha."""
    targets = training.targets.double()
    subjects = torch.tensor([sample.subject for sample in training.samples])
    errors = []
    predictions = []
    feature_sets = zip(compute_feature_sets(training), compute_feature_sets(test), strict=True)
    for features, test_features in feature_sets:
        squared_errors = 0
        for is_held_out in subjects == subjects.unique()[:, None]:
            fold = features[~is_held_out], targets[~is_held_out], features[is_held_out]
            squared_errors += (predict_ridge(*fold) - targets[is_held_out]).square().sum(dim=1)
        errors.append(squared_errors)
        predictions.append(predict_ridge(features, targets, test_features))
    best_index = torch.cat(errors).argmin(dim=0)
    return torch.cat(predictions).take_along_dim(best_index[None, None], dim=0)[0]


def print_metrics(title, metrics):
    rows = metrics.get("per_target") or metrics["per_class"]
    for row in [*rows, metrics]:
        name = row.get("target") or row.get("class") or "all"
        values = [f"{key} {value:.3f}" for key, value in row.items() if isinstance(value, float)]
        print(f"{title:8}{name:30}{'  '.join(values)}")


def main(task, protocol, root, run, settings="{}"):
    dataset = build_dataset(task, protocol, root)
    if not Path(run, "model.safetensors").exists():
        train(dataset, run, task=task, **json.loads(settings))
    recognizer = load(run)
    print_metrics("network", evaluate(recognizer, dataset))

    test = dataset.subset("test")
    predictions = run_ridge(dataset.subset("train"), test)
    metrics = recognizer.task.compute_metrics(predictions, test.targets)
    metrics |= recognizer.task.compute_class_metrics(predictions, test.targets, test.class_names)
    print_metrics("ridge", metrics)


if __name__ == "__main__":
    main(*sys.argv[1:])
