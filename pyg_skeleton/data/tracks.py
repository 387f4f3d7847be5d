"""The persons of a long recording, stored sparsely."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np
import torch

from pyg_skeleton.data.heap import trim_heap
from pyg_skeleton.data.skeleton import SkeletonData
from pyg_skeleton.data.time_axis import TimeAxis
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_size

# A track keeps its claim to one of `max_persons` during an absence of up to this many frames.
_MAX_ABSENCE_FRAMES = 30
# In a clip with more points (persons x frames x joints), successive tracks may share a person slot.
_MAX_UNSHARED_POINTS = 2**22
_CHUNK_POSES = 2**13


@dataclass
class Tracks:
    """D poses in ascending frame order, to which the reading options have been applied.

    Attributes:
        x: ``[D, V, C]`` float32 coordinates; 0 where missing.
        score: ``[D, V]`` float32 confidences. Every pose has a visible joint.
        frame: ``[D]`` frame indices in ``[0, num_frames)``.
        track: ``[D]`` indices into ``track_names``.
        max_persons: The limit that :meth:`to_clip` and :meth:`iterate_track_clips` apply.
        fps: The frame rate, or NaN. This and the other attributes are those of a clip.
    """

    x: np.ndarray
    score: np.ndarray
    frame: np.ndarray
    track: np.ndarray
    track_names: tuple[str, ...]
    num_frames: int
    layout: Layout
    fps: float = math.nan
    time_axis: TimeAxis = field(default_factory=TimeAxis)
    image_size: tuple[int, ...] = ()
    sample_id: str = ""
    max_persons: int | None = None

    @classmethod
    def from_clip(cls, clip: SkeletonData) -> Tracks:
        """The inverse of :meth:`to_clip`."""
        x, score = (tensor.float().numpy(force=True) for tensor in clip.poses())
        frame, slot = np.nonzero(score.any(axis=2).T)
        track = slot
        names = clip.person_names
        if spans := clip.get("track_spans"):
            track = slot.copy()
            for index, (_, slot_name, first_frame) in enumerate(spans):
                if slot_name in names:
                    start = clip.time_axis.find_frame_index(first_frame)
                    row = frame.searchsorted(start)
                    is_in_slot = slot[row:] == names.index(slot_name)
                    np.putmask(track[row:], is_in_slot, index)
            names = tuple(name for name, _, _ in spans)
        return cls(
            x[slot, frame],
            score[slot, frame],
            frame,
            track,
            names,
            clip.num_frames,
            clip.layout,
            float(clip.fps),
            clip.time_axis,
            clip.image_size,
            clip.sample_id,
        )

    def to_clip(
        self, start: int = 0, end: int | None = None, names: Collection[str] | None = None
    ) -> SkeletonData:
        """The clip of the frames ``[start, end)``, with the persons who appear in them.

        If it would be huge and mostly empty, tracks that do not overlap share a person slot, and
        ``clip.track_spans`` lists each track's name, slot name and first frame number.

        Args:
            start: The first frame index. (default: ``0``)
            end: The exclusive end. (default: ``num_frames``)
            names: The tracks to include. (default: the ``max_persons`` tracks with the highest
                total score in these frames)
        """
        end = self.num_frames if end is None else end
        return self._build_clip(self._select_rows(start, end, names), start, end)

    def pop_clip(self) -> SkeletonData:
        """:meth:`to_clip` of all frames. It removes the poses, which lowers the peak memory."""
        rows = self._select_rows(0, self.num_frames, None)
        return self._build_clip(rows, 0, self.num_frames, clear=True)

    def _select_rows(self, start: int, end: int, names: Collection[str] | None) -> np.ndarray:
        first_row, end_row = self.frame.searchsorted([start, end])
        track = self.track[first_row:end_row]
        if names is None and not self.max_persons:
            return np.arange(first_row, end_row)
        if names is None:
            selected = rank_tracks(track, self.score[first_row:end_row])[: self.max_persons]
        else:
            selected = np.flatnonzero([name in names for name in self.track_names])
        is_selected = np.zeros(len(self.track_names), bool)
        is_selected[selected] = True
        return first_row + np.flatnonzero(is_selected.take(track))

    def iterate_track_clips(
        self, padding: int = 0, max_absence: int | None = None
    ) -> Iterator[tuple[int, SkeletonData]]:
        """Yields each track as a one-person clip of its own span, with the span's start index.

        ``max_persons`` limits the number of simultaneous tracks: in a frame with more, those with
        the highest total score are kept.

        Args:
            padding: The number of frames added at both ends, within the recording. (default: ``0``)
            max_absence: Split a track where it is absent for more frames. (default: ``None``)
        """
        rows_by_track = group_rows(self.track)
        if self.max_persons:
            self._limit_simultaneous_tracks(rows_by_track, self.max_persons)
        for track_rows in rows_by_track.values():
            for rows in self._split_at_absences(track_rows, max_absence):
                start, end = self._get_frame_range(rows)
                start = max(start - padding, 0)
                end = min(end + padding, self.num_frames)
                yield start, self._build_clip(rows, start, end)

    def _split_at_absences(self, rows: np.ndarray, max_absence: int | None) -> list[np.ndarray]:
        if not len(rows):
            return []
        absences = np.diff(self.frame.take(rows)) - 1
        is_long = absences > (math.inf if max_absence is None else max_absence)
        return np.split(rows, np.flatnonzero(is_long) + 1)

    def _limit_simultaneous_tracks(self, rows_by_track: dict[int, np.ndarray], limit: int) -> None:
        occupancy = np.zeros(self.num_frames, np.int32)
        for track in rank_tracks(self.track, self.score).tolist():
            rows = rows_by_track[track]
            counts = occupancy.take(self.frame.take(rows))
            rows_by_track[track] = rows.compress(counts < limit)
            for visit in self._split_at_absences(rows_by_track[track], _MAX_ABSENCE_FRAMES):
                start, end = self._get_frame_range(visit)
                occupancy[start:end] += 1

    def _get_frame_range(self, rows: np.ndarray) -> tuple[int, int]:
        """The frames ``[start, end)`` that the ascending ``rows`` span."""
        return self.frame.item(rows.item(0)), self.frame.item(rows.item(-1)) + 1

    def _build_clip(
        self, rows: np.ndarray, start: int, end: int, clear: bool = False
    ) -> SkeletonData:
        time_axis = self.time_axis.slice_frames(start, end, self.fps)
        slots, names, spans = self._assign_slots(rows, end - start)
        check_size(len(names), end - start, self.layout.num_joints)
        arrays = []
        for attribute in ("x", "score"):
            arrays.append(self._scatter_rows(getattr(self, attribute), rows, slots, start, end))
            if clear:  # Frees each sparse array before the next dense one is allocated.
                self._clear_arrays(attribute)
        if clear:
            self._clear_arrays("frame", "track")
            trim_heap(arrays[0].nbytes)
        clip = SkeletonData._create_empty(self.layout, None, self.fps, self.sample_id)
        clip._set_nodes(*map(torch.from_numpy, arrays))
        clip.track_names = tuple(names)
        clip.image_size = self.image_size
        clip.time_axis = time_axis
        if spans:
            clip.track_spans = spans
        return clip

    def _assign_slots(
        self, rows: np.ndarray, num_frames: int
    ) -> tuple[dict[int, int], list[str], list[list[str | int]]]:
        """The person slot of each track in ``rows``, the slots' names, and any ``track_spans``."""
        row_tracks = self.track.take(rows)
        tracks = np.flatnonzero(np.bincount(row_tracks)).tolist()
        num_points = len(tracks) * num_frames * self.layout.num_joints
        if len(tracks) > 1 and num_points > _MAX_UNSHARED_POINTS:
            ranges = {
                track: self._get_frame_range(rows.take(indices))
                for track, indices in group_rows(row_tracks).items()
            }
            slots = _partition_intervals(ranges)
            names = [f"slot{slot}" for slot in range(max(slots.values()) + 1)]
            if 2 * len(names) < len(tracks):
                get_number = self.time_axis.get_frame_number
                spans: list[list[str | int]] = [
                    [self.track_names[track], names[slot], get_number(ranges[track][0])]
                    for track, slot in slots.items()
                ]
                return slots, names, spans
        slots = {track: slot for slot, track in enumerate(tracks)}
        return slots, [self.track_names[track] for track in tracks], []

    def _scatter_rows(
        self, values: np.ndarray, rows: np.ndarray, slots: dict[int, int], start: int, end: int
    ) -> np.ndarray:
        """Converts ``values [D, V, ...]`` to ``[M, V, T, ...]``, which a clip uses without a copy."""
        slot_by_track = np.zeros(len(self.track_names), np.int64)
        slot_by_track[list(slots)] = list(slots.values())
        slot_count = max(slots.values(), default=-1) + 1
        dense = np.zeros((slot_count, values.shape[1], end - start, *values.shape[2:]), np.float32)
        for first in range(0, len(rows), _CHUNK_POSES):  # Limits the size of temporary arrays.
            chunk = rows[first : first + _CHUNK_POSES]
            slot = slot_by_track.take(self.track.take(chunk))
            frame = self.frame.take(chunk) - start
            dense[slot, :, frame] = values[chunk]
        return dense

    def _clear_arrays(self, *attributes: str) -> None:
        for attribute in attributes:
            setattr(self, attribute, getattr(self, attribute)[:0].copy())


def group_rows(keys: np.ndarray) -> dict[int, np.ndarray]:
    """Maps each distinct value of ``keys [D]``, in ascending order, to its ascending indices."""
    order = keys.argsort(kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=False))


def rank_tracks(track: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The distinct values of ``track [D]``, by descending total of ``score [D, V]``."""
    totals = np.bincount(track, score.sum(axis=1))
    return (-totals).argsort(kind="stable")[: np.count_nonzero(totals)]


def _partition_intervals(intervals: Mapping[int, tuple[int, int]]) -> dict[int, int]:
    """Maps the key of each ``[start, end)``, by ascending start, to the first free slot."""
    slot_ends: dict[int, int] = {}
    slots = {}
    for key, (start, end) in sorted(intervals.items(), key=itemgetter(1)):
        free_slots = (slot for slot, slot_end in slot_ends.items() if slot_end <= start)
        slots[key] = next(free_slots, len(slot_ends))
        slot_ends[slots[key]] = end
    return slots
