"""Constants of the scene, estimated from the training recordings."""

from collections.abc import Iterable
from typing import TypedDict

import networkx as nx
import scipy  # Its submodules are slow to import, and load on first use.
import torch
from torch import Tensor

from pyg_skeleton.layout import Layout

_MAX_SAMPLED_FRAMES = 500  # Per recording.
_MAX_LANDMARK_MOTION = 0.03  # Relative to the most mobile joint.
_MAX_HEADING_CONCENTRATION = 0.6  # The mean resultant length: 0 if uniform, 1 if constant.


class Geometry(TypedDict, total=False):
    """The result of :func:`fit_geometry`, as JSON values. An absent key disables its features.

    Attributes:
        landmarks: The indices of the joints that are fixed in the scene.
        boundary: The landmarks on their convex hull, counterclockwise.
        axes: The order of the coordinates that puts the two of the floor plane first.
        template: The mean pose in that plane, one weighted point per joint that is not a landmark.
            Poses are rotated to match it.
        social: Whether individuals have features of the others.
    """

    landmarks: list[int]
    boundary: list[int]
    axes: list[int]
    template: list[list[float]]
    social: bool


def fit_geometry(layout: Layout, recordings: Iterable[tuple[Tensor, Tensor]]) -> Geometry:
    """Estimate the ``geometry`` argument of :class:`Segmenter`.

    Args:
        layout: The skeleton.
        recordings: Each training recording's ``x [M, V, T, C]`` and ``score [M, V, T]``.
    """
    geometry = Geometry()
    tracks: list[Tensor] = []
    for x, score in recordings:
        stride = -(-x.size(2) // _MAX_SAMPLED_FRAMES)
        is_visible = score[:, :, ::stride] > 0
        if (is_visible.any(dim=1).sum(dim=0) > 1).any():
            geometry["social"] = True
        tracks.extend(x[:, :, ::stride].double().where(is_visible[..., None], torch.nan))
    if not tracks:
        return geometry

    landmarks = _find_landmarks(layout, tracks)
    body_joints = [joint for joint in range(layout.num_joints) if joint not in landmarks]
    axes = _find_floor_axes([track[body_joints] for track in tracks])
    tracks = [track[..., axes[:2]] for track in tracks]
    template = _fit_template(torch.cat(tracks, dim=1)[body_joints])
    if template is not None:
        geometry["template"] = template.tolist()
    if landmarks:
        geometry["landmarks"] = landmarks
        hull = _find_convex_hull([track[landmarks] for track in tracks])
        geometry["boundary"] = [landmarks[index] for index in hull]
    if template is not None or landmarks:
        geometry["axes"] = axes
    return geometry


def _find_landmarks(layout: Layout, tracks: list[Tensor]) -> list[int]:
    """Return the joints that barely move, and have no path of bones to a joint that does."""
    deviations = []
    for track in tracks:
        distance = (track - track.nanmedian(dim=1, keepdim=True).values).norm(dim=-1)
        deviations.append(distance.nanquantile(0.75, dim=1))
    motion = torch.stack(deviations).nanmedian(dim=0).values
    is_fixed = motion < _MAX_LANDMARK_MOTION * motion.nan_to_num().max()
    graph = nx.empty_graph(layout.num_joints)
    graph.add_edges_from(layout.bones)
    components = [list(component) for component in nx.connected_components(graph)]
    return sorted(joint for joints in components if is_fixed[joints].all() for joint in joints)


def _find_floor_axes(tracks: list[Tensor]) -> list[int]:
    """Return the coordinate indices. In 3-D, the last is that along which bodies travel least."""
    if tracks[0].size(-1) == 2:
        return [0, 1]
    centers = [track.nanmean(dim=0) for track in tracks]
    deviations = torch.cat([center - center.nanmean(dim=0) for center in centers])
    vertical = int(deviations.abs().nansum(dim=0).argmin())
    return [axis for axis in range(3) if axis != vertical] + [vertical]


def _fit_template(poses: Tensor) -> Tensor | None:
    """Return the Procrustes mean of ``poses [V, N, 2]``, or None if they share one heading."""
    offsets = (poses - poses.nanmean(dim=0)).nan_to_num()
    shapes = torch.view_as_complex(offsets.contiguous())
    sizes = torch.linalg.vector_norm(shapes, dim=0)
    shapes = (shapes / sizes)[:, sizes > 0]
    if shapes.numel() == 0:
        return None
    mean_shape = torch.linalg.eigh(shapes @ shapes.mH).eigenvectors[:, -1]
    headings = (mean_shape.conj() @ shapes).sgn()
    if headings.mean().abs() > _MAX_HEADING_CONCENTRATION:
        return None
    # Flexible joints such as a tail tip get less weight.
    variance = (shapes * headings.conj()).var(dim=1)
    weight = 1 / (variance + variance.median() + 1e-9)
    template = weight * (mean_shape - (weight * mean_shape).sum() / weight.sum())
    return torch.view_as_real(template / torch.linalg.vector_norm(template))


def _find_convex_hull(tracks: list[Tensor]) -> list[int]:
    """Return the hull's vertices counterclockwise, in the track with the most visible landmarks."""
    medians = [track.nanmedian(dim=1).values for track in tracks]
    points = min(medians, key=lambda median: int(median.isnan().sum()))
    indices = points[:, 0].isfinite().nonzero()[:, 0]
    points = points[indices]
    if len(points) < 3 or torch.linalg.matrix_rank(points - points[0], rtol=0.05) < 2:
        return []
    vertices = scipy.spatial.ConvexHull(points.numpy()).vertices
    return indices[vertices.tolist()].tolist()
