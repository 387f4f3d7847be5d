# Halpe's body keypoints, as AlphaPose writes them.
name: halpe26
root: neck
joints: [
  nose, left_eye, right_eye, left_ear, right_ear, left_shoulder, right_shoulder, left_elbow,
  right_elbow, left_wrist, right_wrist, left_hip, right_hip, left_knee, right_knee, left_ankle,
  right_ankle, head, neck, pelvis, left_big_toe, right_big_toe, left_small_toe, right_small_toe,
  left_heel, right_heel,
]
bones: [
  [neck, nose], [neck, pelvis], [nose, left_eye], [left_eye, left_ear], [nose, right_eye],
  [right_eye, right_ear], [neck, left_shoulder], [left_shoulder, left_elbow],
  [left_elbow, left_wrist], [neck, right_shoulder], [right_shoulder, right_elbow],
  [right_elbow, right_wrist], [pelvis, left_hip], [left_hip, left_knee], [left_knee, left_ankle],
  [pelvis, right_hip], [right_hip, right_knee], [right_knee, right_ankle],
  [left_ankle, left_big_toe], [left_big_toe, left_small_toe], [right_ankle, right_big_toe],
  [right_big_toe, right_small_toe], [left_ankle, left_heel], [right_ankle, right_heel],
  [nose, head],
]
