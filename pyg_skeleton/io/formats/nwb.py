"""The ``PoseEstimation`` groups of NWB files, as the ndx-pose extension specifies them.

They are read with h5py. sleap-io reads only those that it wrote, and discards their timestamps.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.io.formats.deeplabcut import MIN_SCORE
from pyg_skeleton.io.hdf5 import list_groups, read_array, read_names, read_number, read_text
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.io.validation import check_items, check_joint_pairs, check_numeric
from pyg_skeleton.layout import Layout
from pyg_skeleton.layout.joint_names import split_words
from pyg_skeleton.limits import check_size

# Series that store a rate and series that store timestamps agree only up to rounding.
_TIME_RESOLUTION = 1e-6


def matches_hdf5(file: Any) -> bool:
    return "nwb_version" in file.attrs


def parse_hdf5(file: Any) -> Recording:
    estimations = _find_estimations(file)
    layout, first_series = _read_skeleton(estimations[0])
    tracks = [first_series]
    for estimation in estimations[1:]:
        other_layout, series = _read_skeleton(estimation)
        if set(other_layout.joints) != set(layout.joints):
            raise InputError(f"{estimations[0].name} and {estimation.name} have different joints")
        tracks.append(series)
    track_poses = [_read_track(series, layout.joints) for series in tracks]
    times = np.concatenate([track_times for track_times, _ in track_poses])
    poses = np.concatenate([values for _, values in track_poses])
    is_deeplabcut = "deeplabcut" in read_text(estimations[0], "source_software").lower()
    return Recording(
        poses[..., :-1],
        poses[..., -1],
        track=np.arange(len(tracks)).repeat([len(values) for _, values in track_poses]),
        track_names=[_get_name(group).removeprefix("track=") for group in estimations],
        layout=layout,
        min_score=MIN_SCORE if is_deeplabcut else 0,
        format="NWB",
        omits_empty_frames=True,
        column_roles=[(group.name, "track") for group in estimations],
        **_index_times(times),
    )


def _find_estimations(file: Any) -> list[Any]:
    """The groups that each hold one animal. Triangulated poses have priority over camera views."""
    groups = list_groups(file, recursive=True)
    triangulated = _filter_by_type(groups, "MultiCameraPoseEstimation")
    candidates = [group for group in triangulated if _list_series(group)]
    candidates = candidates or _filter_by_type(groups, "PoseEstimation")
    estimations = [group for group in candidates if _list_series(group)]
    if not estimations:
        raise InputError("the NWB file has no PoseEstimation with a PoseEstimationSeries")
    for estimation in estimations[1:]:
        if _get_source(estimation) != _get_source(estimations[0]):
            raise InputError(
                f"{estimations[0].name} and {estimation.name} are in different modules or from "
                "different cameras or videos; save one recording per file"
            )
    return estimations


def _get_source(estimation: Any) -> list[object]:
    videos = read_names(estimation, "original_videos") if "original_videos" in estimation else []
    return [estimation.parent.name, videos, *map(estimation.get, ("source_video", "device"))]


def _read_skeleton(estimation: Any) -> tuple[Layout, dict[str, Any]]:
    """The layout, and the series of each joint that has one."""
    all_series = _list_series(estimation)
    # Before ndx-pose 0.2, the nodes and edges were in the estimation itself.
    skeleton = next(iter(_filter_by_type(list_groups(estimation), "Skeleton")), estimation)
    if "nodes" not in skeleton:
        series_by_name = {_get_name(series): series for series in all_series}
        return Layout("nwb", list(series_by_name)), series_by_name
    nodes = check_items("nodes", read_names(skeleton, "nodes"), str)
    series_by_node = {_match_node(_get_name(series), nodes): series for series in all_series}
    if len(series_by_node) < len(all_series):
        raise InputError(f"several series of {estimation.name} match the same node")
    edges = read_array(skeleton, "edges").tolist() if "edges" in skeleton else []
    return Layout.from_links("nwb", nodes, check_joint_pairs("edges", edges)), series_by_node


def _match_node(series_name: str, nodes: Sequence[str]) -> str:
    """Converters add prefixes, as in ``mouse1_snout`` and ``PoseEstimationSeriesSnout``."""
    if series_name in nodes:
        return series_name
    key = "".join(split_words(series_name))
    matches = [node for node in nodes if key.endswith("".join(split_words(node)))]
    if not matches:
        raise InputError(f"series {series_name!r} matches none of the nodes {', '.join(nodes)}")
    return max(matches, key=len)


def _read_track(series: Mapping[str, Any], joints: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The timestamps ``[T]`` and the poses ``[T, V, C + 1]``. A series may omit timestamps."""
    samples = {joints.index(joint): _read_series(group) for joint, group in series.items()}
    times = _merge_times(np.concatenate([series_times for series_times, _ in samples.values()]))
    check_size(1, len(times), len(joints))
    num_channels = next(iter(samples.values()))[1].shape[1]
    poses = np.full((len(times), len(joints), num_channels), np.nan, np.float32)
    for joint, (series_times, values) in samples.items():
        rows = times.searchsorted(series_times, side="right") - 1
        poses[rows, joint] = values
    return times, poses


def _read_series(series: Any) -> tuple[np.ndarray, np.ndarray]:
    """The timestamps ``[T]``, and the coordinates followed by the score, ``[T, C + 1]``."""
    with add_error_context(series.name):
        x = check_numeric("data", read_array(series, "data"))
        conversion = read_number(series["data"].attrs, "conversion", 1)
        x = x * conversion + read_number(series["data"].attrs, "offset", 0)
        score = read_array(series, "confidence") if "confidence" in series else np.ones(len(x))
        if "starting_time" in series:
            rate = read_number(series["starting_time"].attrs, "rate", np.nan)
            times = read_number(series, "starting_time", 0) + np.arange(len(x)) / rate
        else:
            times = check_numeric("timestamps", read_array(series, "timestamps")).astype(float)
        if x.shape[1:] not in ((2,), (3,)) or not times.shape == score.shape == x.shape[:1]:
            raise InputError(
                "expected data of shape [T, 2 or 3] with T timestamps and confidences, got shapes "
                f"{list(x.shape)}, {list(times.shape)} and {list(score.shape)}"
            )
        if not np.isfinite(times).all():
            raise InputError("the timestamps or the rate must be finite")
        return times, np.column_stack([x, check_numeric("confidence", score)])


def _index_times(times: np.ndarray) -> dict[str, Any]:
    if not len(times):
        raise InputError("the pose series have no samples")
    # Without a frame rate, SLEAP and DeepLabCut write frame numbers as timestamps.
    if (times == times.round()).all():
        return index_frames(times)
    unique_times = _merge_times(times)
    indices = unique_times.searchsorted(times, side="right") - 1
    times = unique_times[indices]
    fields = index_frames(None, times)
    # NWB's unit is seconds, even if the resulting rate is below 1 fps.
    fps = (fields["num_frames"] - 1) / np.ptp(times) if len(unique_times) > 1 else None
    return fields | {"time": times, "fps": fps}


def _merge_times(times: np.ndarray) -> np.ndarray:
    """The sorted timestamps that differ by more than ``_TIME_RESOLUTION``."""
    unique_times = np.unique(times)
    is_distinct = np.diff(unique_times, prepend=-np.inf) > _TIME_RESOLUTION
    return unique_times[is_distinct]


def _list_series(estimation: Any) -> list[Any]:
    return _filter_by_type(list_groups(estimation), "PoseEstimationSeries")


def _filter_by_type(groups: Sequence[Any], neurodata_type: str) -> list[Any]:
    return [group for group in groups if read_text(group.attrs, "neurodata_type") == neurodata_type]


def _get_name(group: Any) -> str:
    return group.name.rpartition("/")[2]
