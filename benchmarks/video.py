"""The CPU time of ``extract_poses``, relative to a bare loop over PyAV and the same estimator.

    unshare -n python -m benchmarks.video VIDEO --estimator mediapipe --weights pose.task

Both sides load the model, and estimate every frame.
"""

import argparse
import statistics
import tempfile
import time

import av

from pyg_skeleton import extract_poses
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.estimators.registry import get_estimator_class


def run_bare_loop(video, estimator, weights, detector):
    options = Reading(estimator_weights=weights, detector=detector)
    model = get_estimator_class(estimator)(options)
    with av.open(video) as container:
        for frame in container.decode(video=0):
            model.estimate(frame.to_ndarray(format="rgb24"), frame.time)


def run_extraction(video, **options):
    with tempfile.TemporaryDirectory() as directory:
        extract_poses(video, directory, **options)


def measure_cpu_seconds(function, arguments):
    start = time.process_time()
    function(**arguments)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--estimator", required=True)
    parser.add_argument("--weights")
    parser.add_argument("--detector")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = vars(parser.parse_args())
    round_count = arguments.pop("rounds")
    run_extraction(**arguments)  # Warm-up.
    rounds = [
        [measure_cpu_seconds(function, arguments) for function in (run_bare_loop, run_extraction)]
        for _ in range(round_count)
    ]
    bare_seconds, extraction_seconds = map(statistics.median, zip(*rounds, strict=True))
    ratios = [extraction / bare for bare, extraction in rounds]
    print(f"bare loop {bare_seconds:.2f} s, extract_poses {extraction_seconds:.2f} s")
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
