"""Synthetic videos, and an estimator that recovers their poses exactly."""

from fractions import Fraction

import av
import numpy as np

from pyg_skeleton.video import PoseEstimator

WIDTH = 96
HEIGHT = 64


def write_video(path, images, times=None, fps=30, rotation=0, hflip=False, options=None):
    """Encodes uint8 RGB ``images`` losslessly. Players rotate them counterclockwise by ``rotation``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, 90_000)
    with av.open(str(path), "w", container_options=options or {}) as container:
        stream = container.add_stream("libx264rgb", fps, {"crf": "0", "preset": "ultrafast"})
        stream.cctx.height, stream.cctx.width, _ = images[0].shape
        stream.cctx.pix_fmt = "rgb24"
        stream.cctx.time_base = time_base
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.time_base = time_base
            frame.pts = round((index / fps if times is None else times[index]) / time_base)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


class MarkerEstimator(PoseEstimator):
    """Finds the markers of ``draw_poses``. Counts its frames, and can be interrupted at one."""

    layout = "coco17"
    frame_count = 0
    interrupt_at = None

    def estimate(self, image, time):
        if MarkerEstimator.frame_count == MarkerEstimator.interrupt_at:
            raise KeyboardInterrupt
        MarkerEstimator.frame_count += 1
        rows, columns = np.nonzero(image[..., 0])
        joints, persons, _ = image[rows, columns].T - 1
        poses = np.zeros((4, 17, 3))
        poses[persons, joints] = np.stack([columns, rows, np.ones(len(rows))], axis=1)
        # An estimator's order of persons is arbitrary.
        return poses[:: -1 if MarkerEstimator.frame_count % 2 else 1]


def draw_poses(poses):
    """Draws ``[M, T, 17, 2]`` pixels as markers whose red is the joint and green the person."""
    images = np.zeros((poses.shape[1], HEIGHT, WIDTH, 3), np.uint8)
    for person, frame, joint in zip(*np.nonzero(poses.any(axis=-1)), strict=True):
        column, row = poses[person, frame, joint]
        images[frame, row, column] = joint + 1, person + 1, 1
    return images


def create_poses(num_frames=12, velocity=(1, 0), left=10):
    """``[1, T, 17, 2]`` integer pixels of an upright person who moves at ``velocity``."""
    joints = np.arange(17)
    pose = np.stack([left + 8 * (joints % 2), 4 + 2 * joints], axis=1)
    return (pose + np.arange(num_frames)[:, None, None] * np.array(velocity))[None]


def write_class_videos(root, clips_per_class=4):
    """Writes ``fall/`` and ``walk/``, and a manifest beside ``root`` with two subjects."""
    rows = ["path,label,subject"]
    for label, velocity in {"fall": (0, 2), "walk": (2, 0)}.items():
        for index in range(clips_per_class):
            poses = create_poses(10 + index, velocity, left=5 + 3 * index)
            write_video(root / label / f"{index:02}.mp4", draw_poses(poses))
            rows.append(f"{root.name}/{label}/{index:02}.mp4,{label},s{index % 2}")
    (root.parent / "labels.csv").write_text("\n".join(rows))
    return root
