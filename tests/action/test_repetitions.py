import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_skeleton import SkeletonData
from pyg_skeleton.action.scoring.repetitions import count_repetitions
from tests.support import ARM


def create_lifts(durations, pause=0, seed=0):
    """Return a synthetic ``[T, 3, 2]`` arm that lifts its tip once per duration."""
    lifts = [np.sin(np.linspace(0, np.pi, duration)) ** 2 for duration in durations]
    height = np.pad(np.concatenate(lifts), pause)
    x = np.random.default_rng(seed).normal(0, 0.02, (len(height), 3, 2))
    x[:, :, 0] += [1, 2, 3]
    x[:, 2, 1] += height
    return x


def count_in_array(x):
    return count_repetitions(SkeletonData.from_array(x[None], ARM))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(25, 35), min_size=1, max_size=15), st.integers(0, 60))
def test_lifts_of_varying_duration_are_counted(durations, pause):
    assert count_in_array(create_lifts(durations, pause)) == len(durations)


def test_count_ignores_units_translation_and_missing_joints():
    x = 500 * create_lifts([30] * 7)
    x += 20 * np.arange(len(x))[:, None, None]
    x[np.random.default_rng(0).random(x.shape[:2]) < 0.2] = np.nan
    assert count_in_array(x) == 7


def test_changing_tempo_is_counted():
    # Brief lifts at growing intervals have no autocorrelation peak over the whole clip.
    lifts = [create_lifts([10], pause, seed=pause) for pause in range(8, 20)]
    assert count_in_array(np.concatenate(lifts)) == 12


@pytest.mark.parametrize("num_frames", [1, 9, 200])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_stillness_counts_one(num_frames, noise):
    x = np.random.default_rng(0).normal(0, noise, (num_frames, 3, 2))
    assert count_in_array(x + np.array([(1.1, 0), (2, 0), (3, 0.3)])) == 1
