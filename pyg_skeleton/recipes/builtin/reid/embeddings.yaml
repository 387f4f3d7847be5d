# The default for stored embeddings. Their backbone was usually trained on the same identities, so a
# head overfits quickly: it is initialized to cosine similarity and trained with a low lr.
steps: 100
batch_size: 128
lr: 1.0e-4
weight_decay: 0.0
