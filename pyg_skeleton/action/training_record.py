"""The clips and the frames that a run was trained on, as stored in ``trained_on.json``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from pyg_skeleton.data.tracks import Tracks, group_rows
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.motion_hashes import HASH_LENGTH, iterate_motion_hashes
from pyg_skeleton.datasets.origins import Origin
from pyg_skeleton.datasets.segmentation import AnnotatedRecording
from pyg_skeleton.datasets.sources import ARCHIVE_FORMAT
from pyg_skeleton.limits import LIMITS
from pyg_skeleton.training import RunDirectory

# A clip's sample_id, and the digest of its coordinates.
Fingerprint = tuple[str, str]

_SEGMENT_ID = re.compile(r"(.+)\[(.*)@(\d+):(\d+)\]")
# A run stores a sample of its hashes, against which all hashes of the evaluated data are compared.
HASH_STRIDE = 8


def is_benchmark(dataset: SkeletonDataset) -> bool:
    """A benchmark's poses are not hashed: it has fixed clips, and up to 10**8 poses."""
    return bool(dataset.name) or dataset.format == ARCHIVE_FORMAT


def get_clip_fingerprints(dataset: SkeletonDataset) -> list[Fingerprint]:
    sample_ids = [sample.sample_id for sample in dataset.samples]
    return list(zip(sample_ids, dataset.digests, strict=True))


@dataclass(frozen=True)
class TrainingRecord:
    """The data that a run was trained on.

    Attributes:
        clips: The fingerprint of each training clip.
        origins: The intervals of recordings that the clips cover.
        motion_hashes: A sample of the hashes of their poses, which identifies a trimmed copy.
    """

    clips: frozenset[Fingerprint] = frozenset()
    origins: tuple[Origin, ...] = ()
    motion_hashes: frozenset[str] = frozenset()

    @classmethod
    def from_dataset(cls, dataset: SkeletonDataset) -> TrainingRecord:
        indices = range(0 if is_benchmark(dataset) else len(dataset))
        hashes = (iterate_clip_hashes(dataset, index, HASH_STRIDE) for index in indices)
        return cls(
            frozenset(get_clip_fingerprints(dataset)),
            tuple(filter(None, dataset.origins)),
            frozenset(chain.from_iterable(hashes)),
        )

    @classmethod
    def from_recordings(cls, recordings: Sequence[AnnotatedRecording]) -> TrainingRecord:
        hashes = (iterate_track_hashes(item.tracks, HASH_STRIDE) for item in recordings)
        origins = tuple(recording.origin for recording in recordings)
        return cls(origins=origins, motion_hashes=frozenset(chain.from_iterable(hashes)))

    @classmethod
    def from_run(cls, run: RunDirectory) -> TrainingRecord:
        content = run.read_json("trained_on.json")
        clips = frozenset(map(tuple, content["clips"]))
        if "recordings" not in content:
            return cls(clips, tuple(_infer_origins(sample_id for sample_id, _ in sorted(clips))))
        origins = (
            Origin(recording["name"], recording["keys"], recording["first_frame"], *interval)
            for recording in content["recordings"]
            for interval in recording["ranges"]
        )
        text = content.get("motion_hashes", "")
        hashes = (text[i : i + HASH_LENGTH] for i in range(0, len(text), HASH_LENGTH))
        return cls(clips, tuple(origins), frozenset(hashes))

    def to_dict(self) -> dict[str, Any]:
        ranges = defaultdict(list)
        for name, keys, first_frame, *interval in self.origins:
            ranges[name, tuple(keys), first_frame].append(tuple(interval))
        recordings = [
            {"name": name, "keys": keys, "first_frame": first, "ranges": list(dict.fromkeys(items))}
            for (name, keys, first), items in ranges.items()
        ]
        return {
            "clips": sorted(self.clips),
            "recordings": recordings,
            "motion_hashes": "".join(sorted(self.motion_hashes)),
        }

    def __or__(self, other: TrainingRecord) -> TrainingRecord:
        return TrainingRecord(
            self.clips | other.clips,
            self.origins + other.origins,
            self.motion_hashes | other.motion_hashes,
        )

    def find_seen(self, dataset: SkeletonDataset) -> list[bool]:
        """Return whether each clip equals a training clip, or shares a frame with one."""
        return [
            # A clip may itself be the whole recording that training clips were cut from.
            digest in self._digests
            or digest in self._intervals
            or (origin is not None and self._overlaps_interval(origin))
            or self._contains_any_hash(iterate_clip_hashes(dataset, index))
            for index, (digest, origin) in enumerate(
                zip(dataset.digests, dataset.origins, strict=True)
            )
        ]

    def overlaps_recording(self, tracks: Tracks, origin: Origin) -> bool:
        """Return whether any frame of the recording ``tracks`` was trained on."""
        return self._overlaps_interval(origin) or self._contains_any_hash(
            iterate_track_hashes(tracks)
        )

    def _contains_any_hash(self, hashes: Iterator[str]) -> bool:
        return bool(self.motion_hashes) and not self.motion_hashes.isdisjoint(hashes)

    def _overlaps_interval(self, origin: Origin) -> bool:
        if self._digests.intersection(origin.keys):
            return True
        for key in self._intervals.keys() & {*origin.keys, _get_name_key(origin.name)}:
            (first_frame, start, end), track = self._intervals[key]
            is_same_person = (track == (origin.track or track)) | (track == "")
            # A converted copy of a recording may or may not keep its frame numbers.
            for shift in (0, first_frame - origin.first_frame):
                is_overlapping = (start < origin.end + shift) & (origin.start + shift < end)
                if (is_overlapping & is_same_person).any():
                    return True
        return False

    @cached_property
    def _digests(self) -> set[str]:
        return {digest for _, digest in self.clips}

    @cached_property
    def _intervals(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By key: the ``[3, N]`` first frames, starts and ends, and the ``[N]`` tracks."""
        origins_by_key = defaultdict(list)
        for origin in self.origins:
            for key in origin.keys:
                origins_by_key[key].append(origin)
        return {
            key: (
                np.array([(item.first_frame, item.start, item.end) for item in origins]).T,
                np.array([item.track or "" for item in origins]),
            )
            for key, origins in origins_by_key.items()
        }


def iterate_clip_hashes(dataset: SkeletonDataset, index: int, stride: int = 1) -> Iterator[str]:
    x, score, _ = dataset.load_poses(index)
    for person_x, person_score in zip(x.float(), score.float(), strict=True):
        yield from iterate_motion_hashes(person_x.numpy(), person_score.numpy(), stride)


def iterate_track_hashes(tracks: Tracks, stride: int = 1) -> Iterator[str]:
    for rows in group_rows(tracks.track).values():
        yield from iterate_motion_hashes(tracks.x[rows], tracks.score[rows], stride)


def _get_name_key(name: str) -> str:
    return f"name:{name}"


def _infer_origins(sample_ids: Iterable[str]) -> Iterator[Origin]:
    """Runs of release 0.4.0 record a manifest's recordings only in the ids of their clips."""
    for sample_id in sample_ids:
        if match := _SEGMENT_ID.fullmatch(sample_id):
            name, track, start, end = match.groups()
            yield Origin(name, [_get_name_key(name)], 0, int(start), int(end), track or None)
        elif "." in sample_id:
            yield Origin(sample_id, [_get_name_key(sample_id)], 0, 0, LIMITS["frames"])
