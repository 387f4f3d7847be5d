"""Models from transformers: loading them safely, and person detection."""

from typing import Any

import numpy as np
import torch

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.extras import import_extra

_DETECTION_THRESHOLD = 0.5
# A set-based detector needs no suppression in principle, but does report some persons twice.
_MAX_BOX_IOU = 0.7


def load_pretrained(model_class_name: str, source: str) -> tuple[Any, Any]:
    """Loads a model, onto a GPU if there is one, and its image processor.

    A stored run chooses ``source``, so remote code, pickles and Hub kernels are all disabled.
    """
    transformers = import_extra("transformers", "vitpose")
    with add_error_context(f"cannot load {source}", OSError, ValueError):
        model = getattr(transformers, model_class_name).from_pretrained(
            source, trust_remote_code=False, use_safetensors=True, attn_implementation="eager"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return model.to(device).eval(), processor


class PersonDetector:
    """An object detector of transformers, such as RT-DETR or DETR, restricted to persons."""

    def __init__(self, source: str) -> None:
        self.model, self.processor = load_pretrained("AutoModelForObjectDetection", source)
        labels = {name.lower(): index for index, name in self.model.config.id2label.items()}
        if "person" not in labels:
            raise InputError(f"detector {source} has no class named person")
        self.person_label = labels["person"]

    @torch.inference_mode()
    def detect_boxes(self, image: np.ndarray) -> np.ndarray:
        """Returns ``[persons, 4]``: left, top, right and bottom in pixels, within the image."""
        from torchvision.ops import clip_boxes_to_image, nms, remove_small_boxes

        size = image.shape[:2]
        inputs = self.processor(images=image, return_tensors="pt").to(self.model.device)
        (result,) = self.processor.post_process_object_detection(
            self.model(**inputs), threshold=_DETECTION_THRESHOLD, target_sizes=[size]
        )
        is_person = result["labels"] == self.person_label
        boxes = clip_boxes_to_image(result["boxes"][is_person], size)
        boxes = boxes[nms(boxes, result["scores"][is_person], _MAX_BOX_IOU)]
        return boxes[remove_small_boxes(boxes, 2)].numpy(force=True)
