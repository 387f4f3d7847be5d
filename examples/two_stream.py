"""2s-AGCN as two runs that are fused, and as one ensemble run. The data is synthetic."""

import tempfile
from pathlib import Path

from pyg_skeleton import evaluate, get_recipe, train
from pyg_skeleton.datasets import SyntheticMotions

motions = SyntheticMotions()
recipe = get_recipe("2s-agcn", steps=50, frames=16, network={"widths": [16, 32]})

with tempfile.TemporaryDirectory() as directory:
    runs = {stream: Path(directory, stream) for stream in recipe.ensemble}
    for stream, run in runs.items():
        top1 = train(motions, run, recipe=recipe, ensemble=[stream]).metrics["top1"]
        print(f"{stream} stream: {top1:.1%}")
    print(f"both runs fused: {evaluate(list(runs.values()), motions)['top1']:.1%}")

    ensemble = train(motions, Path(directory, "ensemble"), recipe=recipe)
    print(f"both streams in one run, on synthetic motions: {ensemble.metrics['top1']:.1%}")
