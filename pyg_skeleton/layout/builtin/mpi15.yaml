# OpenPose's MPI model.
name: mpi15
root: neck
joints: [
  head, neck, right_shoulder, right_elbow, right_wrist, left_shoulder, left_elbow, left_wrist,
  right_hip, right_knee, right_ankle, left_hip, left_knee, left_ankle, chest,
]
bones: [
  [head, neck], [neck, right_shoulder], [right_shoulder, right_elbow], [right_elbow, right_wrist],
  [neck, left_shoulder], [left_shoulder, left_elbow], [left_elbow, left_wrist], [neck, chest],
  [chest, right_hip], [right_hip, right_knee], [right_knee, right_ankle], [chest, left_hip],
  [left_hip, left_knee], [left_knee, left_ankle],
]
