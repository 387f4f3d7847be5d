# SGGNN at its paper's size, for a GPU. Not run.
# Backbone, batch and top_k are the published ones; the rest is unconfirmed or our choice.
# Training uses the paper's equations; to evaluate with them too, pass the option gated=false.
model: sggnn
backbone: resnet50
image_size: [256, 128]
last_stride: 2
contrast_weight: 0.0
batch_size: 192
head: {alpha: 0.9, num_rounds: 1, top_k: 100}
epochs: 100
lr: 3.5e-4
lr_drops: [0.5, 0.8]
workers: 8
