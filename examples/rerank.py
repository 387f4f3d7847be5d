"""Re-rank precomputed embeddings with every method that needs no training.

python examples/rerank.py [query.npz gallery.npz]

Without files it uses synthetic embeddings.
"""

import sys

import numpy as np

from pyg_skeleton.reid import METHODS, Embeddings, evaluate, rank

if sys.argv[1:]:
    query, gallery = map(Embeddings.read, sys.argv[1:])
else:
    print("Synthetic embeddings: 100 persons, each with 2 queries and 15 gallery images.")
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(100, 64))

    def sample_embeddings(images_per_person):
        person = np.arange(100).repeat(images_per_person)
        noise = rng.normal(0, 1.2, (len(person), 64))
        return Embeddings.of(centers[person] + noise, person=person)

    query = sample_embeddings(2)
    gallery = sample_embeddings(15)

print("The first query's best match:", rank(query, gallery, top=1)[0]["matches"][0])
for method in METHODS:
    result = evaluate(query, gallery, method)
    print(f"{method:>12}: rank-1 {result['rank1']:.1%}, mAP {result['mAP']:.1%}")
