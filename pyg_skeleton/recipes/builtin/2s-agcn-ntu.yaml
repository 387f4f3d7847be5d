# 2s-AGCN on NTU RGB+D with its authors' settings, for a GPU. Not run.
model: agcn
ensemble: [joint, bone]
fusion: logits
network: {widths: null, taps: null, graph: null, dropout: null, person_slots: 2, norm_per_slot: true}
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
