# CTR-GCN's four streams on NTU RGB+D with its authors' settings, for a GPU. Not run.
model: ctrgcn
ensemble: [joint, bone, joint_motion, bone_motion]
ensemble_weights: [0.6, 0.6, 0.4, 0.4]
fusion: logits
network: {widths: null, taps: null, graph: null, dropout: null, person_slots: 2, norm_per_slot: true}
preprocess: [{KeepPersons: {count: 2}}, DropEmptyFrames, {CenterOnJoint: {joint: 1}}]
frames: 64
resample: {ResizeMiddle: {share: 0.95}}
train_resample: {ResizeMiddle: {share: 1.0}}
augment:
  - RandomCrop: {min_share: 0.5, min_frames: 64}
  - RandomRotate: {degrees: [17.189, 17.189, 17.189]}  # 0.3 radians.
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 4.0e-4
batch_size: 64
epochs: 65
warmup: 0.077
lr_drops: [0.538, 0.846]
workers: 8
