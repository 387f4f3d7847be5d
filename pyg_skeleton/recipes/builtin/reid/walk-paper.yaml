# The walk at its paper's size, for a GPU. Not run.
# Backbone, batch, groups, alpha and top_k are the published ones; the rest is our choice.
# Training uses the paper's equations; to evaluate with them too, pass the option gated=false.
model: walk
backbone: resnet50
image_size: [256, 128]
last_stride: 2
contrast_weight: 0.0
batch_size: 256
head: {groups: 2, alpha: 0.95, top_k: 75}
epochs: 100
lr: 3.5e-4
lr_drops: [0.5, 0.8]
workers: 8
