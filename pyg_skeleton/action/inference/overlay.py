"""Showing a run's predictions on the video of a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from pyg_skeleton.action.inference.convention import Convention
from pyg_skeleton.action.inference.prediction import (
    MultilabelPrediction,
    Prediction,
    RegressionPrediction,
)
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import Segment
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.bouts import list_action_names
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.io.read import read_tracks
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.decoding import VideoInfo, is_video, probe_video
from pyg_skeleton.video.pose_file import find_video

if TYPE_CHECKING:
    from pyg_skeleton.viz.overlay import Caption


def resolve_video(recording: PathLike, video: PathLike | None, overlay: PathLike) -> Path:
    """Return the video of ``recording``, and check that ``overlay`` can be written."""
    if Path(overlay).suffix.lower() != ".mp4":
        raise InputError(f"overlay must end in .mp4, got {overlay}")
    path = Path(recording).absolute()
    if not path.exists():
        raise InputError(f"{recording}: no such file or directory")
    video = video or find_video(path) or _find_sibling_video(path)
    check_output(overlay, [recording, video], "overlay")
    return Path(video).expanduser()


def save_overlay(
    recognizer: Recognizer,
    recording: PathLike,
    out: PathLike,
    results: Sequence[Segment | Prediction | RegressionPrediction],
    video: Path,
    **options: Any,
) -> None:
    """Draw ``results`` on ``video``. They are those of ``recording``, read with ``options``."""
    # Inference must not import matplotlib.
    from pyg_skeleton.viz.colors import get_class_colors
    from pyg_skeleton.viz.overlay import write_overlay

    info = probe_video(video)
    reading = recognizer.create_opener(**options).options
    tracks = _read_image_tracks(recognizer, Path(recording), reading, info)
    captions = [caption for result in results for caption in _create_captions(result, tracks)]
    colors = get_class_colors([*list_action_names(recognizer), *recognizer.class_names])
    write_overlay(video, info, tracks, captions, colors, Path(out).expanduser())


def _find_sibling_video(path: Path) -> Path:
    stem = path.name if path.is_dir() else path.stem
    videos = [item for item in path.parent.iterdir() if item.stem == stem and is_video(item)]
    if len(videos) != 1:
        raise InputError(
            f"overlay requires one video named {stem} beside {path.name}, found {len(videos)}; "
            "set video (--video)"
        )
    return videos[0]


def _read_image_tracks(
    recognizer: Recognizer, path: Path, options: Reading, info: VideoInfo
) -> Tracks:
    """Return the poses in the video's pixels, without the run's axes and frame rate."""
    options = replace(options, up=None, flip_z=False, default_fps=None)
    tracks, _ = read_tracks(path, recognizer.layout, options)
    if tracks.x.shape[-1] == 3 and not tracks.layout.name.startswith("mediapipe"):
        raise InputError(f"overlay requires image coordinates, but {path} has 3-D poses")
    video_size = info.width, info.height
    image_size = tracks.image_size or video_size
    x = torch.from_numpy(tracks.x[..., :2])[None]
    x = Convention(units="pixels").convert_units(
        x, torch.from_numpy(tracks.score)[None], image_size
    )
    scale = torch.tensor(video_size) / torch.tensor(image_size)
    return replace(tracks, x=(x[0] * scale).numpy())


def _create_captions(
    result: Segment | Prediction | RegressionPrediction, tracks: Tracks
) -> Iterator[Caption]:
    from pyg_skeleton.viz.overlay import Caption

    axis = tracks.time_axis
    person = None if result.person == ALL_PERSONS else result.person
    interval = [0, tracks.num_frames]
    suffix = ""
    match result:
        case RegressionPrediction():
            for name, value in result.values.items():
                yield Caption(person, interval[0], interval[1], f"{name} = {value:.4g}")
            return
        case MultilabelPrediction():
            scores = result.top(len(result.labels))
        case Prediction():
            scores = result.top(1)
            suffix = f" (unknown input: {result.unknown})" if result.is_unknown else ""
        case Segment():
            scores = [(result.label, result.confidence)]
            interval = [axis.find_frame_index(number) for number in (result.start, result.end)]
            # At a variable frame rate, several indices can have one frame number.
            if axis.frame_numbers and tracks.fps > 0:
                times: Any = result.start_seconds, result.end_seconds
                interval = [axis.find_time_index(time, tracks.fps) for time in times]
    start, end = interval
    if not scores:
        yield Caption(person, start, end, "no label")
    for label, score in scores:
        yield Caption(person, start, end, f"{label} {score:.0%}{suffix}", label, score)
