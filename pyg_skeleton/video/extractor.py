"""Running an estimator over one video, into a pose file or into the cache."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm
from xxhash import xxh3_64_hexdigest, xxh3_128

from pyg_skeleton.data.tracking import track_poses
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import get_cache_directory, list_visible_files
from pyg_skeleton.layout import get_layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.decoding import VideoFrame, decode_frames, probe_video
from pyg_skeleton.video.estimators.base import PoseEstimator
from pyg_skeleton.video.estimators.registry import get_estimator_class, get_estimator_version
from pyg_skeleton.video.journal import Journal
from pyg_skeleton.video.pose_file import POSE_SUFFIX, read_metadata, write_pose_file


class Extractor:
    """Extracts videos with one estimator, which is loaded only if a video is not finished."""

    def __init__(self, options: Reading) -> None:
        self.options = options
        self.estimator_class = get_estimator_class(options.estimator)
        self.layout = get_layout(self.estimator_class.layout)
        self.fingerprint = fingerprint_estimator(options)
        self._estimator: PoseEstimator | None = None

    def load_estimator(self) -> PoseEstimator:
        if self._estimator is None:
            self._estimator = self.estimator_class(self.options)
        return self._estimator

    def compute_key(self, video: Path) -> str:
        """A digest of the video's content and of everything that determines its poses."""
        with add_error_context(video, OSError), video.open("rb") as file:
            digest = hashlib.file_digest(file, xxh3_128).hexdigest()
        return xxh3_64_hexdigest((digest + self.fingerprint).encode())

    def extract_video(self, video: Path, pose_path: Path, key: str) -> None:
        """Writes ``pose_path`` unless it has ``key``, resuming an interrupted call with that key."""
        journal_path = pose_path.with_name(f".{pose_path.name}.{key}.journal")
        journal = Journal(journal_path, self.layout.num_joints)
        with FileLock(get_cache_directory() / "poses" / f"{key}.lock"):
            if has_key(pose_path, key):
                return
            info = probe_video(video)
            self.load_estimator().reset()
            pose_path.parent.mkdir(parents=True, exist_ok=True)
            first_frame = journal.recover()
            frames = tqdm(
                decode_frames(video),
                video.name,
                info.num_frames or None,
                leave=False,
                unit="frame",
                delay=1,
                disable=None,
            )
            stride = max(round(info.fps / (self.options.sample_fps or info.fps)), 1)
            for frame in _sample_frames(frames, stride):
                if frame.number >= first_frame:
                    journal.append_frame(frame.number, frame.time, self._estimate_poses(frame))
            metadata = {
                "key": key,
                "options": self.options.get_video_options(),
                "layout": self.layout.to_dict(),
                "image_size": [info.width, info.height],
                "fps": info.fps,
            }
            write_pose_file(pose_path, video, _build_arrays(journal.load_records()), metadata)
            journal_path.unlink()

    def _estimate_poses(self, frame: VideoFrame) -> np.ndarray:
        """The estimator's poses that have a visible joint, with NaN for the other joints."""
        check_limit("frames", frame.number + 1, "split the video")
        poses = np.array(self.load_estimator().estimate(frame.to_image(), frame.time), np.float32)
        if not poses.size:
            return poses
        if poses.shape[1:] != (self.layout.num_joints, 3):
            raise InputError(
                f"estimator {self.options.estimator} must return shape [persons, "
                f"{self.layout.num_joints}, 3], got {list(poses.shape)}"
            )
        is_visible = np.isfinite(poses).all(axis=-1) & (poses[..., 2] > 0)
        poses[~is_visible] = np.nan
        return poses[is_visible.any(axis=1)]


def extract_to_cache(video: Path, options: Reading) -> Path:
    """Returns the cached pose file of ``video``, which is extracted on the first call."""
    extractor = _get_extractor(
        Reading(**options.get_video_options()), fingerprint_estimator(options)
    )
    key = extractor.compute_key(video)
    pose_path = get_cache_directory() / "poses" / f"{key}{POSE_SUFFIX}"
    extractor.extract_video(video, pose_path, key)
    return pose_path


def fingerprint_estimator(options: Reading) -> str:
    """Identifies the video options, the estimator's version and its local model files."""
    sources = map(Path, filter(None, [options.estimator_weights, options.detector]))
    paths = chain.from_iterable(list_visible_files(source) or [source] for source in sources)
    stats = [path.stat() for path in paths if path.is_file()]
    files = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
    return json.dumps(
        [options.get_video_options(), get_estimator_version(options.estimator), files]
    )


def has_key(pose_path: Path, key: str) -> bool:
    """Whether ``pose_path`` is the finished result of the extraction that ``key`` identifies."""
    return (read_metadata(pose_path) or {}).get("key") == key


@lru_cache(maxsize=1)
def _get_extractor(options: Reading, fingerprint: str) -> Extractor:
    """Keeps the model loaded between the videos of a dataset, until ``fingerprint`` changes."""
    return Extractor(options)


def _sample_frames(frames: Iterable[VideoFrame], stride: int) -> Iterator[VideoFrame]:
    """Yields every ``stride``-th frame, and the last, so that the poses span the whole video."""
    for frame, next_frame in pairwise(chain(frames, [None])):
        if frame and (frame.number % stride == 0 or next_frame is None):
            yield frame


def _build_arrays(records: np.ndarray) -> dict[str, Any]:
    keypoints = records["pose"][..., :2]
    scores = records["pose"][..., 2]
    is_present = np.any(scores > 0, axis=1)
    frame = records["frame"]
    track = np.full(len(records), -1)
    track[is_present] = track_poses(keypoints[is_present], frame[is_present])
    time = records["time"]
    return {"keypoints": keypoints, "scores": scores, "frame": frame, "time": time, "track": track}
