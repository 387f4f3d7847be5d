# ST-GCN++'s four streams on NTU RGB+D with pyskl's settings, for a GPU. Not run.
# pyskl computes motion before it samples frames: here, each sampled frame is paired with its successor.
# pyskl tests on ten samplings; see docs/training.md.
model: stgcnpp
ensemble: [joint, bone, joint_motion, bone_motion]
ensemble_weights: [2.0, 2.0, 1.0, 1.0]
network:
  widths: null
  taps: null
  graph: null
  dropout: null
  person_slots: 2
  graph_parents: {left_hand_tip: left_hand, right_hand_tip: right_hand}
  frame_pairs: true
preprocess:
  - KeepPersons: {count: 2}
  - DropEmptyFrames: {main: true}
  - CenterOnJoint: {joint: 1}
  - Align: {start: 0, end: 1, axis: 2}
  - Align: {start: 4, end: 8, axis: 0}
frames: 100
resample: {PickFrames: {segments: true, pairs: true}}
train_resample: {PickFrames: {segments: true, random: true, pairs: true}}
augment: []
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 5.0e-4
batch_size: 128
epochs: 80
warmup: 0.0
workers: 8
