"""Synthetic data for reports, and an independent reader of their content."""

import json
import math
import re
import zlib
from base64 import b64decode
from itertools import accumulate

import numpy as np

from pyg_skeleton import Layout, SkeletonData
from pyg_skeleton.datasets import SkeletonDataset

LAYOUT = Layout("star", ["center", "left", "right", "top"], [(0, 1), (0, 2), (0, 3)], root="center")
CLASSES = ["</script><!--<script>", "=<img src=x onerror=alert(1)>"]
SUBJECTS = ["<b>one</b>", "=1+1"]
INTERVALS = [(20, 60, 0), (90, 130, 1)]
FRAME_COUNT = 200


def generate_poses(seed, frame_count=FRAME_COUNT):
    rest_pose = np.array([[200, 210], [160, 215], [240, 215], [205, 150]])
    return rest_pose + np.random.default_rng(seed).normal(0, 5, (frame_count, 4, 2))


def create_clips(task, seed=0):
    """Twelve clips of two subjects. In a vector task, the second target of clip 0 is unknown."""
    clips = []
    for index in range(12):
        y = {
            "classification": index % 2,
            "multilabel": [index % 2, index // 2 % 2 if index else math.nan],
            "regression": [index / 4, 100 - index if index else math.nan],
        }[task]
        poses = generate_poses(seed + index, 8)
        clip = SkeletonData.from_array(poses, LAYOUT, y=y, fps=25, sample_id=f"=<i>{index}")
        clips.append(clip.update({"subject": SUBJECTS[index // 6]}))
    return SkeletonDataset(clips, class_names=CLASSES)


def read_content(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', path.read_text("utf-8"))[1])


def decode_integers(text):
    data = zlib.decompress(b64decode(text))
    count = len(data) // 4
    codes = (int.from_bytes(data[index::count], "little") for index in range(count))
    return np.array(list(accumulate(~(code // 2) if code % 2 else code // 2 for code in codes)))
