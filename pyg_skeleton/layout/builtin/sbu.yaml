# OpenNI's 15 joints, as in SBU Kinect Interaction.
name: sbu
root: neck
joints: [
  head, neck, torso, left_shoulder, left_elbow, left_hand, right_shoulder, right_elbow,
  right_hand, left_hip, left_knee, left_foot, right_hip, right_knee, right_foot,
]
bones: [
  [neck, head], [neck, torso], [neck, left_shoulder], [left_shoulder, left_elbow],
  [left_elbow, left_hand], [neck, right_shoulder], [right_shoulder, right_elbow],
  [right_elbow, right_hand], [torso, left_hip], [left_hip, left_knee], [left_knee, left_foot],
  [torso, right_hip], [right_hip, right_knee], [right_knee, right_foot],
]
