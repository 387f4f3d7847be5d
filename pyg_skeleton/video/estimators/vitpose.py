"""Top-down pose estimation with ViTPose."""

import numpy as np
import torch

from pyg_skeleton.errors import InputError
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.estimators.base import PoseEstimator
from pyg_skeleton.video.estimators.pretrained import PersonDetector, load_pretrained

_DEFAULT_WEIGHTS = "usyd-community/vitpose-base-simple"
_DEFAULT_DETECTOR = "PekingU/rtdetr_r50vd_coco_o365"
_NUM_JOINTS = 17


class VitPoseEstimator(PoseEstimator):
    """`ViTPose <https://arxiv.org/abs/2204.12484>`_ on the boxes of a person detector."""

    layout = "coco17"

    def __init__(self, options: Reading) -> None:
        super().__init__(options)
        weights = options.estimator_weights or _DEFAULT_WEIGHTS
        self.model, self.processor = load_pretrained("VitPoseForPoseEstimation", weights)
        if (joint_count := self.model.config.num_labels) != _NUM_JOINTS:
            raise InputError(f"{weights} has {joint_count} joints, expected the 17 of COCO")
        self.detector = PersonDetector(options.detector or _DEFAULT_DETECTOR)

    @torch.inference_mode()
    def estimate(self, image: np.ndarray, time: float) -> np.ndarray:
        boxes = self.detector.detect_boxes(image)
        if not len(boxes):
            return np.empty((0, _NUM_JOINTS, 3))
        boxes[:, 2:] -= boxes[:, :2]  # The processor takes widths and heights.
        inputs = self.processor(image, boxes=[boxes], return_tensors="pt").to(self.model.device)
        # ViTPose+ has one expert per training dataset, of which COCO is the first.
        dataset_index = torch.zeros(len(boxes), dtype=torch.long, device=self.model.device)
        outputs = self.model(**inputs, dataset_index=dataset_index)
        (poses,) = self.processor.post_process_pose_estimation(outputs, boxes=[boxes])
        points = torch.stack([pose["keypoints"] for pose in poses])
        scores = torch.stack([pose["scores"] for pose in poses]).clamp(0, 1)
        return torch.cat([points, scores[..., None]], dim=-1).numpy(force=True)
