"""Per-frame features that are invariant to translation and scale.

The code runs on tensors and on NumPy arrays. The time for one frame is proportional to the number
of calls, and NumPy's cost less than half as much. Poses are ``[P, C, V, T]``, since CPU kernels
vectorize over the last axis. Masks are 0 or 1, and a feature of a missing joint is 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import avg_pool1d, pad

type Array = Any  # A Tensor or an ndarray.

LAGS = (1, 4, 16)
_MIN_LENGTH = 0.1  # Added before a logarithm, so that tracking noise is not amplified.
_VELOCITY_GAIN = 10.0
_EPSILON = 1e-20


class Features(NamedTuple):
    joints: Array  # [P, joint_channels, V, T]: the position, the score, then the motion.
    frames: Array  # [P, frame_channels, T]
    is_present: Array  # [P, 1, T]


class _Body(NamedTuple):
    positions: Array  # [P, C, V, T]
    is_visible: Array  # [P, 1, V, T]
    center: Array  # [P, C, 1, T]
    offsets: Array  # [P, C, V, T], from the center.
    inverse_size: Array  # [P, 1, 1, T], and 0 where the individual is absent.


@dataclass
class FeatureExtractor:
    """Computes whole windows with ``xp=torch``, or one frame after ``history`` with ``xp=numpy``."""

    xp: Any
    joint_count: int  # Without the landmarks, which are last in joint_order.
    fill_context: tuple[int, int]  # Frames before and after.
    size_context: tuple[int, int]
    joint_order: Array
    axes: Array
    fill_kernel: Array  # [V, frames]
    pairs: Array  # [2, N]
    social_joints: Array
    boundary: Array  # Indices of landmarks, with the first repeated at the end.
    heading_weight: Array | None = None
    history: dict[str, Array] | None = None  # Arrays whose first axis is P.

    def compute_features(
        self, x: Array, score: Array, is_other: Array | None, frame_step: int = 1
    ) -> Features:
        """``is_other [P, P]`` says which individuals see each other; None omits those features."""
        count = self.joint_count
        x = x[:, self.axes[:, None], self.joint_order]
        score = score[:, None, self.joint_order].clip(max=1)
        is_present = self.xp.sign(score[:, :, :count].sum(axis=2, keepdims=True))
        positions, is_visible = self._fill_gaps(x, score)
        is_visible = is_visible * is_present
        body = self._locate_body(positions[:, :, :count], is_visible[:, :, :count])
        velocities = self._compute_velocities(body)
        if frame_step > 1:
            body = _Body(*_subsample_frames(body, frame_step))
            arrays = [positions, is_visible, is_present, score, *velocities]
            positions, is_visible, is_present, score, *velocities = _subsample_frames(
                arrays, frame_step
            )

        heading = self._compute_heading(body)
        fast, medium, slow = velocities
        landmarks = positions[:, :, count:]
        is_landmark_visible = is_visible[:, :, count:]
        groups = [body.offsets, fast, medium]
        if len(self.joint_order) > count:
            groups.append((landmarks - body.center) * is_landmark_visible)
        encoded = self._encode_vectors(groups, body, heading)
        joints = [encoded[:, :-1, :count], score[:, :, :count], encoded[:, -1:, :count]]
        joints += [encoded[:, :, count : 2 * count], encoded[:, :, 2 * count : 3 * count]]
        joints.append(self._compute_motion_magnitudes(body, fast, medium, slow))
        frames = [self._compute_pair_distances(body)]
        if len(self.joint_order) > count:
            frames.append(_merge_axes(encoded[:, :, 3 * count :], 1))
        if len(self.boundary):
            joints.append(self._compute_wall_proximity(body, landmarks, is_landmark_visible))
        if is_other is not None:
            is_neighbor = is_other[:, None, :, None] * is_present.swapaxes(0, 2) * is_present
            frames += self._compute_social_features(body, heading, medium, is_neighbor)
        concatenate = self.xp.concatenate
        return Features(concatenate(joints, 1), concatenate(frames, 1), is_present[:, 0])

    def _fill_gaps(self, x: Array, score: Array) -> tuple[Array, Array]:
        """Average each joint over nearby frames, weighted by their proximity and their scores."""
        weight = (score + 0.01) ** 4 * self.xp.sign(score)
        weighted = self.xp.concatenate([x * weight, weight], 1)
        window = self._add_context(weighted, self.fill_context, "poses")
        if self.history is None:
            sums = torch.zeros_like(weighted)
            for start, coefficient in enumerate(self.fill_kernel.split(1, dim=1)):
                sums = sums.addcmul_(window.narrow(-1, start, x.size(-1)), coefficient)
        else:
            sums = np.vecdot(window, self.fill_kernel)[..., None]
        total_weight = sums[:, -1:]
        return sums[:, :-1] / (total_weight + 1e-24), self.xp.sign(total_weight)

    def _locate_body(self, positions: Array, is_visible: Array) -> _Body:
        visible_count = is_visible.sum(axis=2, keepdims=True)
        weight = is_visible / (visible_count + 1e-9)
        center = (positions * weight).sum(axis=2, keepdims=True)
        offsets = (positions - center) * is_visible
        radius = (self._compute_length(offsets) * weight).sum(axis=2)

        # The size is a moving average, so that crouching or rearing still changes the features.
        sizes = self.xp.concatenate([radius, radius**0], 1) * (radius > 1e-9)
        window = self._add_context(sizes, self.size_context, "sizes")
        if self.history is None:
            totals = avg_pool1d(window, sum(self.size_context) + 1, stride=1)
        else:
            totals = window.sum(axis=-1, keepdims=True)
        totals = totals[:, :, None] + 1e-12  # A single point has size 1.
        inverse_size = totals[:, 1:] / totals[:, :1] * self.xp.sign(visible_count)
        return _Body(positions, is_visible, center, offsets, inverse_size)

    def _compute_velocities(self, body: _Body) -> list[Array]:
        poses = self.xp.concatenate([body.positions, body.is_visible], 1)
        window = self._add_context(poses, (max(LAGS), 0), "positions")
        velocities = []
        for lag in LAGS:
            previous = window[..., max(LAGS) - lag : -lag]
            gain = previous[:, -1:] * body.is_visible * (_VELOCITY_GAIN / lag**0.5)
            velocities.append((body.positions - previous[:, :-1]) * gain)
        return velocities

    def _compute_heading(self, body: _Body) -> Array | None:
        """Return the rotation of the template that best fits the pose, as a cosine and a sine."""
        if self.heading_weight is None:
            return None
        direction = (body.offsets[:, None, :2] * self.heading_weight).sum(axis=(2, 3))[:, :, None]
        return direction / self._compute_length(direction)

    def _encode_vectors(self, groups: list[Array], body: _Body, heading: Array | None) -> Array:
        """Express ``[P, C, N, T]`` in the body's frame, compress outliers, and append the lengths."""
        vectors = self.xp.concatenate(groups, 2) * body.inverse_size
        length = self._compute_length(vectors)
        vectors = vectors / self.xp.sqrt(length + 1)
        components = [vectors]
        if heading is not None:
            planar = vectors[:, :2]
            rotated = planar * heading[:, :1] + self._rotate_clockwise(planar) * heading[:, 1:]
            components = [rotated, vectors[:, 2:]]
        return self.xp.concatenate([*components, self.xp.log(length + _MIN_LENGTH)], 1)

    def _compute_motion_magnitudes(
        self, body: _Body, fast: Array, medium: Array, slow: Array
    ) -> Array:
        """Return log speeds: relative to the body, of high frequencies, and over the longest lag."""
        visible_count = body.is_visible.sum(axis=2, keepdims=True) + 1e-9
        relative = (medium - medium.sum(axis=2, keepdims=True) / visible_count) * body.is_visible
        high_pass = fast - medium * (LAGS[0] / LAGS[1]) ** 0.5
        vectors = self.xp.concatenate([relative, high_pass, slow], 2)
        magnitudes = self.xp.log(self._compute_length(vectors) * body.inverse_size + _MIN_LENGTH)
        return magnitudes.reshape(fast.shape[0], 3, *fast.shape[2:])

    def _compute_pair_distances(self, body: _Body) -> Array:
        ends = body.positions[:, :, self.pairs]
        is_visible = body.is_visible[:, :, self.pairs]
        scale = is_visible[:, :, 0] * is_visible[:, :, 1] * body.inverse_size
        return self.xp.log1p(self._compute_length(ends[:, :, 1] - ends[:, :, 0]) * scale)[:, 0]

    def _compute_wall_proximity(self, body: _Body, landmarks: Array, is_visible: Array) -> Array:
        """Return each joint's proximity to the landmarks' hull: 0 far inside, 1 on it, 2 outside."""
        corners = landmarks[:, :2, self.boundary]
        is_visible = is_visible[:, :, self.boundary]
        edges = corners[:, :, 1:] - corners[:, :, :-1]
        normals = self._rotate_clockwise(edges) / self._compute_length(edges)
        # The normals point outwards in a mirrored scene too.
        spokes = (corners[:, :, 1:, None] - corners[:, :, None]) * is_visible[:, :, None]
        orientation = self.xp.sign((spokes.sum(axis=3) * normals).sum(axis=1, keepdims=True))
        normals = normals * (orientation * body.inverse_size)
        is_visible = is_visible[:, 0, :, None]
        offsets = body.positions[:, :2, None] - corners[:, :, 1:, None]
        distances = (offsets * normals[:, :, :, None]).sum(axis=1)
        proximity = (self.xp.tanh(distances / 2) + 1) * (is_visible[:, 1:] * is_visible[:, :-1])
        return self.xp.amax(proximity, 1)[:, None] * body.is_visible

    def _compute_social_features(
        self, body: _Body, heading: Array | None, velocity: Array, is_neighbor: Array
    ) -> list[Array]:
        """Describe the nearest other individual in detail, and all others by their proximity."""
        offsets = body.center.swapaxes(0, 2) - body.center  # [P, C, P, T]
        weight = is_neighbor / (1 + self._compute_length(offsets) * body.inverse_size) ** 2
        crowding = weight.sum(axis=2, keepdims=True)
        crowd_offset = (offsets * weight).sum(axis=2, keepdims=True)

        joints = self.xp.concatenate([body.positions, velocity, body.is_visible], 1)
        joints = joints[:, :, self.social_joints]
        nearest = weight.argmax(axis=2)[:, :, None]
        if self.history is None:
            partner = joints.gather(0, nearest.expand_as(joints))
        else:
            partner = joints[nearest.ravel()]
        partner = partner * self.xp.sign(crowding)
        num_coords = velocity.shape[1]
        partner_offsets = (partner[:, :num_coords] - body.center) * partner[:, -1:]
        vectors = [partner_offsets, partner[:, num_coords:-1], crowd_offset]
        encoded = self._encode_vectors(vectors, body, heading)

        differences = joints[:, :num_coords, :, None] - partner[:, :num_coords, None]
        distances = self._compute_length(_merge_axes(differences, 2)) * body.inverse_size
        is_pair_visible = _merge_axes(joints[:, -1:, :, None] * partner[:, -1:, None], 2)
        contact = is_pair_visible / (1 + distances)
        return [_merge_axes(encoded, 1), contact[:, 0], crowding[:, 0]]

    def _add_context(self, x: Array, context: tuple[int, int], key: str) -> Array:
        """Extend the last axis by ``context`` frames: zeros, or those in ``history[key]``."""
        if self.history is None:
            return pad(x, context)
        if key not in self.history:
            self.history[key] = np.zeros((*x.shape[:-1], context[0]), x.dtype)
        window = np.concatenate([self.history[key], x], -1)
        self.history[key] = window[..., 1:]
        return window

    def _compute_length(self, vectors: Array) -> Array:
        """Return the norm over axis 1. The epsilon keeps quotients and gradients finite."""
        return self.xp.sqrt((vectors * vectors).sum(axis=1, keepdims=True) + _EPSILON)

    def _rotate_clockwise(self, vectors: Array) -> Array:
        return self.xp.concatenate([vectors[:, 1:], -vectors[:, :1]], 1)


def _subsample_frames(tensors: Any, frame_step: int) -> list[Array]:
    return [tensor[..., ::frame_step].contiguous() for tensor in tensors]


def _merge_axes(x: Array, axis: int) -> Array:
    """Flatten ``axis`` and the next one."""
    shape = x.shape
    return x.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
