"""Predict with NumPy and ONNX Runtime alone, after `pyg-skeleton export RUN --out model.onnx`.

python examples/onnx_predict.py model.onnx clip.npy    with raw [frames, joints, coordinates]
"""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
class_names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])

keypoints = np.load(sys.argv[2]).astype(np.float32)[None, None]  # One clip of one person.
score = np.ones(keypoints.shape[:-1], np.float32)
[[probabilities]] = session.run(None, {"keypoints": keypoints, "score": score})
print(f"{class_names[probabilities.argmax()]}: {probabilities.max():.1%}")
