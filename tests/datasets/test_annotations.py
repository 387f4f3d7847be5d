"""Annotation tools' exports, written here from synthetic events in each tool's form."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_skeleton import InputError, info
from pyg_skeleton.cli.report import format_info
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.segmentation import read_annotated_recordings
from pyg_skeleton.recipes import Collecting

SCORER = "DLC_resnet50_arenaMay9shuffle1_1030000"
JOINTS = ("nose", "neck", "tail")
TABULAR = (
    "Observation id,Observation date,Source,Time offset (s),Media duration (s),FPS,Subject,"
    "Behavior,Modifier #1,Behavior type,Time,Media file name"
)
AGGREGATED = (
    "Observation id,Source,Time offset (s),Media duration (s),FPS (frame/s),Observer,Subject,"
    "Behavior,Behavior type,Start (s),Stop (s),Duration (s)"
)
OLD_PREAMBLE = (
    "Observation id,first\n\nMedia file(s)\n\nPlayer #1,D:\\videos\\m1.mp4\n\nTime offset (s),2.0\n\n"
    "independent variables\nvariable,value\nMouse,7\n\n"
    "Time,Media file path,Total length,FPS,Subject,Behavior,Behavioral category,Comment,Status"
)


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def write_poses(directory, video, individuals=(), suffix=SCORER):
    """A DeepLabCut file of 100 frames."""
    axes = ("x", "y", "likelihood")
    columns = [(i, j, a) for i in individuals or [""] for j in JOINTS for a in axes]
    header = [["scorer", *[SCORER] * len(columns)]]
    for level, name in enumerate(("individuals", "bodyparts", "coords")):
        if level or individuals:
            header.append([name, *(column[level] for column in columns)])
    values = np.random.default_rng(list(video.encode())).uniform(0.9, 1, (100, len(columns)))
    values[:, 9::3] += 100
    rows = header + [[frame, *row] for frame, row in enumerate(values)]
    return write_lines(directory / f"{video}{suffix}.csv", *(",".join(map(str, r)) for r in rows))


def format_event(video, label, start, end, observer="", subject="No focal subject"):
    event_type = "POINT" if start == end else "STATE"
    return (
        f"{video}{observer},player #1:C:/Users/a/{video}.mp4,0,10.000,10.000,{observer},{subject},"
        f"{label},{event_type},{start},{end},NA"
    )


def read_spans(data, allow_overlap=False, **options):
    recordings = read_annotated_recordings(
        data, None, Collecting(**options), allow_overlap=allow_overlap
    )
    return {
        recording.origin.name.split("DLC")[0]: [
            (span.row.label, span.start, span.end) for span in recording.spans
        ]
        for recording in recordings
    }


@pytest.fixture
def project(tmp_path):
    for video in ("m1", "m10"):
        write_poses(tmp_path / "poses", video)
    return tmp_path


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_old_tabular_events_subtract_the_time_offset(project, delimiter):
    events = [(3, "rear", "START"), (4.5, "rear", "STOP"), (7, "jump", "POINT")]
    rows = [f"{t},D:\\videos\\m1.mp4,10.0,10.0,,{label},,,{kind}" for t, label, kind in events]
    text = "\n".join([OLD_PREAMBLE, *rows]).replace(",", delimiter)
    path = write_lines(project / "export.csv", text)
    assert read_spans(path) == {"poses/m1": [("rear", 10, 25), ("jump", 49, 51)]}
    assert read_spans(project, point_duration="1s")["poses/m1"][1] == ("jump", 45, 55)
    mapped = read_annotated_recordings(
        path, None, Collecting(manifest_columns={"subject": "Mouse"})
    )
    assert [entry.subject for entry in mapped.entries.values()] == ["7"]


def test_tabular_events_span_consecutive_videos(project):
    prefix = (
        "a,2024-01-01,player #1:/v/m10.mp4;/v/m1.mp4|player #2:/v/side.mp4,0,10;10|20,10;10|30,"
    )
    rows = [f"{prefix},groom,face,START,9,x", f"{prefix},groom,face,STOP,12,x"]
    path = write_lines(project / "export.csv", TABULAR, *rows)
    assert read_spans(path) == {"poses/m10": [("groom", 90, 100)], "poses/m1": [("groom", 0, 20)]}
    assert read_spans(path, modifiers=True)["poses/m1"] == [("groom (face)", 0, 20)]
    write_lines(path, TABULAR, rows[0])
    with pytest.raises(InputError, match="row 2: the state event 'groom' is unpaired"):
        read_spans(path)


def test_old_export_of_several_videos_is_rejected(project):
    rows = ["1,m1.mp4,20,10,,a,,,POINT", "12,m10.mp4,20,10,,a,,,POINT"]
    with pytest.raises(InputError, match="cumulative over several videos"):
        read_spans(write_lines(project / "export.csv", OLD_PREAMBLE, *rows))


def test_recordings_without_events(project):
    write_lines(project / "m10.csv", AGGREGATED, format_event("m10", "rear", 1, 2))
    assert read_spans(project, include_unannotated=True)["poses/m1"] == []
    assert "poses/m1" not in read_spans(project)
    write_lines(project / "m1.csv", TABULAR)
    assert read_spans(project)["poses/m1"] == []
    dataset = SkeletonDataset(project, window=10, background="none")
    assert np.bincount(dataset.labels).tolist() == [19, 1]
    manifest = ("video,label,start_frame,end_frame", "m1.mp4,,,", "m10.mp4,rear,3,9")
    spans = read_spans(write_lines(project / "labels.csv", *manifest))
    assert spans == {"poses/m1": [], "poses/m10": [("rear", 3, 9)]}


def test_missing_and_ambiguous_matches(project):
    events = [format_event(video, "rear", 1, 2) for video in ("m1", "m2")]
    path = write_lines(project / "boris" / "export.csv", AGGREGATED, *events)
    options = {"pose_directory": project / "poses"}
    with pytest.raises(InputError, match=r"no pose file .* is named after 'm2\.mp4'"):
        read_spans(path, **options)
    write_poses(project / "poses", "m1", suffix=f"{SCORER}_filtered")
    assert read_spans(path, skip_bad=True, **options) == {"m1": [("rear", 10, 20)]}
    write_poses(project / "poses", "m1", suffix=f"{SCORER}0")
    with pytest.raises(InputError, match=r"'m1\.mp4' matches m1DLC.* and m1DLC"):
        read_spans(path, **options)
    assert Collecting(**options).with_overrides({}).pose_directory is None


def test_equal_names_are_matched_by_directory(tmp_path):
    for split in ("train", "test"):
        write_poses(tmp_path / split, "m1")
    event = format_event("test/m1", "rear", 1, 2)
    path = write_lines(tmp_path / "export.csv", AGGREGATED, event)
    (entry,) = read_annotated_recordings(path, None, Collecting()).entries.values()
    assert (entry.path.parent.name, entry.split) == ("test", "test")


def test_wrong_frame_rate_is_rejected(project):
    path = write_lines(project / "export.csv", AGGREGATED, format_event("m1", "rear", 1, 2))
    with pytest.raises(InputError, match="covers 50 frames, but the pose file has 100"):
        read_spans(path, fps=5)


def test_subjects_are_tracks(tmp_path):
    write_poses(tmp_path, "pair", ("ind1", "ind2"))
    events = [format_event("pair", "a", 1, 3, subject=name) for name in ("IND2", "resident")]
    path = write_lines(tmp_path / "export.csv", AGGREGATED, *events)
    with pytest.raises(InputError, match=r"no track 'resident' in ind1, ind2.*track_map"):
        read_spans(path)
    (recording,) = read_annotated_recordings(path, None, Collecting(track_map={"resident": "ind1"}))
    assert [span.row.track for span in recording.spans] == ["ind2", "ind1"]


def test_overlaps_name_their_task_and_info_shows_them(project):
    events = [format_event("m1", "walk", 1, 5), format_event("m1", "sniff", 2, 10.3)]
    path = write_lines(project / "export.csv", AGGREGATED, *events)
    with pytest.raises(InputError, match=r"row 3 overlaps row 2.*task='segmentation'"):
        SkeletonDataset(path)
    assert read_spans(path, True) == {"poses/m1": [("walk", 10, 50), ("sniff", 20, 100)]}
    summary = info(path, behaviors=["Walk"])
    assert summary["behaviors"] == [{"behavior": "Walk", "events": 1, "frames": 40}]
    assert summary["recordings"][0]["annotations"] == "export.csv (m1)"
    assert "export.csv (m1)" in format_info(summary)
    assert "1 events dropped that are not in behaviors: sniff" in summary["notes"]


def test_annotators_by_variable_and_by_directory(project):
    intervals = {"A": (1, 4), "B": (2, 5), "C": (3, 9)}
    events = [format_event("m1", "rear", *bounds, name) for name, bounds in intervals.items()]
    path = write_lines(project / "export.csv", AGGREGATED, *events)
    (recording,) = read_annotated_recordings(path, None, Collecting())
    assert [span[:2] for span in recording.spans] == [(20, 50)]
    assert recording.annotator_spans["C"][0][:2] == (30, 90)
    assert read_spans(path, annotator="A") == {"poses/m1": [("rear", 10, 40)]}
    with pytest.raises(InputError, match="unknown annotator 'D'; choose from A, B, C, majority"):
        read_spans(path, annotator="D")
    path.unlink()
    for name, bounds in intervals.items():
        write_lines(project / name / f"{name}.csv", AGGREGATED, format_event("m1", "rear", *bounds))
    assert read_spans(project) == {"poses/m1": [("rear", 20, 50)]}
    (project / "B" / "B.csv").rename(project / "A" / "B.csv")
    with pytest.raises(InputError, match="annotate the same events of one video"):
        read_spans(project)


def test_annotators_of_different_intervals_do_not_vote(project):
    rows = ("video,label,start_frame,end_frame,annotator", "m1,a,0,9,A", "m1,a,20,29,B")
    spans = read_spans(write_lines(project / "labels.csv", *rows))
    assert spans == {"poses/m1": [("a", 0, 9), ("a", 20, 29)]}


def test_manifest_point_events_share_their_overlap(project):
    path = write_lines(project / "labels.csv", "video,label,start_frame", "m1,a,1", "m1,b,7")
    assert read_spans(path, point_duration=10) == {"poses/m1": [("a", 0, 4), ("b", 4, 12)]}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_binary_tables_of_annotators_give_their_majority(tmp_path_factory, seed):
    directory = tmp_path_factory.mktemp("binary")
    write_poses(directory, "m1")
    flags = np.random.default_rng(seed).integers(0, 2, (3, 100, 2))
    for annotator, table in enumerate(flags):
        rows = [f"{frame},{a},{b}" for frame, (a, b) in enumerate(table)]
        write_lines(directory / str(annotator) / "m1_labels.csv", ",a,b", *rows)
    actual = np.zeros((100, 2), int)
    for label, start, end in read_spans(directory, True)["m1"]:
        actual[start:end, "ab".index(label)] += 1
    assert (actual == np.median(flags, axis=0)).all()


def test_binary_table_in_seconds(project):
    rows = [f"{time / 2},{int(2 <= time < 5)},{2 * (time == 8)}" for time in range(21)]
    path = write_lines(project / "m1_No focal subject.csv", "time,rear,jump", *rows)
    assert read_spans(path, fps=10) == {"poses/m1": [("rear", 10, 25), ("jump", 40, 45)]}
    path = write_lines(project / "m1.csv", "rear,jump", *["0,1"] * 20)
    with pytest.raises(InputError, match="covers 20 frames, but the pose file has 100"):
        read_spans(path)


def test_class_directories_are_not_mistaken_for_annotations(tmp_path):
    for label in ("a", "b"):
        write_poses(tmp_path / label, f"{label}1")
    write_lines(tmp_path / "quality.csv", "frame,is_blurred", "0,1", "1,0")
    assert list(SkeletonDataset(tmp_path).class_names) == ["a", "b"]


def test_manifest_with_a_nul_byte(project):
    path = write_lines(project / "labels.csv", "video,label", "m1,re\0ar")
    with pytest.raises(InputError, match="row 2: contains a NUL byte"):
        read_spans(path)


def test_labels_in_the_pose_table(tmp_path):
    header = "," + ",".join(f"{joint}_{axis}" for joint in JOINTS for axis in "xy")
    rows = [f"{i},1,{i},2,3,4,5,{i % 2},{int(3 <= i < 8)}" for i in range(20)]
    path = write_lines(tmp_path / "m1.csv", f"{header},is_near,Attack", *rows)
    with pytest.raises(InputError, match=r"--behaviors.*'Attack'"):
        read_spans(tmp_path)
    assert read_spans(tmp_path, behaviors=["Attack"]) == {"m1.csv": [("Attack", 3, 8)]}
    rows = [f"{i + 5},1,{i},2,3,4,5,{'rear' * (3 <= i < 8)}" for i in range(20)]
    write_lines(path, f"frame{header},behavior", *rows)
    assert read_spans(path) == {"m1.csv": [("rear", 3, 8)]}


def test_elan_tiers_and_time_origin(project):
    document = pytest.importorskip("pympi").Eaf()
    document.add_linked_file("file:///D:/my%20videos/m1.mp4", mimetype="video/mp4", time_origin=500)
    document.add_linguistic_type("note", "Symbolic_Association", False)
    document.add_tier("posture")
    document.add_tier("sniff")
    document.add_tier("side", "note", "posture")
    document.add_annotation("posture", 1000, 2000, "rear")
    document.add_annotation("sniff", 4000, 5000, "")
    document.add_ref_annotation("side", "posture", 1500, "left")
    document.to_file(str(project / "session.eaf"))
    assert read_spans(project, fps=10) == {"poses/m1": [("rear", 15, 25), ("sniff", 45, 55)]}
    assert read_spans(project, fps=10, tiers=["side"]) == {"poses/m1": [("left", 15, 25)]}


def test_elan_entities_are_not_expanded(project):
    pytest.importorskip("pympi")
    secret = write_lines(project / "secret.md", "secret")
    nested = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    for entities in (f'<!ENTITY e0 "text">{nested}', f'<!ENTITY e9 SYSTEM "{secret.as_uri()}">'):
        path = write_lines(project / "m1.eaf", f"<!DOCTYPE a [{entities}]><a>&e9;</a>")
        with pytest.raises(InputError, match="damaged or unsupported ELAN file: Unable to parse"):
            read_spans(path)


def test_sturman_majority_equals_the_published_frames():
    if "PYG_SKELETON_TEST_DATA" not in os.environ:
        pytest.skip("PYG_SKELETON_TEST_DATA is not set")
    directory = Path(os.environ["PYG_SKELETON_TEST_DATA"], "data", "sturman_oft")
    options = Collecting(
        unit="seconds",
        manifest_columns={"path": "ID", "ignore": ["file", "DLCFile"]},
        behaviors=["Grooming", "Supported", "Unsupported"],
    )
    recording = read_annotated_recordings(directory / "annotations.csv", None, options).read(
        "OFT_11.npz"
    )
    with (directory / "labels.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[0] == "OFT_11.npz"]
    assert list(recording.annotator_spans) == ["Furkan", "Jin", "Oliver"]
    actual = [(span.row.label, span.start, span.end) for span in recording.spans]
    assert actual == [(label, int(start), int(end)) for _, label, start, end, _ in rows]
