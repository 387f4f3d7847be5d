# MediaPipe Pose, as a tree.
name: mediapipe33
root: nose
joints: [
  nose, left_eye_inner, left_eye, left_eye_outer, right_eye_inner, right_eye, right_eye_outer,
  left_ear, right_ear, left_mouth, right_mouth, left_shoulder, right_shoulder, left_elbow,
  right_elbow, left_wrist, right_wrist, left_pinky, right_pinky, left_index, right_index,
  left_thumb, right_thumb, left_hip, right_hip, left_knee, right_knee, left_ankle, right_ankle,
  left_heel, right_heel, left_foot_index, right_foot_index,
]
bones: [
  [nose, left_eye_inner], [left_eye_inner, left_eye], [left_eye, left_eye_outer],
  [left_eye_outer, left_ear], [nose, right_eye_inner], [right_eye_inner, right_eye],
  [right_eye, right_eye_outer], [right_eye_outer, right_ear], [nose, left_mouth],
  [nose, right_mouth], [nose, left_shoulder], [left_shoulder, left_elbow],
  [left_elbow, left_wrist], [left_wrist, left_index], [nose, right_shoulder],
  [right_shoulder, right_elbow], [right_elbow, right_wrist], [right_wrist, right_index],
  [left_wrist, left_pinky], [right_wrist, right_pinky], [left_wrist, left_thumb],
  [right_wrist, right_thumb], [left_shoulder, left_hip], [left_hip, left_knee],
  [left_knee, left_ankle], [left_ankle, left_heel], [right_shoulder, right_hip],
  [right_hip, right_knee], [right_knee, right_ankle], [right_ankle, right_heel],
  [left_ankle, left_foot_index], [right_ankle, right_foot_index],
]
