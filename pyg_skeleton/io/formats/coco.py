"""The COCO keypoint results format, which AlphaPose also writes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyg_skeleton.io.formats.detections import (
    build_from_detections,
    describe_fields,
    get_first_record,
)
from pyg_skeleton.io.recording import Pose, Recording
from pyg_skeleton.io.validation import get_array, get_field, get_track_id

MIN_SCORE = 0.2

# Image numbers with a larger mean step are not frame numbers.
_MAX_FRAME_STEP = 100
_ROLES = {"image_id": "frame", "keypoints": "x, y, score", "track_id": "track", "idx": "track"}


def matches_json(content: Any) -> bool:
    return isinstance(content, list) and {"image_id", "keypoints"} <= set(get_first_record(content))


def parse_json(content: Any) -> Recording:
    poses_by_image = defaultdict(list)
    for detection in content:
        poses_by_image[str(get_field(detection, "image_id"))].append(_parse_pose(detection))
    return build_from_images(
        poses_by_image,
        format="COCO results JSON",
        min_score=MIN_SCORE,
        column_roles=describe_fields(content, _ROLES),
    )


def build_from_images(poses_by_image: Mapping[str, Sequence[Pose]], **metadata: Any) -> Recording:
    """Builds a recording whose frame numbers are the last numbers in the images' names."""
    digit_groups = [re.findall(r"\d+", Path(image_id).stem) for image_id in poses_by_image]
    numbers = [int(groups[-1]) for groups in digit_groups if groups]
    num_images = len(poses_by_image)
    max_span = _MAX_FRAME_STEP * num_images
    is_one_sequence = len({re.sub(r"\d+", "", image_id) for image_id in poses_by_image}) == 1
    has_unique_numbers = is_one_sequence and len(set(numbers)) == num_images
    is_numbered = has_unique_numbers and max(numbers) - min(numbers) <= max_span
    if not is_numbered:
        numbers = list(range(num_images))
    # Estimators count from 0 or 1, and omit frames without detections.
    lowest = min(numbers)
    first_frame = lowest if lowest == 1 or lowest > max_span else 0
    frames = list(zip(numbers, poses_by_image.values(), strict=True))
    recording = build_from_detections(frames, first_frame, omits_empty_frames=True, **metadata)
    if not is_numbered and num_images > 1:
        recording.notes["images without frame numbers read as consecutive frames"] += num_images
    return recording


def _parse_pose(detection: Any) -> Pose:
    keypoints = get_array(detection, "keypoints").reshape(-1, 3)
    key = "track_id" if "track_id" in detection else "idx"
    # AlphaPose's idx is a list unless tracking is enabled.
    track = None if isinstance(detection.get(key), list) else get_track_id(detection, key)
    return Pose(keypoints[:, :2], keypoints[:, 2], track)
