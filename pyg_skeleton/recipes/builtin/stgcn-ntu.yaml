# ST-GCN on NTU RGB+D with its authors' settings, for a GPU. Not run.
model: stgcn
network: {widths: null, taps: null, streams: null, graph: null, dropout: 0.5, strategy: spatial_clipped, person_slots: 2}
preprocess: [{KeepPersons: {count: 2}}, {Pad: {num_frames: 300}}]
frames: 300
augment: []
label_smoothing: 0.0
optimizer: sgd
lr: 0.1
weight_decay: 1.0e-4
batch_size: 64
epochs: 80
warmup: 0.0
lr_drops: [0.125, 0.625]
workers: 8
