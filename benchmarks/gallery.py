"""Time a gallery of 100,000 synthetic images, and measure its false-accept rate on real embeddings.

    python -m benchmarks.gallery [DIRECTORY]

DIRECTORY has Market-1501's embeddings as query.npz and gallery.npz.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pyg_skeleton.reid import Embeddings, Gallery

RATES = (0.01, 0.1)
TRIAL_COUNT = 10


def time_operations(path):
    gallery = Gallery.open(path)
    x = torch.randn(100_000, 512)
    operations = {
        "enroll 100,000 images": partial(
            gallery.add, None, Embeddings.of(x, person=np.arange(len(x)) // 5)
        ),
        **{
            f"open and enroll person {name}": partial(
                lambda name: Gallery.open(path).add(name, torch.randn(5, 512)), name
            )
            for name in "abcde"
        },
        "rename": partial(gallery.rename, "a", "z"),
        "remove": partial(gallery.remove, "z"),
        "search with a threshold": partial(gallery.search, x[:1], threshold=0.5),
        "search with fitting": partial(gallery.search, x[:1]),
    }
    for name, operation in operations.items():
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        operation()
        cpu_seconds = time.process_time() - cpu_start
        print(f"{name}: {time.perf_counter() - wall_start:.3f} s ({cpu_seconds:.3f} s of CPU)")
    print(f"{path.stat().st_size / 1e6:.0f} MB")


def run_trial(path, query, images, person_count, images_per_person, uses_impostors, seed):
    """Return the achieved false-accept rate at each of RATES."""
    rng = np.random.default_rng(seed)
    persons = rng.permutation(np.unique(query.person))
    enrolled = persons[:person_count]
    withheld = persons[-375:]
    rows = [rng.permutation(np.flatnonzero(images.person == person)) for person in enrolled]
    selection = images.select(np.concatenate([indices[:images_per_person] for indices in rows]))
    gallery = Gallery.open(path)
    gallery.add(None, selection)
    impostors = None
    if uses_impostors:
        impostors = query.select(np.flatnonzero(np.isin(query.person, persons[175:375])))
    unenrolled = query.select(np.flatnonzero(np.isin(query.person, withheld)))
    measurements = []
    for rate in RATES:
        search = partial(gallery.search, top=1, false_accept_rate=rate, impostors=impostors)
        is_accepted = [not result["unknown"] for result in search(unenrolled)["results"]]
        measurements.append(np.mean(is_accepted))
    path.unlink()
    return measurements


def measure_rates(path, data_directory):
    query = Embeddings.read(data_directory / "query.npz")
    images = Embeddings.read(data_directory / "gallery.npz")
    print("persons, images each, impostors: false accepts (%) at", RATES)
    for setting in [
        (375, 1, False),
        (375, 4, False),
        (375, None, False),
        (200, 1, False),
        (10, 1, True),
        (100, 4, True),
    ]:
        trials = [run_trial(path, query, images, *setting, seed) for seed in range(TRIAL_COUNT)]
        percentages = 100 * np.array(trials)
        print(setting, percentages.mean(axis=0).round(1), "sd", percentages.std(axis=0).round(1))


if __name__ == "__main__":
    torch.manual_seed(0)
    with TemporaryDirectory() as directory:
        time_operations(Path(directory, "synthetic.gallery"))
        if sys.argv[1:]:
            measure_rates(Path(directory, "market.gallery"), Path(sys.argv[1]))
