"""Counting the repetitions of a motion from its periodicity, without training."""

import numpy as np
import scipy  # Its submodules load on first use, and scipy.signal is slow to import.

from pyg_skeleton.data import SkeletonData

_NUM_COMPONENTS = 8
_MIN_PERIOD_FRAMES = 4
# A longer lag leaves too little of a second repetition to compare.
_MAX_PERIOD_FRACTION = 0.7
_MIN_AUTOCORRELATION = 0.2
_MIN_TEMPLATE_RESPONSE = 0.25
# Fewer repetitions in half of a clip occur by chance.
_MIN_COUNT_PER_HALF = 3


def count_repetitions(clip: SkeletonData) -> int:
    """Return how often the motion in a raw clip repeats, or 1 if it is not periodic.

    The poses' autocorrelation gives the period. The repetitions are then the matches of one typical
    cycle, so that pauses are not counted. Translation of the whole body is ignored.

    Args:
        clip: One bout of an action, such as ``recording.slice_frames(start, end)``.
    """
    if clip.num_frames < 2 * _MIN_PERIOD_FRAMES or not clip.score.any():
        return 1
    signal = _compute_principal_components(clip)
    count = _count_cycles(signal)
    if count > 1:
        return count
    # A changing tempo has no single period, but each half can have one.
    half_counts = list(map(_count_cycles, np.array_split(signal, 2)))
    return sum(half_counts) if min(half_counts) >= _MIN_COUNT_PER_HALF else 1


def _compute_principal_components(clip: SkeletonData) -> np.ndarray:
    """Return ``[T, components]`` of the centered poses, with missing joints interpolated."""
    x, score = (tensor.float().numpy(force=True) for tensor in clip.poses())
    frames = np.arange(clip.num_frames)
    features = []
    for person_x, is_visible in zip(x.transpose(0, 2, 3, 1), score.mT > 0, strict=True):
        joints = [
            [np.interp(frames, frames[mask], values[mask]) for values in coordinates]
            for coordinates, mask in zip(person_x, is_visible, strict=True)
            if mask.any()
        ]
        if joints:
            # A single joint has no motion other than its translation.
            center = np.mean(joints, axis=0) if len(joints) > 1 else 0
            features.append(np.concatenate(np.array(joints) - center))
    signal = np.concatenate(features).T
    signal = signal - signal.mean(axis=0)
    _, axes = np.linalg.eigh(signal.T @ signal)
    return signal @ axes[:, -_NUM_COMPONENTS:]


def _count_cycles(signal: np.ndarray) -> int:
    signal = signal - signal.mean(axis=0)
    period = _estimate_period(signal)
    if period is None:
        return 1
    signal = scipy.ndimage.gaussian_filter1d(signal, period / 20, axis=0, mode="nearest")
    radius = period // 2
    # A cycle is centered on the pose that differs most from the first and the last.
    distances = np.linalg.norm(signal - (signal[0] + signal[-1]) / 2, axis=1)
    distances = scipy.ndimage.gaussian_filter1d(distances, period / 10, mode="nearest")
    centers, _ = scipy.signal.find_peaks(
        distances, height=np.percentile(distances, 70), distance=radius
    )
    if not len(centers):
        return 1
    padded = np.pad(signal, ((radius, radius), (0, 0)), "edge")
    cycles = np.stack([padded[center : center + 2 * radius + 1] for center in centers])
    deviations = np.square(cycles - np.median(cycles, axis=0)).sum(axis=(1, 2))
    template = cycles[deviations.argmin()]
    template = template - template.mean(axis=0)
    response = scipy.signal.fftconvolve(padded, template[::-1], "valid", axes=0).sum(axis=1)
    threshold = _MIN_TEMPLATE_RESPONSE * np.square(template).sum()
    matches, _ = scipy.signal.find_peaks(
        response, height=threshold, prominence=threshold, distance=radius
    )
    return max(len(matches), 1)


def _estimate_period(signal: np.ndarray) -> int | None:
    """Return the lag of the highest autocorrelation peak, or ``None`` if no peak is high enough."""
    length = len(signal)
    autocorrelation = scipy.signal.fftconvolve(signal, signal[::-1], axes=0).sum(axis=1)[
        length - 1 :
    ]
    lags, _ = scipy.signal.find_peaks(
        autocorrelation, height=_MIN_AUTOCORRELATION * autocorrelation[0]
    )
    lags = lags[(lags >= _MIN_PERIOD_FRAMES) & (lags < _MAX_PERIOD_FRACTION * length)]
    return max(lags.tolist(), key=autocorrelation.item, default=None)
