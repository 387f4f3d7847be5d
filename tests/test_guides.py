"""The manual's commands and Python snippets, run verbatim, on synthetic files."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.model_pairs import build_model_pair
from pyg_skeleton import get_layout, get_recipe, train
from pyg_skeleton.cli import main
from pyg_skeleton.video.decoding import decode_frames
from tests.support import TINY
from tests.video.synthetic_videos import MarkerEstimator, write_class_videos

ROOT = Path(__file__).parents[1]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
]
# Each of these has its own test, with data that its model can learn.
WALKTHROUGHS = ["docs/own-recordings.md", "docs/animals.md", "docs/video.md"]


def read_code_blocks(page):
    """The language and the content of each fenced block. Text blocks are only illustrations."""
    pattern = r"^ *```(\S*)\n(.*?)^ *```$"
    blocks = re.findall(pattern, (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, dedent(code)) for language, code in blocks if language != "text"]


def find_commands(code):
    return re.findall(r"^pyg-skeleton (.*)", code.replace("\\\n", " "), re.MULTILINE)


def has_runnable_code(page):
    blocks = read_code_blocks(page)
    return any(language == "python" or find_commands(code) for language, code in blocks)


@pytest.fixture(autouse=True)
def isolate_registries():
    """Undoes what a page registers."""
    with (
        patch.dict("pyg_skeleton.datasets.registry:_registered"),
        patch.dict("pyg_skeleton.io.read:registered_readers"),
        patch.dict("pyg_skeleton.layout.registry:_registered"),
        patch.dict("pyg_skeleton.models:MODELS"),
        patch.dict("pyg_skeleton.transforms.base:_REGISTRY"),
    ):
        yield


def run_doc_page(page, capsys, steps=40, **namespace):
    """Writes the page's files, runs its code, and returns the output of each snippet and command."""
    image_options = ["--weights", "null", "--image_size", "[16, 8]"]
    extra_options = {
        "train": ["--steps", str(steps)],
        "cross-validate": ["--steps", str(steps)],
        "reid train": ["--steps", str(steps), *image_options],
    }
    outputs = []
    for language, code in read_code_blocks(page):
        file_name = re.match(r"# (\w+\.(?:yaml|csv))\n", code)
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
            outputs.append(capsys.readouterr().out)
        elif file_name:
            Path(file_name[1]).write_text(code)
        elif language == "yaml":
            Path("recipe.yaml").write_text(code)
            assert get_recipe("recipe.yaml") != get_recipe()
        for command in find_commands(code):
            arguments = shlex.split(command, comments=True)
            arguments += extra_options.get(command.partition(" --")[0], [])
            assert main(arguments) == 0, command
            outputs.append(capsys.readouterr().out)
    return outputs


def save_openpose(clip, directory):
    joints = clip.layout.joints
    directory.mkdir(parents=True)
    pixels = clip.to_array()[0, ::2, :, :2] * -200 + 600
    for frame, pose in enumerate(pixels.tolist()):
        keypoints = []
        for name in get_layout("body25").joints:
            keypoints += [*pose[joints.index(name)], 0.8] if name in joints else [0, 0, 0]
        content = json.dumps({"people": [{"pose_keypoints_2d": keypoints}]})
        (directory / f"video_{frame:012}_keypoints.json").write_text(content)


def write_openpose_files(root, motions, rng):
    for index, clip in enumerate(motions[:8]):
        save_openpose(clip, root / "my_recordings" / motions.class_names[clip.y] / f"take{index}")
    for name in "new_video", "take1", "clips/a":
        save_openpose(motions[0], root / name)
    train(root / "my_recordings", root / "runs/mine", **TINY)
    header = ",".join(f"{joint}_{axis}" for joint in get_layout("body25").joints for axis in "xy")
    np.savetxt(
        root / "day.csv", 900 * rng.random((90, 50)), delimiter=",", header=header, comments=""
    )
    manifest = f"path,label,start,end\nday.csv,{motions.class_names[0]},9f,40f"
    (root / "labels.csv").write_text(manifest)


def write_benchmark_files(root, rng):
    (root / "DIR").mkdir()
    for action, subject, view in np.ndindex(2, 5, 3):
        content = {"skeletons": rng.random((9, 20, 3)).tolist(), "label": action + 1}
        path = root / f"DIR/a0{action + 1}_s0{subject}_e00_v0{view + 1}.json"
        path.write_text(json.dumps(content))
    for stream in "joint", "bone":
        train("nw-ucla", root / "runs" / stream, root=root / "DIR", ensemble=[stream], **TINY)
    dense_model = build_model_pair("stgcn", get_layout("ntu"), [8, 16])[0]
    torch.save(dense_model.state_dict(), root / "st_gcn.ntu-xsub.pt")
    (root / "classes.txt").write_text("\n".join(f"class {index}" for index in range(60)))


def write_reid_files(root, rng):
    for name in "q.npz", "g.npz":
        np.savez(root / name, x=rng.normal(size=(30, 8)), person=np.arange(30) % 5)
    training_images = [f"people/p{index % 6}/{index}.jpg" for index in range(24)]
    for name in [*training_images, "gallery/a.jpg", "someone.jpg"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 8, 3), dtype=np.uint8)).save(root / name)


@pytest.fixture(scope="module")
def working_directory(motions, tmp_path_factory):
    """A directory with every file that a page assumes to exist."""
    root = tmp_path_factory.mktemp("guides")
    rng = np.random.default_rng(0)
    write_openpose_files(root, motions, rng)
    write_benchmark_files(root, rng)
    write_reid_files(root, rng)
    return root


def test_no_snippet_is_skipped_because_of_its_language_tag():
    languages = {language for page in PAGES for language, _ in read_code_blocks(page)}
    directives = {language for language in languages if language.startswith("{")}
    assert languages - directives <= {"python", "sh", "yaml", "csv", "json", "text", ""}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if has_runnable_code(page) and page not in WALKTHROUGHS]
)
def test_the_code_of_a_page_runs(page, working_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(working_directory, tmp_path / "work"))
    if page == "README.md":  # It trains this run itself.
        shutil.rmtree("runs/mine")
    camera = [(900 * np.random.rand(1, 25, 2), frame / 30) for frame in range(30)]
    assert run_doc_page(page, capsys, steps=2, camera=camera)


def test_from_openpose_to_a_prediction(motions, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clips = [clip for clip in motions if motions.class_names[clip.y] in ("wave", "squat")]
    save_openpose(clips[0], Path("new_video"))
    for i, clip in enumerate(clips[1:]):
        save_openpose(clip, Path("recordings", motions.class_names[clip.y], f"take {i}"))
    outputs = run_doc_page("docs/own-recordings.md", capsys)
    assert any(output.startswith("new_video: wave") for output in outputs)


def test_from_videos_to_an_overlay_and_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.move(write_class_videos(Path("videos"), 5) / "fall/04.mp4", "new.mp4")
    with patch.dict("pyg_skeleton.video.estimators.registry:_estimators", vitpose=MarkerEstimator):
        outputs = run_doc_page("docs/video.md", capsys, steps=20)
    assert any(output.startswith("new.mp4: fall") for output in outputs)
    assert len(list(decode_frames("overlay.mp4"))) == len(list(decode_frames("new.mp4")))
    assert "fall" in Path("report.html").read_text()


def save_deeplabcut(directory, video, events, rng):
    """Twelve seconds at 30 fps. The snout sways in grooming, and the body shortens in rearing."""
    joints = ["snout", "left_ear", "right_ear", "centre", "tailbase"]
    poses = np.tile([(40.0, 0), (25, -8), (25, 8), (0, 0), (-35, 0)], (360, 1, 1))
    poses[slice(*30 * np.array(events["groom"])), 0, 1] = 25 * np.sin(np.arange(90) / 2)
    poses[slice(*30 * np.array(events["rear"])), :, 0] *= 0.5
    poses = rng.normal(poses + 200, 0.5)
    values = np.dstack([poses, np.ones((360, 5))]).reshape(360, 15)
    header = [
        "scorer" + ",net" * 15,
        ",".join(["bodyparts", *np.repeat(joints, 3)]),
        "coords" + ",x,y,likelihood" * 5,
    ]
    rows = [",".join(map(str, [frame, *row])) for frame, row in enumerate(values)]
    Path(directory).mkdir(exist_ok=True)
    path = Path(directory, f"{video}DLC_resnet50_arenaMay9shuffle1_1030000.csv")
    path.write_text("\n".join(header + rows))


def test_from_deeplabcut_and_boris_to_scores_and_bouts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    lines = [
        "Observation id,Source,Media duration (s),FPS (frame/s),Subject,Behavior,Behavior type,"
        "Start (s),Stop (s)"
    ]
    for video, events in {
        "mouse1": {"groom": (1, 4), "rear": (6, 9)},
        "mouse2": {"groom": (8, 11), "rear": (2, 5)},
    }.items():
        save_deeplabcut("annotated", video, events, rng)
        prefix = f"{video},player #1:C:/videos/{video}.mp4,12.000,30.000,No focal subject"
        lines += [f"{prefix},{name},STATE,{start},{end}" for name, (start, end) in events.items()]
    Path("events.csv").write_text("\n".join(lines))
    new_events = {"groom": (2, 5), "rear": (7, 11)}
    save_deeplabcut("new", "mouse9", new_events, rng)

    run_doc_page("docs/animals.md", capsys, steps=20)
    assert json.loads(Path("results/metrics.json").read_text())["mean"]["frame_f1"] > 0.8
    for name, (start, end) in new_events.items():
        bouts, summary = (
            [row for row in csv.DictReader(path.read_text().splitlines()) if row["label"] == name]
            for path in (Path("bouts.csv"), Path("summary.csv"))
        )
        longest = max(bouts, key=lambda row: int(row["end"]) - int(row["start"]))
        assert float(longest["start_seconds"]) == pytest.approx(start, abs=0.5)
        assert float(summary[0]["total_seconds"]) == pytest.approx(end - start, abs=1)
