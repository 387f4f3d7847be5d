"""SLEAP, DeepLabCut and NWB, on synthetic files."""

import sys
from datetime import UTC, datetime

import h5py
import ndx_pose
import numpy as np
import pynwb
import pytest
import sleap_io
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, read
from tests.io.tool_files import (
    ANIMALS,
    NODES,
    build_sleap_labels,
    format_sleap_table,
    write_deeplabcut_blocks,
    write_minimal_nwb,
    write_slp,
)
from tests.support import encode_csv_variants

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_sleap_table_keeps_frame_numbers_and_manual_labels(tmp_path):
    rows = [("a", 100 + t, ANIMALS[0, t], "" if t in (1, 2) else 0.9) for t in range(4)]
    for variant in encode_csv_variants(format_sleap_table(rows)):
        (tmp_path / "a.csv").write_bytes(variant)
        clip = read(tmp_path / "a.csv")
        assert clip.time_axis.first_frame == 100
        assert_allclose(clip.to_array(), ANIMALS[:1], rtol=1e-6)


def test_sleap_table_with_a_total_row(tmp_path):
    rows = [("a", t, ANIMALS[0, t], 0.9) for t in range(4)]
    rows.append(("Total", 6, ANIMALS[0].sum(axis=0), 3.6))
    (tmp_path / "a.csv").write_text(format_sleap_table(rows))
    assert_allclose(read(tmp_path / "a.csv").to_array(), ANIMALS[:1], rtol=1e-6)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(("", ""), ("0", "1")), (("a", ""), ("a", "untracked_1")), (("01", "1"), ("01", "1"))],
)
def test_sleap_table_with_untracked_instances(tmp_path, names, expected):
    rows = [(names[m], t, ANIMALS[m, t], 0.9) for t in range(4) for m in (t % 2, 1 - t % 2)]
    (tmp_path / "a.csv").write_text(format_sleap_table(rows))
    clip = read(tmp_path / "a.csv")
    assert clip.track_names == expected
    assert_allclose(clip.to_array(), ANIMALS, rtol=1e-6)


def test_slp_prefers_manual_labels(tmp_path, caplog):
    labels = build_sleap_labels()
    expected = ANIMALS.copy()
    expected[0, 1] = [[90, 40], [np.nan, np.nan], [95, 110]]
    corrected = sleap_io.Instance.from_numpy(expected[0, 1], labels.skeleton, labels.tracks[0])
    labels[1].instances.append(corrected)
    sleap_io.save_slp(labels, str(tmp_path / "a.slp"))
    clip = read(tmp_path / "a.slp")
    assert_allclose(clip.to_array(), expected, rtol=1e-6)
    assert (clip.track_names, clip.layout.bones) == (("female", "male"), ((1, 0), (1, 2)))
    assert (clip.time_axis.first_frame, clip.fps, clip.image_size) == (100, 25, (640, 480))
    assert clip.score[0].tolist() == [0.75, 1, 0.75, 0.75]
    assert "1 predictions replaced by manual labels" in caplog.text


def test_slp_does_not_access_its_video(tmp_path, monkeypatch):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    sleap_io.save_slp(build_sleap_labels(tmp_path / "a.mp4"), str(tmp_path / "a.slp"))
    calls = []
    for cls, name in (sleap_io.Video, "exists"), (sleap_io.VideoBackend, "from_filename"):
        monkeypatch.setattr(cls, name, lambda *arguments, **_: calls.append(arguments))
    assert read(tmp_path / "a.slp").num_persons == 2 and not calls


def test_slp_of_two_videos_is_rejected(tmp_path):
    labels = sleap_io.Labels([build_sleap_labels("a.mp4")[0], build_sleap_labels("b.mp4")[1]])
    sleap_io.save_slp(labels, str(tmp_path / "a.slp"))
    with pytest.raises(InputError, match="one video, got 2"):
        read(tmp_path / "a.slp")


def test_slp_without_the_extra(tmp_path, monkeypatch):
    write_slp(tmp_path / "a.slp")
    monkeypatch.setitem(sys.modules, "sleap_io", None)
    with pytest.raises(InputError, match="requires the sleap extra"):
        read(tmp_path / "a.slp")


@pytest.mark.parametrize("write", [write_slp, write_minimal_nwb])
def test_external_links_are_rejected(tmp_path, write):
    write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(InputError, match="other files"):
        read(tmp_path / "a.h5")


def write_nwb(path, videos=("a.mp4", "a.mp4")):
    """Writes two animals from 10 s on. The tails lack the second sample."""
    file = pynwb.NWBFile("synthetic", "id", datetime(2020, 1, 1, tzinfo=UTC))
    skeleton = ndx_pose.Skeleton(name="mouse", nodes=NODES, edges=np.uint8([[0, 1], [1, 2]]))
    module = file.create_processing_module("behavior", "poses")
    module.add(ndx_pose.Skeletons(skeletons=[skeleton]))
    for name, x, video in zip("ab", ANIMALS, videos, strict=True):
        series = []
        for v, node in enumerate(NODES):
            rows = np.array([0, 2, 3] if node == "tail" else range(4))
            timing = {"timestamps": 10 + rows / 30} if v else {"starting_time": 10.0, "rate": 30.0}
            arguments = {"data": x[rows, v] / 2, "conversion": 2.0, "reference_frame": "top left"}
            arguments["confidence"] = np.full(len(rows), 0.75)
            series.append(
                ndx_pose.PoseEstimationSeries(name=f"{name}_{node}", **arguments, **timing)
            )
        module.add(
            ndx_pose.PoseEstimation(
                name=name, pose_estimation_series=series, skeleton=skeleton, original_videos=[video]
            )
        )
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(file)


def test_nwb_of_ndx_pose(tmp_path):
    write_nwb(tmp_path / "a.nwb")
    clip = read(tmp_path / "a.nwb")
    expected = ANIMALS.copy()
    expected[:, 1, 2] = np.nan
    assert_allclose(clip.to_array(), expected, rtol=1e-6)
    assert (clip.layout.joints, clip.layout.num_bones) == (tuple(NODES), 2)
    assert clip.track_names == ("a", "b") and clip.score.max() == 0.75
    assert (clip.fps.item(), clip.time_axis.get_seconds(0, 30)) == pytest.approx((30, 10))
    write_nwb(tmp_path / "b.nwb", ("a.mp4", "b.mp4"))
    with pytest.raises(InputError, match="different cameras or videos"):
        read(tmp_path / "b.nwb")


def test_nwb_of_sleap_has_frame_numbers_as_timestamps(tmp_path):
    labels = build_sleap_labels()
    for frame in labels:
        frame.frame_idx -= 100
    sleap_io.save_nwb(labels, str(tmp_path / "a.nwb"))
    clip = read(tmp_path / "a.nwb")
    assert_allclose(clip.to_array(), ANIMALS, rtol=1e-6)
    assert clip.track_names == ("female", "male") and clip.fps.isnan()


def test_deeplabcut_unique_body_parts_are_no_animal(tmp_path, caplog):
    labels = [(animal, node) for animal in ("m1", "m2") for node in NODES] + [("single", "corner")]
    values = np.concatenate([*ANIMALS, np.full((4, 1, 2), 5)], axis=1)
    rows = [
        ["scorer"] + ["net"] * 21,
        ["individuals", *np.repeat([animal for animal, _ in labels], 3)],
        ["bodyparts", *np.repeat([node for _, node in labels], 3)],
        ["coords"] + ["x", "y", "likelihood"] * 7,
        *([t + 20, *np.c_[values[t], np.ones(7)].flat] for t in range(4)),
    ]
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    clip = read(tmp_path / "a.csv")
    assert_allclose(clip.to_array(), ANIMALS, rtol=1e-6)
    assert (clip.track_names, clip.time_axis.first_frame) == (("m1", "m2"), 20)
    assert "(corner)" in caplog.text


@pytest.mark.parametrize("storage_format", ["table", "fixed"])
def test_deeplabcut_hdf5_with_several_blocks(tmp_path, storage_format):
    write_deeplabcut_blocks(tmp_path / "a.h5", storage_format)
    clip = read(tmp_path / "a.h5", min_score=0)
    assert_allclose(clip.to_array(), ANIMALS[:1], rtol=1e-6)
    assert clip.score[:, 0].tolist() == [0.75, 0.25, 0.75] and clip.time_axis.first_frame == 10
