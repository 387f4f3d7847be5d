import re
import shlex
import zipfile

import numpy as np
import pytest

from pyg_skeleton import InputError, info
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import SkeletonDataset
from tests.support import ARM

ARM_COLUMNS = ",".join(f"{joint}_{axis}" for joint in ARM.joints for axis in "xy")


def write_recording(path, frames, offset=1):
    """Writes a 10 fps table whose x coordinates are the frame number plus 1."""
    rows = [f"{n},{n / 10}" + f",{n + 1},{offset}" * 3 for n in frames]
    path.write_text("\n".join([f"frame,time,{ARM_COLUMNS}", *rows]))


def get_intervals(dataset):
    return [(round(clip.x[0, 0, 0].item()) - 1, round(clip.x[0, -1, 0].item())) for clip in dataset]


@pytest.fixture
def open_manifest(tmp_path):
    for i in range(5):
        write_recording(tmp_path / f"r{i}.csv", range(100, 200), offset=i + 1)

    def write_and_open(*lines, **options):
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return SkeletonDataset(tmp_path / "list.csv", ARM, **options)

    return write_and_open


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start_frame,end_frame", "110,150"),
        ("StartFrame,stop_seconds", "110,15"),
        ("Start (s),duration", "11,40f"),
        ("onset,offset", "11s,0:15"),
        ("FRAME_BEGIN,Duration [ms]", "110,4000"),
        ("start_time_ms,end time", "11000,15"),
    ],
)
def test_intervals_use_the_files_own_frames_and_times(open_manifest, headings, cells):
    dataset = open_manifest(f"File name,Behaviour,{headings}", f"r0.csv,wave,{cells}")
    assert get_intervals(dataset) == [(110, 150)]
    assert dataset[0].sample_id == "r0.csv[@110:150]"


def test_a_row_before_the_first_frame_raises(open_manifest):
    with pytest.raises(InputError, match="frames 0 to 40 must satisfy 100 <= start < end <= 200"):
        open_manifest("path,label,start_frame,end_frame", "r0.csv,wave,0,40")


def test_a_row_may_end_after_the_last_sampled_frame(open_manifest, tmp_path):
    write_recording(tmp_path / "sampled.csv", range(0, 30, 3))
    dataset = open_manifest("path,label,start_frame,end_frame", "sampled.csv,wave,12,30")
    assert get_intervals(dataset) == [(12, 28)]


@pytest.mark.parametrize("heading", ["Subject ID", "participant", "SubjectID"])
def test_subject_headings_keep_a_subject_in_one_split(open_manifest, heading):
    dataset = open_manifest(f"path,label,{heading}", *(f"r{i}.csv,a,s{i % 2}" for i in range(5)))
    assert len({(sample.subject, sample.split) for sample in dataset.samples}) == 2
    assert {sample.split for sample in dataset.samples} == {"train", "test"}


def test_ids_with_a_decimal_point_and_a_missing_fps(open_manifest):
    dataset = open_manifest("path,label,subject,fps", "r0.csv,a,1.0,n/a", "r1.csv,a,1,NaN")
    assert [sample.subject for sample in dataset.samples] == ["1", "1"]
    assert [entry.fps for entry in dataset.entries] == pytest.approx([10, 10])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path;label;start_frame", "r0.csv;a;110.000"], "thousands separator"),
        (["path,label,start_seconds", 'r0.csv,a,"11,500"'], "thousands separator"),
        (["path,label,fps", "r0.csv,a,inf"], "fps must be a positive number"),
    ],
)
def test_an_ambiguous_or_invalid_number_raises(open_manifest, lines, message):
    with pytest.raises(InputError, match=f"row 2: .*{message}"):
        open_manifest(*lines)


def test_a_comma_is_decimal_between_semicolons(open_manifest):
    dataset = open_manifest("path;label;start_seconds", "r0.csv;a;11,500")
    assert get_intervals(dataset) == [(115, 200)]


def test_set_is_the_split(open_manifest):
    dataset = open_manifest("path,label,set", "r0.csv,a,Training", "r1.csv,a,eval")
    assert [sample.split for sample in dataset.samples] == ["train", "val"]
    with pytest.raises(InputError, match="row 2: set must be train, val or test, got '1'"):
        open_manifest("path,label,set", "r0.csv,a,1")


@pytest.mark.parametrize(
    ("heading", "value", "message"),
    [
        ("who", "ann", "'who' is not understood, and could be the subject or split;"),
        ("until", "140", "'until' is not understood, and could be the subject or split or start"),
        ("offset", "140", "'offset' is not understood"),
        ("person", "0", "'person' is not understood.* or track"),
        ("onset", "11", r"could be frames or seconds.*\(column 'onset'\)"),
    ],
)
def test_an_ambiguous_column_raises(open_manifest, heading, value, message):
    with pytest.raises(InputError, match=message):
        open_manifest(f"path,label,{heading}", f"r0.csv,a,{value}")


def test_each_option_in_the_error_message_works(open_manifest, tmp_path, capsys):
    with pytest.raises(InputError) as error:
        open_manifest("path,label,who,notes", "r0.csv,a,ann,windy", "r1.csv,a,bob,")
    as_subject, _, as_ignored = re.findall("--manifest_columns '.*?'", str(error.value))
    command = ["info", str(tmp_path / "list.csv")]
    assert main(command + shlex.split(as_subject)) == 0
    text = capsys.readouterr().out
    assert re.search(r"who +subject\n +notes +unused", text)
    assert re.search("Subjects in train: (ann|bob)\nSubjects in test: (ann|bob)\n", text)
    assert main(command + shlex.split(as_ignored)) == 0
    assert "manifest columns not used: who, notes" in capsys.readouterr().out


def test_a_column_that_cannot_change_the_result_is_reported(open_manifest):
    dataset = open_manifest("path,label,subject,split,site", "r0.csv,a,ann,train,lab")
    assert dataset.notes["manifest columns not used: site"] == 1


def test_path_and_label_can_be_mapped(open_manifest):
    with pytest.raises(InputError, match=r"--manifest_columns\.path"):
        open_manifest("Datei,Was", "r0.csv,a")
    columns = {"path": 0, "label": "Was"}
    assert open_manifest("Datei,Was", "r0.csv,a", manifest_columns=columns).class_names == ["a"]


def write_workbook(path, rows, merged_range):
    """Writes the minimal parts of an .xlsx file, as ECMA-376 defines them."""
    schemas = "http://schemas.openxmlformats.org"
    relationships = f"{schemas}/officeDocument/2006/relationships"
    namespace = f'xmlns="{schemas}/spreadsheetml/2006/main"'

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def format_relationship(kind, target):
        return (
            f'<Relationships xmlns="{schemas}/package/2006/relationships"><Relationship Id="r1" '
            f'Type="{relationships}/{kind}" Target="{target}"/></Relationships>'
        )

    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_relationship("officeDocument", "xl/workbook.xml"))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook {namespace} xmlns:r="{relationships}"><sheets>'
            '<sheet name="Labels" sheetId="1" r:id="r1"/></sheets></workbook>',
        )
        archive.writestr(
            "xl/_rels/workbook.xml.rels", format_relationship("worksheet", "worksheets/sheet1.xml")
        )
        archive.writestr(
            "xl/worksheets/sheet1.xml",
            f"<worksheet {namespace}><sheetData>{cells}</sheetData><mergeCells>"
            f'<mergeCell ref="{merged_range}"/></mergeCells></worksheet>',
        )


def test_workbook_manifest(tmp_path):
    pytest.importorskip("python_calamine")
    write_recording(tmp_path / "r.csv", range(50))
    header = ["Path", "Label", "Subject", "Start (s)", "End frame"]
    rows = [["Session 1"], [], header, ["r.csv", 3, 7, 0.5, 20], ["r.csv", 4, "", 3, 40]]
    write_workbook(tmp_path / "list.xlsx", rows, "C4:C5")
    dataset = SkeletonDataset(tmp_path / "list.xlsx", ARM)
    assert get_intervals(dataset) == [(5, 20), (30, 40)]
    assert dataset.class_names == ["3", "4"]
    assert [sample.subject for sample in dataset.samples] == ["7", "7"]
    (tmp_path / "list.xlsx").write_text("not a workbook")
    with pytest.raises(InputError, match="damaged or unsupported workbook"):
        SkeletonDataset(tmp_path / "list.xlsx", ARM)


def test_a_layout_file_in_the_directory_is_used(tmp_path):
    (tmp_path / "wave").mkdir()
    np.save(tmp_path / "wave/a.npy", np.random.default_rng(0).normal(size=(4, 3, 2)))
    (tmp_path / "wave/a.mp4").write_text("video")
    (tmp_path / "config.yaml").write_text("scorer: me")
    (tmp_path / "tail.yaml").write_text(
        "joints: [base, middle, tip]\nbones: [[base, middle], [middle, tip]]"
    )
    result = info(tmp_path)
    assert (result["layout"], result["bones"]) == ("tail", 2)
    assert "config.yaml, wave/a.mp4" in str(result["notes"])
    (tmp_path / "list.csv").write_text("path,label\nwave/a.npy,wave")
    assert SkeletonDataset(tmp_path / "list.csv").skeleton.name == "tail"
    assert SkeletonDataset(tmp_path, ARM).skeleton == ARM


def test_a_protocol_on_data_without_protocols_raises(open_manifest, motions):
    with pytest.raises(InputError, match="'s03': this dataset has no protocols"):
        open_manifest("path,label", "r0.csv,a", protocol="s03")
    with pytest.raises(InputError, match="'s03': this dataset has no protocols"):
        SkeletonDataset(list(motions[:2]), protocol="s03")


@pytest.mark.parametrize("track", ["2", "2.0"])
def test_a_track_id_matches_with_or_without_a_decimal_point(open_manifest, tmp_path, track):
    rows = [f"{n},{i}.0" + f",{100 * i},{n + 1}" * 3 for n in range(20) for i in (1, 2)]
    (tmp_path / "pair.csv").write_text("\n".join([f"frame,track,{ARM_COLUMNS}", *rows]))
    [clip] = open_manifest("path,label,track", f"pair.csv,a,{track}")
    assert clip.x[..., 0].unique().tolist() == [200]


def test_a_yolo_track_is_selected_although_a_frame_has_no_ids(tmp_path):
    (tmp_path / "video").mkdir()
    for number in range(1, 7):
        lines = [
            "0 0.5 0.5 0.2 0.4" + f" {x} 0.5 0.9" * 17 + ("" if number == 3 else f" {track}")
            for track, x in [(2, 0.75), (1, 0.25)]
        ]
        (tmp_path / f"video/clip_{number}.txt").write_text("\n".join(lines))
    (tmp_path / "list.csv").write_text("path,label,track\nvideo,wave,1")
    [clip] = SkeletonDataset(tmp_path / "list.csv")
    assert clip.num_frames == 6 and clip.x[..., 0].unique().tolist() == [0.25]


def test_rows_use_the_frame_numbers_of_a_sleap_table(tmp_path):
    rows = [f"track_0,{n},0.9,{n + 1},50,0.9,203,60,0.9" for n in range(100, 130)]
    header = "track,frame_idx,instance.score,head.x,head.y,head.score,tail.x,tail.y,tail.score"
    (tmp_path / "sleap.csv").write_text("\n".join([header, *rows]))
    (tmp_path / "list.csv").write_text("path,label,start_frame,end_frame\nsleap.csv,rear,110,120")
    assert get_intervals(SkeletonDataset(tmp_path / "list.csv")) == [(110, 120)]
