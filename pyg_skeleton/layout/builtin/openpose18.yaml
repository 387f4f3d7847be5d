# OpenPose's COCO model, with the hips connected to the shoulders as in ST-GCN.
name: openpose18
root: neck
joints: [
  nose, neck, right_shoulder, right_elbow, right_wrist, left_shoulder, left_elbow, left_wrist,
  right_hip, right_knee, right_ankle, left_hip, left_knee, left_ankle, right_eye, left_eye,
  right_ear, left_ear,
]
bones: [
  [right_elbow, right_wrist], [right_shoulder, right_elbow], [left_elbow, left_wrist],
  [left_shoulder, left_elbow], [left_knee, left_ankle], [left_hip, left_knee],
  [right_knee, right_ankle], [right_hip, right_knee], [left_shoulder, left_hip],
  [right_shoulder, right_hip], [neck, left_shoulder], [neck, right_shoulder], [neck, nose],
  [nose, left_eye], [nose, right_eye], [left_eye, left_ear], [right_eye, right_ear],
]
