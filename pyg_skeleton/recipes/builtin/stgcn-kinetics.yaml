# ST-GCN on Kinetics-skeleton with its authors' settings, for a GPU. Not run.
model: stgcn
network: {widths: null, taps: null, streams: [joint, score], graph: null, dropout: null, strategy: spatial_clipped, person_slots: 2}
preprocess:
  - KeepPersons: {count: 2, per_frame: true}
  - Affine: {scale: [1.0, 1.0], shift: [-0.5, -0.5]}
  - Pad: {num_frames: 300}
frames: 300
# Training uses random 150-frame crops with simulated camera motion.
augment: [RandomMove]
train_resample: {RandomWindow: {share: 0.5}}
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 1.0e-4
batch_size: 256
epochs: 50
warmup: 0.0
lr_drops: [0.4, 0.6, 0.8]
workers: 8
