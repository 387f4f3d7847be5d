# ST-GCN's graph over NTU's 24 bones, each named after its distal joint.
name: ntu_edge
root: neck
joints: [
  pelvis, spine, neck, head, left_shoulder, left_elbow, left_wrist, left_hand, right_shoulder,
  right_elbow, right_wrist, right_hand, left_hip, left_knee, left_ankle, left_foot, right_hip,
  right_knee, right_ankle, right_foot, left_hand_tip, left_thumb, right_hand_tip, right_thumb,
]
bones: [
  [spine, pelvis], [neck, spine], [neck, head], [spine, left_shoulder],
  [left_shoulder, left_elbow], [left_elbow, left_wrist], [left_wrist, left_hand],
  [spine, right_shoulder], [right_shoulder, right_elbow], [right_elbow, right_wrist],
  [right_wrist, right_hand], [pelvis, left_hip], [left_hip, left_knee], [left_knee, left_ankle],
  [left_ankle, left_foot], [pelvis, right_hip], [right_hip, right_knee],
  [right_knee, right_ankle], [right_ankle, right_foot], [left_thumb, left_hand_tip],
  [left_hand, left_thumb], [right_thumb, right_hand_tip], [right_hand, right_thumb],
]
