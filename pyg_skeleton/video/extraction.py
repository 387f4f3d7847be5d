"""Extracting the poses of many videos into a directory."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike, list_visible_files, normalize_name
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.decoding import is_video
from pyg_skeleton.video.extractor import Extractor, has_key
from pyg_skeleton.video.pose_file import POSE_SUFFIX

log = logging.getLogger(__name__)


def extract_poses(
    videos: PathLike | Iterable[PathLike],
    output_directory: PathLike,
    estimator: str | None = None,
    *,
    weights: PathLike | None = None,
    detector: PathLike | None = None,
    sample_fps: float | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes one pose file per video, which :func:`read` opens without options, and returns their paths.

    A repeated call skips the finished videos and resumes an interrupted one. An unreadable video
    raises :class:`InputError` after the others have been extracted.

    Args:
        videos: Videos, or directories that are searched recursively.
        output_directory: Receives ``NAME.npz`` for each video, at the video's path relative to the
            common directory of ``videos``.
        estimator: ``vitpose``, a registered name, or ``mediapipe``, which sends usage metrics to
            Google. It is required.
        weights: The estimator's model. (default: the estimator's own, if it has one)
        detector: A transformers object detector that finds the persons: a directory or a name on
            the Hugging Face Hub. (default: RT-DETR for ``vitpose``, none for ``mediapipe``)
        sample_fps: Estimate about this many frames per second. :func:`read` interpolates the
            others. (default: all frames)
        overwrite: Whether to replace files from other videos, settings or tools. (default: ``False``)
    """
    options = Reading(
        estimator=estimator,
        estimator_weights=None if weights is None else os.fspath(weights),
        detector=None if detector is None else os.fspath(detector),
        sample_fps=sample_fps,
    )
    extractor = Extractor(options)
    sources = [videos] if isinstance(videos, str | os.PathLike) else videos
    pose_paths = _map_pose_paths(sources, Path(output_directory).expanduser())
    errors = []
    for index, (video, pose_path) in enumerate(pose_paths.items(), 1):
        key = extractor.compute_key(video)
        is_finished = has_key(pose_path, key)
        log.info("%d/%d %s%s", index, len(pose_paths), pose_path, " is up to date" * is_finished)
        if is_finished:
            continue
        if pose_path.exists() and not overwrite:
            raise InputError(
                f"{pose_path} exists, but is not from {video} with these settings; set "
                "overwrite=True (--overwrite), or choose another output_directory (--out)"
            )
        extractor.load_estimator()  # Invalid weights are not an error of this video.
        try:
            with add_error_context(video):
                extractor.extract_video(video, pose_path, key)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError(
            f"failed to extract {len(errors)} of {len(pose_paths)} videos: {' | '.join(errors)}"
        )
    return list(pose_paths.values())


def _map_pose_paths(sources: Iterable[PathLike], output_directory: Path) -> dict[Path, Path]:
    """Maps each video of ``sources`` to its pose file."""
    videos = []
    directories = []
    for source in sources:
        path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (keeps symlinks)
        if not path.exists():
            raise InputError(f"{source} does not exist")
        found_videos = list(filter(is_video, list_visible_files(path) or [path]))
        if not found_videos:
            raise InputError(f"{source} is neither a video nor a directory with videos")
        videos += found_videos
        directories.append(path if path.is_dir() else path.parent)
    if not videos:
        raise InputError("videos is empty")
    root = os.path.commonpath(directories)
    pose_paths = {
        video: output_directory / video.relative_to(root).with_suffix(POSE_SUFFIX)
        for video in videos
    }
    videos_by_name: dict[str, Path] = {}
    for video, pose_path in pose_paths.items():
        other_video = videos_by_name.setdefault(normalize_name(str(pose_path)), video)
        if other_video != video:
            raise InputError(f"{other_video} and {video} would both write {pose_path}; rename one")
    return pose_paths
