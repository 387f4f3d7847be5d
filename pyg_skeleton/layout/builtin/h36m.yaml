# Human3.6M's 17 joints.
name: h36m
root: pelvis
joints: [
  pelvis, right_hip, right_knee, right_ankle, left_hip, left_knee, left_ankle, spine, thorax,
  neck, head, left_shoulder, left_elbow, left_wrist, right_shoulder, right_elbow, right_wrist,
]
bones: [
  [pelvis, spine], [spine, thorax], [thorax, neck], [neck, head], [pelvis, left_hip],
  [left_hip, left_knee], [left_knee, left_ankle], [pelvis, right_hip], [right_hip, right_knee],
  [right_knee, right_ankle], [thorax, left_shoulder], [left_shoulder, left_elbow],
  [left_elbow, left_wrist], [thorax, right_shoulder], [right_shoulder, right_elbow],
  [right_elbow, right_wrist],
]
