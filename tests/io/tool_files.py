"""Synthetic files of pose tools, written by the tools' own libraries where they are installed."""

import json
import pickle
import tempfile
from pathlib import Path

import ezc3d
import h5py
import numpy as np
import sleap_io

NODES = ["head", "thorax", "tail"]
# [animals, frames, joints, coordinates]
ANIMALS = np.random.default_rng(0).uniform(0, 2, (2, 4, 3, 2)).round(2) + np.array(
    [[[[100, 50], [110, 80], [105, 120]]], [[[400, 50], [410, 80], [405, 120]]]]
)
# [frames, markers, coordinates]
MARKERS = np.random.default_rng(1).uniform(100, 900, (4, 3, 3)).round(1)


def get_file_content(write, *arguments, **options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "a.c3d")  # ezc3d requires this suffix.
        write(path, *arguments, **options)
        return path.read_bytes()


def build_sleap_labels(video_path="absent.mp4"):
    """Two tracks in frames 100 to 103 of a video that is not opened."""
    skeleton = sleap_io.Skeleton([*NODES], [("thorax", "head"), ("thorax", "tail")], name="fly")
    metadata = {"filename": str(video_path), "fps": 25, "shape": (200, 480, 640, 1)}
    video = sleap_io.Video(str(video_path), backend_metadata=metadata, open_backend=False)
    tracks = [sleap_io.Track("female"), sleap_io.Track("male")]

    def build_instance(m, t):
        return sleap_io.PredictedInstance.from_numpy(
            ANIMALS[m, t], skeleton, point_scores=np.full(3, 0.75), score=0.9, track=tracks[m]
        )

    return sleap_io.Labels(
        [
            sleap_io.LabeledFrame(video, 100 + t, [build_instance(m, t) for m in range(2)])
            for t in range(4)
        ]
    )


def write_slp(path):
    sleap_io.save_slp(build_sleap_labels(), str(path))


def write_minimal_nwb(path):
    """Only the parts of an NWB file that are read."""
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"] = "2.8.0"
        estimation = file.create_group("mouse")
        estimation.attrs["neurodata_type"] = "PoseEstimation"
        estimation.update(nodes=NODES, edges=[[0, 1]], source_software="DeepLabCut")
        head, tail = estimation.create_group("head"), estimation.create_group("tail")
        head.update(data=ANIMALS[0, :, 0], confidence=np.ones(4), timestamps=np.arange(4) / 10)
        tail.update(data=ANIMALS[0, :, 2], starting_time=0.0)
        tail["starting_time"].attrs["rate"] = 10.0
        tail["data"].attrs["conversion"] = 1.0
        for series in head, tail:
            series.attrs["neurodata_type"] = "PoseEstimationSeries"


def write_c3d(path, x=MARKERS, names=NODES, first_frame=0, **parameters):
    content = ezc3d.c3d()
    content["header"]["points"]["first_frame"] = first_frame
    for key, value in {"RATE": [120], "UNITS": ["mm"], "LABELS": names}.items():
        content["parameters"]["POINT"][key]["value"] = value
    for key, value in parameters.items():
        content.add_parameter("POINT", key, value)
    content["data"]["points"] = np.concatenate([x.T, np.ones((1, *x.T.shape[1:]))])
    content.write(str(path))


def format_trc(x=MARKERS, names=NODES, fps=60, first_frame=1):
    """The layout of OpenSim's writer, with times rounded to three decimals."""
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", "a.trc"],
        ["DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units"],
        [fps, fps, len(x), len(names), "mm"],
        ["Frame#", "Time", *(cell for name in names for cell in (name, "", ""))],
        ["", "", *(f"{axis}{i + 1}" for i in range(len(names)) for axis in "XYZ")],
        [],
        *([n, f"{(n - 1) / fps:.3f}", *pose.flat] for n, pose in enumerate(x, first_frame)),
    ]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).replace("nan", "")


def format_sleap_table(rows):
    """``rows`` are tuples of a track, a frame number, points and one score for all joints."""
    names = [f"{node}.{axis}" for node in NODES for axis in ("x", "y", "score")]
    lines = [["track", "frame_idx", "instance.score", *names]]
    for track, number, points, score in rows:
        lines.append([track, number, score, *(v for point in points for v in (*point, score))])
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def format_yolo_table(poses, header="name,class,confidence,box,keypoints", prefixes=None):
    lines = [header]
    for pose, prefix in zip(poses, prefixes or [""] * len(poses), strict=True):
        keypoints = dict(zip(("x", "y", "visible"), pose.T.tolist(), strict=True))
        lines.append(f'{prefix}person,0,0.9,"{ {"x1": 1, "y1": 2} }","{keypoints}"')
    return "\n".join(lines) + "\n"


def write_deeplabcut_blocks(path, storage_format="table"):
    """Writes x and y in one block and the likelihoods in another, as pandas does for two dtypes."""
    labels = [("net", node, axis) for node in NODES for axis in ("likelihood", "x", "y")]
    blocks = [
        ([label for label in labels if label[2] != "likelihood"], ANIMALS[0].reshape(4, 6)),
        (labels[::3], np.float32([[0.75, 0.25, 0.75]] * 4)),
    ]
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs["pandas_type"] = "frame"
        if storage_format == "table":
            columns = {"index": np.arange(10, 14)}
            columns |= {f"values_block_{i}": values for i, (_, values) in enumerate(blocks)}
            dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
            group["table"] = np.array(list(zip(*columns.values(), strict=True)), dtype)
            group.attrs["non_index_axes"] = np.bytes_(pickle.dumps([(1, labels)], 0))
            for i, (block_labels, _) in enumerate(blocks):
                pickled_labels = np.bytes_(pickle.dumps(block_labels, 0))
                group["table"].attrs[f"values_block_{i}_kind"] = pickled_labels
            return
        group["axis1"] = np.arange(10, 14)
        indices = {"axis0": labels}
        for i, (block_labels, values) in enumerate(blocks):
            group[f"block{i}_values"] = values
            indices[f"block{i}_items"] = block_labels
        for name, index_labels in indices.items():
            group.attrs[f"{name}_nlevels"] = 3
            for i, level in enumerate(np.array(index_labels, "S").T):
                names, codes = np.unique(level, return_inverse=True)
                group.update({f"{name}_level{i}": names, f"{name}_label{i}": codes})


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path
