"""The output of a reader, before the reading options are applied."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.limits import check_size


class Pose(NamedTuple):
    """One person in one frame: ``points [V, C]``, and optionally ``score [V]`` and a track id."""

    points: Any
    score: Any = None
    track: object = None


# The poses of one frame, and the fields of `Recording` that the frame determines.
ParsedFrame = tuple[list[Pose], dict[str, Any]]


@dataclass
class Recording:
    """D detected poses, each with a frame index and optionally a track.

    Attributes:
        x: ``[D, V, C]`` coordinates; NaN where missing.
        score: ``[D, V]`` confidences, or None.
        frame: ``[D]`` frame indices, from 0.
        track: ``[D]`` indices into ``track_names``. If None, persons are tracked by their poses.
        layout: The skeleton, if the file or its format determines it.
        joints: The joint names of ``x``, if they differ from those of ``layout``.
        usual_layout: The format's default layout for V joints. A custom layout overrides it.
        min_score: The format's default for that option. Likewise ``max_persons`` and ``min_track``.
        label: The class name or index in the file.
        notes: Diagnostics: counts of dropped values and of assumptions, by description.
        first_frame: The file's number of frame index 0.
        frame_origin: The file's number of the frame at 0 seconds: 1 if the format counts from 1.
        time: ``[D]`` the file's timestamps in seconds, or None.
        empty_frames: The indices of frames that the file lists without a pose. Unlike frames that
            it skips, they are never interpolated. A pose of NaNs has the same effect.
        omits_empty_frames: Whether the format skips the frames without detections.
        has_unreliable_ids: Whether ``track`` may be only the order of detection and ``frame`` may
            repeat, as in arrays and tables. If so, evident errors in both are repaired.
        zero_is_missing: False if the format never marks an undetected joint by the origin.
        annotations: ``[D]`` values per pose, by role: ``label``, ``clip``, ``subject``, ``split``.
        column_roles: Pairs of a column or channel of the file and how it was read.
    """

    x: np.ndarray
    score: np.ndarray | None
    frame: np.ndarray
    num_frames: int
    track: np.ndarray | None = None
    track_names: Sequence[str] = ()
    layout: LayoutLike | None = None
    joints: Sequence[str] | None = None
    usual_layout: str | None = None
    min_score: float = 0.0
    max_persons: int | None = None
    min_track: int | None = None
    fps: float | None = None
    image_size: Sequence[int] | None = None
    label: int | str | None = None
    format: str = ""
    notes: Counter[str] = field(default_factory=Counter)
    _: KW_ONLY
    first_frame: int = 0
    frame_origin: int = 0
    time: np.ndarray | None = None
    empty_frames: Sequence[int] = ()
    omits_empty_frames: bool = False
    has_unreliable_ids: bool = False
    zero_is_missing: bool = True
    annotations: dict[str, np.ndarray] = field(default_factory=dict)
    column_roles: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.x.ndim != 3 or self.x.shape[2] not in (2, 3):
            raise InputError(
                f"poses must have shape [joints, 2 or 3], got {list(self.x.shape[1:])}"
            )
        if self.score is not None and self.score.shape != self.x.shape[:2]:
            raise InputError(
                f"expected {self.x.shape[1]} scores per pose, got shape {list(self.score.shape[1:])}"
            )
        if self.num_frames < 1:
            raise InputError("the recording has no frames")
        if self.frame.min(initial=0) < 0:
            raise InputError(f"frame indices must not be negative, got {self.frame.min()}")
        check_size(1, self.num_frames, self.x.shape[1])

    def select_poses(self, rows: np.ndarray) -> Recording:
        """A recording of the poses with the indices ``rows``, trimmed to their frames."""
        frame = self.frame[rows]
        start = int(frame.min())
        return replace(
            self,
            x=self.x[rows],
            score=None if self.score is None else self.score[rows],
            frame=frame - start,
            num_frames=int(frame.max()) + 1 - start,
            track=None if self.track is None else self.track[rows],
            notes=Counter(),
            first_frame=self.first_frame + start,
            time=None if self.time is None else self.time[rows],
            empty_frames=[index - start for index in self.empty_frames],
            annotations={role: values[rows] for role, values in self.annotations.items()},
        )

    def split_by_annotations(self) -> Iterator[Recording]:
        """Yields the runs of consecutive poses with equal ``annotations``.

        A run also ends where a track's frame numbers restart. If simultaneous tracks have
        different annotations, each track is split separately.
        """
        track = np.zeros_like(self.frame) if self.track is None else self.track
        rows = np.arange(len(self.frame))
        is_boundary = self._find_annotation_changes(rows)
        if (is_boundary & (np.diff(self.frame) == 0) & (np.diff(track) != 0)).any():
            rows = track.argsort(kind="stable")
            is_boundary = self._find_annotation_changes(rows) | (np.diff(track[rows]) != 0)
        for run in np.split(rows, np.flatnonzero(is_boundary) + 1):
            by_track = run[track[run].argsort(kind="stable")]
            is_restart = (np.diff(self.frame[by_track]) < 0) & (np.diff(track[by_track]) == 0)
            restarts = np.sort(run.searchsorted(by_track[1:][is_restart]))
            # The tracks of one clip restart in the same frame, which begins only one run.
            is_new_frame = self.frame[run[restarts]] != self.frame[run[restarts - 1]]
            yield from map(self.select_poses, np.split(run, restarts[is_new_frame]))

    def _find_annotation_changes(self, rows: np.ndarray) -> np.ndarray:
        is_changed = np.zeros(len(rows) - 1, bool)
        for values in self.annotations.values():
            ordered_values = values[rows]
            is_changed |= ordered_values[1:] != ordered_values[:-1]
        return is_changed

    @classmethod
    def from_tracks(
        cls, x: np.ndarray, score: np.ndarray | None = None, **metadata: Any
    ) -> Recording:
        """Builds a recording from dense tracks.

        Args:
            x: Coordinates ``[M, T, V, C]``.
            score: Confidences ``[M, T, V]``. (default: ``None``)
            **metadata: The other fields.
        """
        if x.ndim != 4:
            raise InputError(
                f"expected shape [persons, frames, joints, coordinates], got {list(x.shape)}"
            )
        num_tracks, num_frames, num_joints, num_coords = x.shape
        check_size(num_tracks, num_frames, num_joints)
        num_poses = num_tracks * num_frames
        track, frame = np.indices((num_tracks, num_frames)).reshape(2, num_poses)
        x = x.reshape(num_poses, num_joints, num_coords)
        if score is not None:
            score = score.reshape(num_poses, *score.shape[2:])
        return cls(x, score, frame, num_frames, track, **metadata)

    @classmethod
    def from_frames(
        cls, frames: Sequence[tuple[int, Sequence[Pose]]], joints_if_empty: int = 1, **metadata: Any
    ) -> Recording:
        """Builds a recording from per-frame detections.

        Track ids are used only if every pose has one and they are unique within each frame.

        Args:
            frames: Pairs of a frame index and the poses in that frame.
            joints_if_empty: V, if there are no poses. (default: ``1``)
            **metadata: The other fields.
        """
        poses = [pose for _, frame_poses in frames for pose in frame_poses]
        joint_counts = {len(pose.points) for pose in poses}
        if len(joint_counts) > 1:
            raise InputError(
                f"poses must have equal joint counts, got {min(joint_counts)} and {max(joint_counts)}"
            )
        x = np.empty((0, joints_if_empty, 2), np.float32)
        score = None
        if poses:
            x = np.array([pose.points for pose in poses], np.float32)
            ones = np.ones(len(poses[0].points))
            score = np.array([ones if p.score is None else p.score for p in poses], np.float32)
        frame = [index for index, frame_poses in frames for _ in frame_poses]
        track_ids = [pose.track for pose in poses]
        if None not in track_ids and len(set(zip(frame, track_ids, strict=True))) == len(poses):
            metadata |= index_tracks(track_ids)
        num_frames = max((index for index, _ in frames), default=-1) + 1
        metadata["empty_frames"] = [index for index, frame_poses in frames if not frame_poses]
        return cls(x, score, np.array(frame, np.int64), num_frames, **metadata)


def enumerate_unique[Key: Hashable](keys: Iterable[Key]) -> dict[Key, int]:
    """Maps each distinct key to its index in order of first appearance."""
    return {key: index for index, key in enumerate(dict.fromkeys(keys))}


def index_tracks(track_ids: Sequence[object] | np.ndarray) -> dict[str, Any]:
    """The ``track`` and ``track_names`` fields for each pose's track id."""
    indices = enumerate_unique(track_ids)
    return {
        "track": np.array([indices[track_id] for track_id in track_ids], dtype=np.int64),
        "track_names": list(map(str, indices)),
    }
