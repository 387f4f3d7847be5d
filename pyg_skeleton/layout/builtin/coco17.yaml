# COCO keypoints, as a tree.
name: coco17
root: nose
joints: [
  nose, left_eye, right_eye, left_ear, right_ear, left_shoulder, right_shoulder, left_elbow,
  right_elbow, left_wrist, right_wrist, left_hip, right_hip, left_knee, right_knee, left_ankle,
  right_ankle,
]
bones: [
  [nose, left_eye], [left_eye, left_ear], [nose, right_eye], [right_eye, right_ear],
  [nose, left_shoulder], [left_shoulder, left_elbow], [left_elbow, left_wrist],
  [nose, right_shoulder], [right_shoulder, right_elbow], [right_elbow, right_wrist],
  [left_shoulder, left_hip], [left_hip, left_knee], [left_knee, left_ankle],
  [right_shoulder, right_hip], [right_hip, right_knee], [right_knee, right_ankle],
]
