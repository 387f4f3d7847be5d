"""Files that are truncated, corrupt or misnamed, or that declare excessive sizes."""

import gzip
import io
import json
import os
import pickle
import re
import shutil
import struct
import sys
import zipfile

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import safetensors.torch
import scipy.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, get_layout, get_recipe, import_checkpoint, load, read, reid
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import Embeddings, SkeletonDataset
from pyg_skeleton.models import ResNet
from pyg_skeleton.training import RunDirectory
from tests.hardening.support import (
    assert_not_caused_by_a_bug,
    iterate_key_paths,
    limit_address_space,
    replace_value,
)
from tests.io import tool_files
from tests.io.test_readers import FILES, NAMES, ROWS, SCORE, X, format_yolo_line
from tests.support import format_ntu_skeleton

BVH = """HIERARCHY
ROOT hip
{
OFFSET 0 0 0
CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
JOINT knee
{
OFFSET 0 -1 0
CHANNELS 3 Zrotation Xrotation Yrotation
End Site
{
OFFSET 0 -1 0
}
}
}
MOTION
Frames: 2
Frame Time: 0.04
1 2 3 0 0 0 0 0 0
1 2 4 10 0 0 0 20 0
"""


def write_to_bytes(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def write_sleap(file, **tracks):
    with h5py.File(file, "w") as content:
        content["node_names"] = np.array(NAMES, "S")
        if "link" in tracks:
            content["tracks"] = tracks["link"]
        else:
            content.create_dataset("tracks", **tracks)


def write_deeplabcut(file):
    """Writes pandas' fixed format."""
    with h5py.File(file, "w") as content:
        group = content.create_group("df")
        group.attrs.update(pandas_type="frame", block0_items_nlevels=3)
        levels = ["me"], NAMES, ["x", "y", "likelihood"]
        for i, (names, labels) in enumerate(zip(levels, np.indices((1, 17, 3)), strict=True)):
            group[f"block0_items_level{i}"] = np.array(names, "S")
            group[f"block0_items_label{i}"] = labels.flatten()
        group["axis1"], group["block0_values"] = np.arange(4), ROWS.reshape(4, -1)


def write_parquet(file):
    columns = {
        f"{n}_{axis}": X[:, v, c] for v, n in enumerate(NAMES) for c, axis in enumerate("xy")
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), file)


def encode_json(content):
    return json.dumps(content).encode()


COCO17_FILES = FILES | {
    "yolo text": format_yolo_line(0).encode(),
    "parquet": write_to_bytes(write_parquet),
    "gzip": gzip.compress(FILES["wide"], mtime=0),
    "npy": write_to_bytes(np.save, ROWS),
    "npz": write_to_bytes(np.savez_compressed, x=X, score=SCORE),
    "pickle": pickle.dumps([{"keypoint": X[None], "keypoint_score": SCORE[None]}], 5),
    "old pickle": pickle.dumps([{"keypoint": X[None]}], 2),
    "sleap": write_to_bytes(write_sleap, data=X.T[None]),
    "deeplabcut hdf5": write_to_bytes(write_deeplabcut),
    "openpose": encode_json({"people": [{"pose_keypoints_2d": [*ROWS[0].flatten(), 1, 1, 1]}]}),
    "kinetics": encode_json(
        {"data": [{"frame_index": 1, "skeleton": [{"pose": [0.5] * 36, "score": [1] * 18}]}]}
    ),
}
ALL_FILES = COCO17_FILES | {
    "ntu": format_ntu_skeleton([{"1": np.ones((25, 3)), "2": np.ones((25, 3)) + 1}] * 2).encode(),
    "bvh": BVH.encode(),
    "mat": write_to_bytes(scipy.io.savemat, {"d_skel": np.ones((20, 3, 4))}),
    "nw-ucla": encode_json({"skeletons": np.ones((2, 20, 3)).tolist(), "label": 1}),
    "trc": tool_files.format_trc().encode(),
    "slp": tool_files.get_file_content(tool_files.write_slp),
    "nwb": tool_files.get_file_content(tool_files.write_minimal_nwb),
    "deeplabcut blocks": tool_files.get_file_content(tool_files.write_deeplabcut_blocks),
    "sleap table": tool_files.format_sleap_table(
        [(name, t, tool_files.ANIMALS[0, t], 0.9) for t, name in enumerate(["a", "", "a"])]
    ).encode(),
    "yolo table": tool_files.format_yolo_table(ROWS[:2]).encode(),
}
C3D = tool_files.get_file_content(tool_files.write_c3d)


def read_format(name, path):
    return read(path, "coco17" if name in COCO17_FILES else None)


@pytest.mark.parametrize("name", ALL_FILES)
def test_format_detection_ignores_the_suffix(tmp_path, name):
    clips = []
    for suffix in "dat", "csv", "NPY", "json", "h5", "pkl", "bvh", "txt":
        (tmp_path / f"a.{suffix}").write_bytes(ALL_FILES[name])
        clips.append(read_format(name, tmp_path / f"a.{suffix}"))
    assert clips[0].x.any() and all(clip.x.equal(clips[0].x) for clip in clips)
    if name in ("sleap", "deeplabcut hdf5"):
        assert_allclose(clips[0].to_array()[0], X, rtol=1e-6)


edits = st.tuples(
    st.floats(0, 1),
    st.sampled_from([0, 1, 2, 8, 50, 10**6]),
    st.binary(max_size=8) | st.text('09-.,;\n"[]{}e x', max_size=4).map(str.encode),
)


def apply_edit(content, edit, keep_length=False):
    position, num_deleted, inserted = edit
    offset = int(position * len(content))
    return (
        content[:offset]
        + inserted
        + content[offset + (len(inserted) if keep_length else num_deleted) :]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ALL_FILES)
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)))
@given(edits, st.booleans())
def test_fuzzed_recording_is_read_or_raises_input_error(tmp_path_factory, name, edit, keep_length):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(apply_edit(ALL_FILES[name], edit, keep_length))
    check_read_or_rejected(name, path)


# Each example starts a process.
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 10)))
@given(edits, st.booleans())
def test_fuzzed_c3d_is_read_or_raises_input_error(tmp_path_factory, edit, keep_length):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(apply_edit(C3D, edit, keep_length))
    check_read_or_rejected("c3d", path)


def test_c3d_that_crashes_its_library(tmp_path):
    # ezc3d 1.7.2 has a segmentation fault if the file ends within a group's name.
    (tmp_path / "a.c3d").write_bytes(C3D[: C3D.index(b"POINT") + 2])
    with pytest.raises(InputError, match="damaged or unsupported C3D file"):
        read(tmp_path / "a.c3d")


def check_read_or_rejected(name, path):
    try:
        with limit_address_space():
            assert read_format(name, path).x.isfinite().all()
    except InputError as error:
        assert str(error).startswith(str(path))
        assert_not_caused_by_a_bug(error)


def save_clip_and_open(path):
    np.save(path.with_name("a.npy"), X)
    return SkeletonDataset(path, "coco17")


OTHER_FILES = {
    "embeddings.npz": (write_to_bytes(np.savez, x=X[0], person=np.arange(17)), Embeddings.read),
    "embeddings.npy": (write_to_bytes(np.save, X[0]), Embeddings.read),
    "embeddings.safetensors": (safetensors.torch.save({"x": torch.ones(3, 4)}), Embeddings.read),
    "layout.yaml": (
        b"name: arm\njoints: [a, b, c]\nbones: [[a, b], [1, 2]]\nroot: a\n",
        get_layout,
    ),
    "recipe.yaml": (b"lr: 0.1\nnetwork: {widths: [8, 8]}\naugment: [RandomCrop]\n", get_recipe),
    "manifest.csv": (
        b"path,label,start_frame,end_frame\na.npy,up,0,2\na.npy,down,2,4\n",
        save_clip_and_open,
    ),
    "set.pkl": (
        pickle.dumps([{"keypoint": X[None], "label": i} for i in range(2)]),
        SkeletonDataset,
    ),
    "checkpoint.pt": (
        write_to_bytes(lambda file: torch.save({"st_gcn_networks.0.A": torch.ones(3)}, file)),
        lambda path: import_checkpoint(path, path.with_name("imported")),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OTHER_FILES)
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 40)))
@given(edits, st.booleans())
def test_other_fuzzed_files_open_or_raise_input_error(tmp_path_factory, name, edit, keep_length):
    content, open_file = OTHER_FILES[name]
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(apply_edit(content, edit, keep_length))
    try:
        with limit_address_space():
            assert open_file(path) is not None
    except InputError as error:
        assert str(path.parent) in str(error) or "clip" in str(error)
        assert_not_caused_by_a_bug(error)


def test_matlab_file_with_an_unknown_array_class(tmp_path):
    content = bytearray(ALL_FILES["mat"])
    content[144] = 0  # The class byte of the first array's flags.
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(InputError, match="damaged or unsupported MATLAB file"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("key", ["lr", "warmup"])
def test_recipe_with_an_empty_value(tmp_path, key):
    (tmp_path / "a.yaml").write_text(f"{key}:")
    with pytest.raises(InputError, match=key):
        get_recipe(tmp_path / "a.yaml")


def build_npy_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return write_to_bytes(np.lib.format.write_array_header_1_0, header)


def build_npz_with_shape(shape, has_true_size=False):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", build_npy_header(shape))
        if not has_true_size:
            archive.infolist()[0].file_size = 2**40
    return file.getvalue()


def build_nested_list(depth):
    return [[0.5, 0.5]] * 17 if depth == 0 else [build_nested_list(depth - 1)] * 1000


OVERSIZED_FILES = {
    "npy": build_npy_header((10**9, 17, 3)),
    "npz": build_npz_with_shape((10**9, 17, 3), has_true_size=True),
    "npz bomb": build_npz_with_shape((10**9, 17, 3)),
    "hdf5": write_to_bytes(write_sleap, shape=(1, 2, 17, 10**9), dtype="f4", chunks=(1, 2, 17, 10)),
    "hdf5 link": write_to_bytes(write_sleap, link=h5py.ExternalLink("other.h5", "tracks")),
    "mat": ALL_FILES["mat"].replace(struct.pack("<3i", 20, 3, 4), struct.pack("<3i", 20, 3, 10**9)),
    "mat length": ALL_FILES["mat"].replace(
        struct.pack("<2i", 9, 1920), struct.pack("<2I", 9, 2**32 - 8)
    ),
    "bvh": BVH.replace("Frames: 2", "Frames: 2000000000").encode(),
    "ntu": b"2000000000\n0\n",
    "ntu bodies": b"1\n2000000000\n",
    "pickled bytes": b"\x80\x05\x8e" + struct.pack("<Q", 2**40),
    "pickled bytearray": b"\x80\x05\x96" + struct.pack("<Q", 2**40),
    "pickled memo": b"\x80\x05]r" + struct.pack("<I", 2**31) + b".",
    "pickled repeats": pickle.dumps([{"keypoint": build_nested_list(3)}]),
    "frame number": encode_json({"data": [{"frame_index": 10**7, "skeleton": []}]}),
    "crowd": encode_json([{"image_id": t % 2, "keypoints": [1, 2, 1] * 17} for t in range(20_000)]),
    "joints": (
        "\n".join(
            ",".join(f"j{i}_{a}" if not row else "1" for i in range(10_001) for a in "xy")
            for row in (0, 1)
        )
    ).encode(),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_declarations_raise_before_allocation(tmp_path, name):
    (tmp_path / "a").write_bytes(OVERSIZED_FILES[name])
    message = "over the limit|truncated|damaged|other files|no pyskl clips"
    with limit_address_space(), pytest.raises(InputError, match=message):
        read(tmp_path / "a")
    if name.startswith("np"):
        with limit_address_space(), pytest.raises(InputError):
            Embeddings.read(tmp_path / "a")


def test_huge_file_and_yaml_alias_expansion_exceed_the_limits(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.write(b"a_x,a_y\n1,2\n" * 1000)
        file.truncate(2**31)
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]" for i in range(1, 10)]
    (tmp_path / "a.yaml").write_text("\n".join(["a0: &a0 [x]", *levels, "joints: *a9"]))
    for open_file, name in (read, "a.csv"), (get_layout, "a.yaml"), (get_recipe, "a.yaml"):
        with limit_address_space(), pytest.raises(InputError, match="over the limit"):
            open_file(tmp_path / name)


def test_oversized_label_and_checkpoint_raise_before_allocation(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([{"keypoint": X[None], "label": 10**12}]))
    torch.save({"A": torch.ones(1, dtype=torch.half).expand(10**6, 10**6)}, tmp_path / "a.pt")
    with limit_address_space(), pytest.raises(InputError, match="over the limit"):
        SkeletonDataset(tmp_path / "a.pkl")
    with limit_address_space(), pytest.raises(InputError, match="claim more values"):
        import_checkpoint(tmp_path / "a.pt", tmp_path / "run")


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.run.path, tmp_path / "run")


@pytest.mark.parametrize(
    "name",
    ["config.json", "model.safetensors", "metrics.json", "trained_on.json", "calibration.json"],
)
def test_damaged_run_file_is_named_in_the_error(run, motions, name):
    original = (run / name).read_bytes()
    other = (run / ("log.csv" if name == "model.safetensors" else "model.safetensors")).read_bytes()
    for content in b"", original[: len(original) // 2], other, b"[]":
        (run / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            recognizer = load(run)
            print(recognizer.metrics, recognizer.trained_on, recognizer.timeline(motions[0]))


CONFIG_VALUES = {
    "null": None,
    "string": "os.system",
    "negative": -1,
    "huge": 10**9,
    "list": [],
    "mapping": {"class_path": "this.Zen"},
}
# Keys that `predict` on one file does not interpret, so that any value is accepted.
UNINTERPRETED_KEYS = re.compile(
    r"class_names\.0|init|seed|clips(\..*)?|data\.digest|reading\.(skip_bad|unit|window|background)"
)
# The values that are valid for the other keys. All other combinations are invalid.
VALID_VALUES = {
    "layout.name": set(CONFIG_VALUES) - {"null"},
    "layout.bones": {"null", "list"},
    "layout.root": {"null", "list"},
    "layout.mirror": {"null", "list"},
    "reading.min_score": {"null"},
    "reading.max_persons": {"null", "huge"},
    "reading.min_track": {"null"},
    "reading.max_gap": {"null", "huge"},
    "reading.fps": {"null", "huge"},
    "reading.image_size": {"null"},
    "reading.channels": {"null"},
    "reading.columns": {"null", "mapping"},
    "reading.manifest_columns": {"null", "mapping"},
    "reading.up": {"null"},
    "reading.retrack": {"null"},
    "reading.default_fps": {"null", "huge"},
    "data.name": {"null", "string"},
    "data.protocol": {"null", "string"},
    "data.val": {"negative", "huge"},
    "preprocess": {"list"},
}


@pytest.mark.parametrize("value_name", CONFIG_VALUES)
def test_exit_status_for_each_replaced_config_value(run, motions, tmp_path, value_name):
    original = (run / "config.json").read_text()
    np.save(tmp_path / "a.npy", motions[0].to_array())
    statuses = {}
    expected = {}
    for key_path in iterate_key_paths(json.loads(original)):
        if not key_path or key_path[0] == "recipe":
            continue
        config = replace_value(json.loads(original), key_path, CONFIG_VALUES[value_name])
        (run / "config.json").write_text(json.dumps(config))
        key = ".".join(map(str, key_path))
        with limit_address_space():
            statuses[key] = main(["predict", str(run), str(tmp_path / "a.npy")])
        is_valid = UNINTERPRETED_KEYS.fullmatch(key) or value_name in VALID_VALUES.get(key, ())
        expected[key] = 0 if is_valid else 2
    assert statuses == expected
    assert "this" not in sys.modules


@pytest.mark.parametrize("widths", [[20_000, 20_000], [1] * 10**6])
def test_config_cannot_declare_a_larger_model_than_the_weights(run, widths):
    config = json.loads((run / "config.json").read_text())
    config["model"]["members"][0]["widths"] = widths
    (run / "config.json").write_text(json.dumps(config))
    with limit_address_space(), pytest.raises(InputError, match=r"larger model|allocate"):
        load(run)


def test_run_files_and_weights_never_execute_code(run, tmp_path):
    class CodeExecutingPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": CodeExecutingPayload()}, run / "resume.pt")
    shutil.copy(run / "resume.pt", run / "model.safetensors")
    np.savez(tmp_path / "a.npz", x=np.array([CodeExecutingPayload()]))
    for load_file in (
        RunDirectory(run).load_checkpoint,
        lambda: load(run),
        lambda: import_checkpoint(run / "resume.pt", tmp_path / "imported"),
        lambda: ResNet(weights=run / "resume.pt"),
        lambda: reid.rank(tmp_path / "a.npz", tmp_path / "a.npz"),
        lambda: read(tmp_path / "a.npz"),
    ):
        with pytest.raises(InputError):
            load_file()
    assert not (tmp_path / "ran").exists()
