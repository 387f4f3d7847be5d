# Six compact models on more frames. Repeated entries are initialized independently.
model: compact
ensemble:
  # The errors of models on different streams are less correlated.
  - pose+displacement
  - pose+displacement
  - joint_motion
  - pose+bone+joint_motion+displacement
  # The radius helps with two-person interactions.
  - pose+bone+joint_motion+displacement+radius+radius_motion
  - pose+bone+joint_motion+displacement+radius+radius_motion
frames: 32
steps: 1800
weight_decay: 0.3
