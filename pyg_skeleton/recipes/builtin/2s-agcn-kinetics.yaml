# 2s-AGCN on Kinetics-skeleton with its authors' settings, for a GPU. Not run.
model: agcn
ensemble: [joint+score, bone+score]
fusion: logits
network: {widths: null, taps: null, graph: null, dropout: null, person_slots: 2, norm_per_slot: true}
preprocess:
  - KeepPersons: {count: 2, per_frame: true}
  - Affine: {scale: [1.0, -1.0], shift: [-0.5, 0.5]}
  - Pad: {num_frames: 300}
frames: 300
# Training uses random 150-frame crops with simulated camera motion.
augment: [RandomMove]
train_resample: {RandomWindow: {share: 0.5}}
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 1.0e-4
batch_size: 128
epochs: 65
warmup: 0.0
lr_drops: [0.692, 0.846]
workers: 8
