"""BVH, TRC and C3D, on synthetic files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, Layout, read
from tests.io.tool_files import MARKERS, NODES, format_trc, write_c3d

SIX_CHANNELS = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"


def format_bvh(spine_channels, motion):
    return f"""HIERARCHY
    ROOT Hips {{
        OFFSET 5 5 5
        {SIX_CHANNELS}
        JOINT Lower Spine {{
            OFFSET 0 10 0
            {spine_channels}
            End Site {{ OFFSET 0 5 0 }}
        }}
    }}
    MOTION
    Frames: 2
    Frame Time: 0.033333
    1 2 3 90 0 0 {motion}
    0 0 0 0 90 0 {motion}
    """


@pytest.mark.parametrize(
    ("channels", "motion", "length"),
    [
        (SIX_CHANNELS, "0 12 0 0 0 0", 12),
        (SIX_CHANNELS, "0 0 0 0 0 0", 10),
        ("CHANNELS 1 Xrotation", "30", 10),
        ("", "", 10),
    ],
)
def test_bvh_position_channels_replace_the_offset(tmp_path, channels, motion, length):
    (tmp_path / "a.bvh").write_text(format_bvh(channels, motion))
    clip = read(tmp_path / "a.bvh")
    expected = [[[1, 2, 3], [1 - length, 2, 3]], [[0, 0, 0], [0, 0, length]]]
    assert_allclose(clip.to_array()[0], expected, atol=1e-6)
    assert (clip.layout.joints, clip.fps) == (("Hips", "Lower Spine"), 30)


def write_trc(path, x, names, first_frame=0):
    path.write_text(format_trc(x, names, 120, first_frame + 1))


@pytest.mark.parametrize("write", [write_trc, write_c3d])
def test_markers_have_names_time_and_gaps(tmp_path, write):
    x = MARKERS.copy()
    x[1, 0] = x[2, 2] = np.nan
    write(tmp_path / "a.c3d", x, NODES, first_frame=240)
    clip = read(tmp_path / "a.c3d")
    assert_allclose(clip.to_array()[0], x, rtol=1e-6)
    assert (clip.layout.joints, clip.time_axis.first_frame) == (tuple(NODES), 241)
    assert (clip.fps.item(), clip.time_axis.get_seconds(0, 120)) == pytest.approx((120, 2))
    reversed_clip = read(tmp_path / "a.c3d", Layout("reversed", NODES[::-1]))
    assert_allclose(reversed_clip.to_array()[0], x[:, ::-1], rtol=1e-6)
    with pytest.raises(InputError, match="lacks a, b, c"):
        read(tmp_path / "a.c3d", Layout("other", ["a", "b", "c"]))


@pytest.mark.parametrize("write", [write_trc, write_c3d])
def test_subject_prefixes_are_tracks(tmp_path, write, caplog):
    names = ["Ann:head", "Ann:tail", "*2", "Bo:tail", "Bo:head", "*5"]
    write(tmp_path / "a.c3d", np.hstack([MARKERS, MARKERS + 1000]), names)
    clip = read(tmp_path / "a.c3d")
    assert (clip.track_names, clip.layout.joints) == (("Ann", "Bo"), ("head", "tail"))
    assert_allclose(clip.to_array(), [MARKERS[:, :2], MARKERS[:, 1::-1] + 1000], rtol=1e-6)
    assert "2 points ignored" in caplog.text


def test_c3d_model_outputs_are_no_markers(tmp_path):
    write_c3d(tmp_path / "a.c3d", names=["head", "KneeAngles", "tail"], ANGLES=["KneeAngles"])
    assert_allclose(read(tmp_path / "a.c3d").to_array()[0], MARKERS[:, ::2], rtol=1e-6)


def test_truncated_c3d(tmp_path):
    write_c3d(tmp_path / "a.c3d", np.tile(MARKERS, (50, 1, 1)))
    (tmp_path / "a.c3d").write_bytes((tmp_path / "a.c3d").read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "a.c3d")


def test_trc_dialects(tmp_path):
    text = format_trc()
    column_names = "\t".join(f"{name}_{axis}" for name in NODES for axis in "xyz")
    for variant in (
        text.replace("\n", "\t\r\n"),
        text.replace("\t", " "),
        text.replace(".", ","),
        text.replace("head\t\t\tthorax\t\t\ttail", column_names),
    ):
        (tmp_path / "a.trc").write_text(variant)
        clip = read(tmp_path / "a.trc")
        assert_allclose(clip.to_array()[0], MARKERS, rtol=1e-6)
        assert (clip.layout.joints, clip.fps) == (tuple(NODES), 60)


def test_trc_time_column_overrides_a_wrong_rate(tmp_path):
    (tmp_path / "a.trc").write_text(format_trc(fps=10).replace("\n10\t10", "\n60\t60"))
    assert read(tmp_path / "a.trc").fps.item() == pytest.approx(10)


def test_trc_with_more_columns_than_markers(tmp_path):
    (tmp_path / "a.trc").write_text(format_trc(names=NODES[:2]))
    with pytest.raises(InputError, match="line 7 has 11 cells, expected 8"):
        read(tmp_path / "a.trc")
