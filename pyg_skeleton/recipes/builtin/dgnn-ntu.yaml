# DGNN's two streams on 2s-AGCN's data and schedule, for a GPU. Its paper's own schedule is unconfirmed. Not run.
model: dgnn
ensemble: [joint, joint_motion]
network: {widths: null, taps: null, graph: null, dropout: null, person_slots: 2}
preprocess:
  - KeepPersons: {count: 2}
  - LoopPersons: {num_frames: 300}
  - AlignTorso
frames: 300
augment: []
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 1.0e-4
batch_size: 64
epochs: 50
warmup: 0.0
lr_drops: [0.6, 0.8]
workers: 8
