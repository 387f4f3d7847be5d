"""Time, axes and identities of synthetic recordings."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from pyg_skeleton import InputError, get_layout, read
from pyg_skeleton.data import TimeAxis
from pyg_skeleton.data.axes import convert_up_axis
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.io import Recording
from pyg_skeleton.io.read import read_array, read_tracks
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.io.to_clip import to_clip
from pyg_skeleton.recipes import Collecting, Reading
from pyg_skeleton.recipes.reading import UP_AXES

BODY = np.random.default_rng(0).uniform(100, 300, (17, 2))


def walk(frames, offset=0):
    """``[T, 17, 2]`` poses that move linearly, so that interpolation is exact."""
    return BODY + np.multiply.outer(np.asarray(frames) + 0.0, [0.5, 0.25])[:, None] + offset


def write_table(path, poses, **index_columns):
    header = [*index_columns, *(f"{axis}{joint}" for joint in range(17) for axis in "xy")]
    values = np.column_stack([*index_columns.values(), poses.reshape(len(poses), -1)])
    np.savetxt(path, values, "%.10g", ",", header=",".join(header), comments="")
    return path


def read_table(tmp_path, poses, options=None, **index_columns):
    path = write_table(tmp_path / "poses.csv", poses, **index_columns)
    return read(path, "coco17", **options or {})


def assert_poses(clip, *expected):
    np.testing.assert_allclose(clip.to_array(), np.stack(expected), atol=1e-2)


def test_a_clip_keeps_the_files_frame_numbers_and_times(tmp_path):
    frames = np.arange(100, 140)
    clip = read_table(tmp_path, walk(frames), frame=frames, time=7 + frames / 25)
    part = clip.slice_frames(10, 30)
    assert part.time_axis.get_frame_number(0) == 110
    assert part.time_axis.get_seconds(20, 25) == pytest.approx(7 + 130 / 25)
    assert clip.time_axis.find_frame_index(132) == clip.time_axis.find_time_index(12.28, 25) == 32
    assert_poses(part, walk(range(110, 130)))


def test_the_time_axis_batches_and_is_stored_outside_the_digest(tmp_path):
    clips = [read_table(tmp_path, walk(range(8)), frame=np.arange(8) + i) for i in (0, 100, 0)]
    for clip, sample_id in zip(clips, "abc", strict=True):
        clip.sample_id = sample_id
    clips[2].time_axis = TimeAxis(3, 0.5, (3, 4, 4, 5, 7, 8, 9, 10), 1)
    expected = [clip.time_axis for clip in clips]
    assert [clip.time_axis for clip in Batch.from_data_list(clips).to_data_list()] == expected
    dataset = SkeletonDataset(clips)
    assert [clip.time_axis for clip in dataset] == expected
    assert len(set(dataset.digests)) == 1


@pytest.mark.parametrize("steps", [[3] * 20, [1, 4, 2, 2, 1, 5, 3, 1, 2], [1] * 20 + [2, 1]])
def test_skipped_frames_are_interpolated(tmp_path, steps):
    frames = np.cumsum([50, *steps])
    clip = read_table(tmp_path, walk(frames), frame=frames)
    assert_poses(clip, walk(range(50, frames[-1] + 1)))


def test_a_gap_and_a_listed_empty_frame_stay_missing(tmp_path):
    frames = np.r_[0:60:3, 120:180:3]
    poses = walk(frames)
    poses[5] = np.nan
    expected = walk(range(178))
    expected[13:18] = expected[58:120] = np.nan
    assert_poses(read_table(tmp_path, poses, frame=frames), expected)


def test_a_missing_joint_is_not_interpolated_from_zeros(tmp_path):
    frames = np.arange(0, 30, 3)
    poses = walk(frames)
    poses[3, 4] = 0
    clip = read_table(tmp_path, poses, frame=frames)
    assert (clip.score == 0).nonzero().tolist() == [[4, 8], [4, 9], [4, 10]]
    np.testing.assert_allclose(clip.to_array()[0, 7, 4], poses[2, 4], atol=1e-2)


@pytest.mark.parametrize(("frames", "num_poses"), [([0, 1, 2, 4, 5], 5), ([0, 2, 4, 8, 10], 8)])
def test_a_format_that_omits_empty_frames_is_interpolated_only_at_its_stride(frames, num_poses):
    recording = Recording(walk(frames), None, **index_frames(np.array(frames)))
    recording.omits_empty_frames = True
    clip = to_clip(recording, get_layout("coco17"), Reading())
    assert clip.score[0].sum() == num_poses


@pytest.mark.parametrize("has_frame_column", [False, True])
def test_uneven_timestamps_are_resampled_to_a_constant_rate(tmp_path, has_frame_column):
    seconds = 5 + np.cumsum([0] + [0.03] * 30 + [0.042] * 25)
    columns = {"frame": np.arange(56) + 100} if has_frame_column else {}
    clip = read_table(tmp_path, walk(seconds * 30), time=seconds, **columns)
    axis = clip.time_axis
    times = np.array([axis.get_seconds(i, float(clip.fps)) for i in range(clip.num_frames)])
    assert times[[0, -1]] == pytest.approx(seconds[[0, -1]])
    assert_poses(clip, walk(times * 30))
    if has_frame_column:
        index = axis.find_frame_index(140)
        assert times[index] == pytest.approx(seconds[40], abs=0.03)
        assert axis.get_frame_number(index) == 140
        assert axis.find_frame_index(156) == clip.num_frames
        assert axis.get_frame_number(clip.num_frames) == 156


def test_a_files_frame_rate_has_priority_over_a_runs_but_not_over_a_calls(tmp_path):
    timed = write_table(tmp_path / "timed.csv", walk(range(9)), time=np.arange(9) / 60)
    untimed = write_table(tmp_path / "untimed.csv", walk(range(9)))

    def read_fps(path, **overrides):
        return read_tracks(path, "coco17", Reading(fps=30).with_overrides(overrides))[0].fps

    assert [read_fps(timed), read_fps(untimed), read_fps(timed, fps=50)] == pytest.approx(
        [60, 30, 50]
    )


@pytest.mark.parametrize("num_repeats", [15, 40, 100])
def test_repeated_frame_numbers_are_one_person(tmp_path, caplog, num_repeats):
    frames = np.sort(np.r_[0:100, 0:num_repeats])
    assert_poses(read_table(tmp_path, walk(frames), frame=frames), walk(range(100)))
    assert f"{num_repeats} poses dropped that repeat a frame number" in caplog.text


def test_two_distant_poses_per_frame_are_two_persons(tmp_path):
    frames = np.arange(20).repeat(2)
    poses = walk(frames)
    poses[1::2] += 600
    assert_poses(read_table(tmp_path, poses, frame=frames), poses[::2], poses[1::2])
    with pytest.raises(InputError, match=r"same frame and person.*retrack=True"):
        read_table(tmp_path, poses, frame=frames, person=frames * 0)
    clip = read_table(tmp_path, poses, {"retrack": True}, frame=frames, person=frames * 0)
    assert_poses(clip, poses[::2], poses[1::2])


def test_restarting_frame_numbers_are_ambiguous():
    recording = Recording(walk(range(40)), None, np.arange(40) % 20, 20, has_unreliable_ids=True)
    with pytest.raises(InputError, match=r"frame numbers restart.*clip.*retrack=True"):
        to_clip(recording, get_layout("coco17"), Reading())


@pytest.mark.parametrize("num_persons", [2, 4])
def test_identity_swaps_are_repaired(tmp_path, num_persons):
    rng = np.random.default_rng(0)
    expected = np.stack([walk(range(30), 150 * i) for i in range(num_persons)])
    order = np.stack([np.arange(num_persons), *(rng.permutation(num_persons) for _ in range(29))])
    swapped = expected[order.T, np.arange(30)]
    np.save(tmp_path / "poses.npy", swapped)
    assert_poses(read(tmp_path / "poses.npy", "coco17"), *expected)
    assert_poses(read(tmp_path / "poses.npy", "coco17", retrack=False), *swapped)
    person, frame = np.indices((num_persons, 30)).reshape(2, -1)
    clip = read_table(tmp_path, swapped.reshape(-1, 17, 2), frame=frame, person=person)
    assert_poses(clip, *expected)


def test_swaps_are_repaired_between_persons_with_the_same_centroid():
    person = walk(range(30))
    mirrored = person.copy()
    mirrored[..., 0] = 2 * person[..., :1].mean(axis=1) - person[..., 0]
    expected = np.stack([person, mirrored])
    array = expected.copy()
    array[:, 10:20] = expected[::-1, 10:20]
    assert_poses(read_array(array, get_layout("coco17"), Reading()), *expected)


def test_a_person_who_moves_into_a_vacated_slot_keeps_their_track():
    expected = np.stack([walk(range(30)), walk(range(30), 600)])
    expected[0, 10:20] = np.nan
    array = expected.copy()
    array[:, 10:20] = expected[::-1, 10:20]
    assert_poses(read_array(array, get_layout("coco17"), Reading()), *expected)


def test_a_short_move_toward_an_undetected_neighbor_is_not_a_swap():
    expected = np.stack([walk(range(30)), walk(range(30), 25)])
    expected[0, 10:] = walk(range(10, 30), 25)
    expected[1, 10:20] = np.nan
    expected[1, 20:] = walk(range(20, 30), 600)
    assert_poses(read_array(expected, get_layout("coco17"), Reading()), *expected)


def test_persons_who_cross_or_jump_together_are_not_swapped():
    expected = np.stack([walk(np.arange(40) * 60), walk(np.arange(40)[::-1] * 60, 30)])
    expected[:, 30:] += 2000
    assert_poses(read_array(expected, get_layout("coco17"), Reading()), *expected)


def write_visitors(path, num_visitors, period, duration):
    track, offset = np.indices((num_visitors, duration)).reshape(2, -1)
    return write_table(path, walk(offset), frame=100 + track * period + offset, track_id=track)


def test_max_persons_limits_only_simultaneous_tracks(tmp_path):
    path = write_visitors(tmp_path / "visitors.csv", 6, period=25, duration=30)
    tracks, _ = read_tracks(path, "coco17", Reading(max_persons=1))
    visits = list(tracks.iterate_track_clips())
    assert [clip.track_names for _, clip in visits] == [(str(i),) for i in range(6)]
    assert [start for start, _ in visits] == [0, 30, 55, 80, 105, 130]
    assert visits[2][1].time_axis.first_frame == 155
    assert_poses(visits[2][1], walk(range(5, 30)))
    assert tracks.to_clip(75, 105).track_names == ("3",)
    assert read(path, "coco17", max_persons=1).num_persons == 1


def test_an_hour_of_visitors_is_stored_without_a_slot_for_each(tmp_path):
    path = write_visitors(tmp_path / "hour.csv", 180, period=600, duration=16)
    clip = read(path, "coco17")
    assert (clip.num_persons, clip.num_frames) == (1, 179 * 600 + 16)
    visits = list(Tracks.from_clip(clip).iterate_track_clips())
    assert [(start, *visit.track_names) for start, visit in visits] == [
        (600 * i, str(i)) for i in range(180)
    ]
    assert_poses(visits[-1][1], walk(range(16)))
    source, target = clip.edge_index
    assert clip.edge_attr.equal(clip.x[target] - clip.x[source])


@pytest.mark.parametrize(
    ("up", "order", "signs"),
    [
        ("y", [0, 1, 2], [1, 1, 1]),
        ("-y", [0, 1, 2], [1, -1, 1]),
        ("z", [0, 2, 1], [1, 1, 1]),
        ("-x", [1, 0, 2], [-1, 1, 1]),
    ],
)
def test_up_restores_the_standard_axes(up, order, signs):
    expected = np.random.default_rng(0).normal(size=(4, 17, 3))
    array = expected[..., order] * signs
    assert_poses(read_array(array, get_layout("h36m"), Reading(up=up)), expected)
    flipped = read_array(array, get_layout("h36m"), Reading(up=up, flip_z=True))
    assert_poses(flipped, expected * [1, 1, -1])


def test_converting_between_up_axes_moves_the_up_vector():
    vectors = dict(zip(UP_AXES, torch.cat([torch.eye(3), -torch.eye(3)]), strict=True))
    for source, vector in vectors.items():
        for target, expected in vectors.items():
            assert convert_up_axis(vector, source, target).equal(expected)
    assert convert_up_axis(torch.tensor([2.0, 1.0]), "y").tolist() == [2, -1]
    with pytest.raises(InputError, match="requires 3-D"):
        convert_up_axis(torch.ones(2), "z")


def test_an_array_reads_like_its_file(tmp_path):
    array = np.zeros((2, 6, 17, 3))
    array[1] = np.dstack([walk(range(6)), np.full((6, 17), 0.8)])
    np.save(tmp_path / "poses.npy", array)
    clip = read_array(array, get_layout("coco17"), Reading())
    expected = read(tmp_path / "poses.npy", "coco17")
    assert clip.x.equal(expected.x) and clip.score.equal(expected.score)
    assert (clip.track_names, clip.num_coords) == (("1",), 2)


def test_a_centered_kinetics_array_reads_like_its_file(tmp_path):
    array = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 3, 6, 18, 1)).astype(np.float32)
    array[:, 2] = 0.9
    np.save(tmp_path / "clip.npy", array)
    clip = read_array(array, get_layout("openpose18"), Reading(up="-y"))
    assert clip.x.equal(read(tmp_path / "clip.npy", "openpose18", up="-y").x)
    assert_poses(clip, array[0, :2, :, :, 0].transpose(1, 2, 0) + 0.5)


def test_annotations_split_a_recording_at_label_changes_and_restarts():
    frames = np.array([0, 1, 2, 3, 4, 0, 1]).repeat(2)
    labels = np.array(list("aaabbbb")).repeat(2)
    recording = Recording(
        walk(frames), None, frames, 5, np.arange(14) % 2, annotations={"label": labels}
    )
    parts = recording.split_by_annotations()
    summary = [(p.annotations["label"][0], p.first_frame, p.num_frames, len(p.x)) for p in parts]
    assert summary == [("a", 0, 3, 6), ("b", 3, 2, 4), ("b", 0, 2, 4)]


@pytest.mark.parametrize(
    "options",
    [
        {"channels": "xxy"},
        {"channels": "xs"},
        {"up": "w"},
        {"columns": ["a"]},
        {"columns": {"frame": 1.5}},
    ],
)
def test_invalid_reading_options_raise_input_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Reading(**options)


def test_saved_options_round_trip():
    options = Collecting(channels="yx_s", columns={"frame": "Frame", "ignore": [0, "id"]}, up="-y")
    assert Collecting.from_options(options.to_dict()) == options
