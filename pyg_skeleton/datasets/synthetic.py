"""Synthetic, labeled motions, for trying the library without any data."""

from collections.abc import Callable, Iterator

import numpy as np

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.layout import get_layout

# Each joint's offset from its parent in meters, in a standing pose that faces +z with y up.
_REST_OFFSETS = {
    "pelvis": (0, 0.95, 0),
    "spine": (0, 0.24, 0),
    "thorax": (0, 0.25, 0),
    "neck": (0, 0.1, 0.02),
    "head": (0, 0.13, 0),
    "hip": (0.12, 0, 0),
    "knee": (0, -0.46, 0),
    "ankle": (0, -0.45, 0),
    "shoulder": (0.18, -0.02, 0),
    "elbow": (0.03, -0.29, 0),
    "wrist": (0, -0.26, 0.03),
}

# A motion returns joint rotations about x, y and z in degrees, and the root's "translation" in
# meters. `envelope` is half a sine period, and `cycle` is several periods.
_Motion = Callable[[float, float, float], dict[str, tuple[float, float, float]]]
_MOTIONS: dict[str, _Motion] = {
    "wave": lambda t, envelope, cycle: {
        "right_shoulder": (0, 0, -95 * envelope**0.4),
        "right_elbow": (0, 0, -(70 + 30 * cycle) * envelope**0.4),
    },
    "kick": lambda t, envelope, cycle: {
        "right_hip": (-75 * envelope**2, 0, 0),
        "right_knee": (200 * envelope**2 * (1 - envelope**2), 0, 0),
    },
    "squat": lambda t, envelope, cycle: {
        **dict.fromkeys(["left_hip", "right_hip"], (-65 * envelope, 0, 0)),
        **dict.fromkeys(["left_knee", "right_knee"], (130 * envelope, 0, 0)),
        "translation": (0, 0.91 * (np.cos(np.radians(65 * envelope)) - 1), 0),
    },
    "jump": lambda t, envelope, cycle: {
        **dict.fromkeys(["left_shoulder", "right_shoulder"], (-60 * envelope, 0, 0)),
        "translation": (0, 0.4 * envelope**4, 0),
    },
    "walk": lambda t, envelope, cycle: {
        **dict.fromkeys(["left_hip", "right_shoulder"], (25 * cycle, 0, 0)),
        **dict.fromkeys(["right_hip", "left_shoulder"], (-25 * cycle, 0, 0)),
        "translation": (0, 0, 1.8 * t),
    },
    "fall": lambda t, envelope, cycle: {
        "pelvis": (85 * t**2, 0, 0),
        "translation": (0, -0.8 * t**3, 0.8 * t**2),
    },
}


class SyntheticMotions(SkeletonDataset):
    """Six synthetic actions on the ``h36m`` layout, in 3-D.

    Performers differ in bone lengths, motion amplitude and posture. The last 25% of them are the
    test split.

    Args:
        split: ``train`` or ``test``. (default: all clips)
        transform: Applied to each clip on access. (default: ``None``)
        performers: The number of subjects. (default: ``12``)
        takes: The number of clips per subject and action. (default: ``3``)
        seed: The random seed. (default: ``0``)
    """

    name = "synthetic"
    class_names = tuple(_MOTIONS)

    def __init__(
        self,
        split: str | None = None,
        transform: Callable[[SkeletonData], SkeletonData] | None = None,
        *,
        performers: int = 12,
        takes: int = 3,
        seed: int = 0,
    ) -> None:
        clips = _generate_clips(performers, takes, np.random.default_rng(seed))
        super().__init__(clips, split=split, transform=transform)


def _generate_clips(
    performers: int, takes: int, rng: np.random.Generator
) -> Iterator[SkeletonData]:
    layout = get_layout("h36m")
    rest_offsets = np.array(
        [_REST_OFFSETS[name.rpartition("_")[2]] for name in layout.joints], dtype=float
    )
    rest_offsets[[name.startswith("right") for name in layout.joints], 0] *= -1
    for performer in range(performers):
        height = rng.uniform(0.85, 1.15)
        bone_scales = rng.uniform(0.93, 1.07, (len(rest_offsets), 1))
        offsets: np.ndarray = rest_offsets * height
        offsets *= bone_scales
        posture = rng.normal(0, 4, rest_offsets.shape)
        amplitude = rng.uniform(0.75, 1.15)
        for y, (name, motion) in enumerate(_MOTIONS.items()):
            for take in range(takes):
                rotations, translation = _sample_motion(motion, layout.joints, rng)
                rotations *= amplitude
                translation *= amplitude
                x = _run_forward_kinematics(offsets, posture + rotations, layout.bones)
                x += translation[:, None]
                x = _simulate_camera(x, rng)
                sample_id = f"synthetic_{name}_p{performer}_t{take}"
                clip = SkeletonData.from_array(x, layout, y=y, fps=30, sample_id=sample_id)
                clip.subject = performer
                clip.split = "train" if performer < performers * 3 // 4 else "test"
                yield clip


def _sample_motion(
    motion: _Motion, joints: tuple[str, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One take: ``[T, V, 3]`` rotations and ``[T, 3]`` translation."""
    times = np.linspace(0, 1, rng.integers(30, 70)) ** rng.uniform(0.8, 1.25)
    num_cycles = rng.uniform(2, 3)
    frames = [motion(t, abs(np.sin(np.pi * t)), np.sin(2 * np.pi * num_cycles * t)) for t in times]
    keys = (*joints, "translation")
    values = np.array([[frame.get(key, (0, 0, 0)) for key in keys] for frame in frames], float)
    return values[:, :-1], values[:, -1]


def _simulate_camera(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Applies a random yaw, a horizontal translation and sensor noise to ``x [T, V, 3]``."""
    yaw = rng.uniform(-60, 60)
    translation = rng.uniform(-1, 1, 3)
    translation[1] = 0
    x = x @ _to_rotation_matrices(np.array([0, yaw, 0]))
    x += translation
    x += rng.normal(0, 0.01, x.shape)
    return x


def _to_rotation_matrices(rotations: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation  # The import takes 0.3 s.

    rotation = Rotation.from_rotvec(rotations.reshape(-1, 3), degrees=True)
    return rotation.as_matrix().reshape(*rotations.shape, 3)


def _run_forward_kinematics(
    offsets: np.ndarray, rotations: np.ndarray, bones: tuple[tuple[int, int], ...]
) -> np.ndarray:
    """Requires ``bones`` in topological order."""
    orientations = _to_rotation_matrices(rotations)
    x = np.broadcast_to(offsets, rotations.shape).copy()
    for parent, child in bones:
        orientation = orientations[:, parent]
        bone = orientation @ offsets[child]
        x[:, child] = x[:, parent] + bone
        orientations[:, child] = orientation @ orientations[:, child]
    return x
