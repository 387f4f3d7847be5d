# Kinect v1, as in Northwestern-UCLA.
name: nw_ucla
root: shoulder_center
joints: [
  pelvis, spine, shoulder_center, head, left_shoulder, left_elbow, left_wrist, left_hand,
  right_shoulder, right_elbow, right_wrist, right_hand, left_hip, left_knee, left_ankle,
  left_foot, right_hip, right_knee, right_ankle, right_foot,
]
bones: [
  [spine, pelvis], [shoulder_center, spine], [shoulder_center, head],
  [shoulder_center, left_shoulder], [left_shoulder, left_elbow], [left_elbow, left_wrist],
  [left_wrist, left_hand], [shoulder_center, right_shoulder], [right_shoulder, right_elbow],
  [right_elbow, right_wrist], [right_wrist, right_hand], [pelvis, left_hip],
  [left_hip, left_knee], [left_knee, left_ankle], [left_ankle, left_foot], [pelvis, right_hip],
  [right_hip, right_knee], [right_knee, right_ankle], [right_ankle, right_foot],
]
