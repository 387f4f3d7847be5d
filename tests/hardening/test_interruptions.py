"""Killed processes, full disks, concurrent processes and read-only directories."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from torch.testing import assert_close

from pyg_skeleton import InputError, load, train, viz
from pyg_skeleton.action.tasks import Classification
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.training import Callback, loop
from tests.support import TINY, save_class_directories

SETTINGS = TINY | {"layout": "h36m", "epochs": 3}
listeners = []
sys.addaudithook(lambda *event: [on_audit_event(*event) for on_audit_event in listeners[:]])


@contextmanager
def call_before_each_write(directory, call):
    """Calls ``call`` whenever a file or directory below ``directory`` is about to change."""

    def on_audit_event(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changes = writes or event in ("os.rename", "os.remove", "os.mkdir", "shutil.rmtree")
        if changes and str(arguments[0]).startswith(str(directory)):
            listeners.remove(on_audit_event)
            call()
            listeners.append(on_audit_event)

    listeners.append(on_audit_event)
    try:
        yield
    finally:
        listeners.remove(on_audit_event)


def snapshot_directory(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def read_weights(run):
    return (run / "model.safetensors").read_bytes()


@pytest.fixture
def clips(motions, tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SKELETON_CACHE", str(tmp_path / "work/cache"))
    # Plotting would dominate the run time.
    monkeypatch.setattr(viz, "draw_curves", lambda *_: None)
    monkeypatch.setattr(Classification, "plot_metrics", lambda *_: None)
    return save_class_directories(tmp_path / "clips", motions[::3])


def test_training_recovers_from_a_kill_before_any_write(clips, tmp_path, monkeypatch):
    """A snapshot before each write equals the state that a kill at that point would leave."""
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    work = tmp_path / "work"
    snapshots = []
    with call_before_each_write(work, lambda: snapshots.append(snapshot_directory(work))):
        train(clips, work / "run", **SETTINGS)
    expected = read_weights(work / "run")
    snapshots = [
        current
        for current, previous in zip(snapshots, [None, *snapshots], strict=False)
        if current != previous
    ]
    assert len(snapshots) > 20
    for files in snapshots:
        shutil.rmtree(work)
        for path, content in files.items():
            (work / path).parent.mkdir(parents=True, exist_ok=True)
            (work / path).write_bytes(
                content[: len(content) // 2] if path.suffix == ".partial" else content
            )
        if not (work / "run/model.safetensors").exists():
            with pytest.raises(InputError):
                load(work / "run")
            train(clips, work / "run", **SETTINGS)
        assert read_weights(work / "run") == expected
        assert load(work / "run").metrics["split"] == "test"


@pytest.mark.parametrize(("max_bytes", "name"), [(100, "clips.bin"), (20_000, "resume.pt")])
def test_full_disk_is_reported_and_the_run_resumes(clips, tmp_path, capsys, max_bytes, name):
    resource = pytest.importorskip("resource")
    run = tmp_path / "run"
    options = ["--layout", "h36m", "--epochs", "2"]
    command = ["train", "--data", str(clips), *options, "--out"]
    if name == "resume.pt":
        SkeletonDataset(clips, "h36m")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        status = main([*command, str(run)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert status == 2
    assert re.search(rf"error: .*too large.*{name}", capsys.readouterr().err)
    assert not list(tmp_path.rglob("*.partial"))
    assert main([*command, str(run)]) == main([*command, str(tmp_path / "uninterrupted")]) == 0
    assert read_weights(run) == read_weights(tmp_path / "uninterrupted")


BUILD_CACHE_SCRIPT = """
import sys, time
from pyg_skeleton.datasets import SkeletonDataset, store

write = store._write_clips
store._write_clips = lambda *arguments: print("building") or time.sleep(0.5) or write(*arguments)
print("ready", flush=True)
input()
print(sum(float(clip.x.sum()) for clip in SkeletonDataset(sys.argv[1], "h36m")))
"""


def test_two_processes_build_one_cache_once(clips, motions):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", BUILD_CACHE_SCRIPT, clips], **pipes)
        for _ in range(2)
    ]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.communicate()[0].split() for process in processes]
    assert sorted(map(len, outputs)) == [1, 2]
    for words in outputs:
        assert_close(float(words[-1]), sum(float(clip.x.sum()) for clip in motions[::3]))


def test_data_directory_is_never_written(clips, tmp_path):
    changes = []
    paths = [clips, *clips.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:  # Root ignores permissions, so write attempts are counted too.
        with call_before_each_write(clips, lambda: changes.append(1)):
            assert train(clips, tmp_path / "run", **SETTINGS).predict(clips / "test/wave")
    finally:
        for path in paths:
            path.chmod(0o755)
    assert not changes


def test_flags_in_the_error_message_resume_the_run(clips, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(viz, "draw_curves", lambda *_: 1 / 0)
        train(clips, tmp_path / "run", optimizer="sgd", augment=["RandomCrop"], **SETTINGS)
    command = ["train", "--data", str(clips), "--layout", "h36m", "--out", str(tmp_path / "run")]
    assert main(command) == 2
    assert main(command + shlex.split(capsys.readouterr().err.split(", with ")[-1])) == 0
    assert load(tmp_path / "run").config["recipe"]["optimizer"] == "sgd"


def test_a_run_does_not_resume_on_changed_data(clips, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(viz, "draw_curves", lambda *_: 1 / 0)
        train(clips, tmp_path / "run", **SETTINGS)
    first, second, *_ = sorted((clips / "train/wave").iterdir())
    first.write_bytes(second.read_bytes())
    with pytest.raises(InputError, match=r"unfinished run with another .*data"):
        train(clips, tmp_path / "run", **SETTINGS)


def test_a_replaced_run_survives_a_kill_before_any_write(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    run = tmp_path / "run"
    train(clips, run, **SETTINGS)
    settings = SETTINGS | {"init": run, "overwrite": True, "epochs": 2}

    def read_state():
        recognizer = load(run)
        weights = recognizer.run.get_file("model.safetensors").read_bytes()
        return recognizer.config["init"], recognizer.run.get_file("log.csv").read_text(), weights

    old_state = read_state()
    snapshots = []
    with call_before_each_write(run, lambda: snapshots.append(snapshot_directory(run))):
        train(clips, run, **settings)
    new_state = read_state()
    assert not (run / ".replacement").exists()

    def restore(files):
        shutil.rmtree(run)
        for path, content in files.items():
            (run / path).parent.mkdir(parents=True, exist_ok=True)
            (run / path).write_bytes(content)

    is_new = []
    for files in snapshots:
        restore(files)
        assert read_state() in (old_state, new_state)
        is_new.append(read_state() == new_state)
    assert is_new == sorted(is_new) and not is_new[0]

    class RecordEpoch(Callback):
        def on_train_start(self, state):
            start_epochs.append(state.epoch)

    start_epochs = []
    for overwrite in (True, False):
        restore(next(files for files in snapshots if Path(".replacement/resume.pt") in files))
        train(clips, run, callbacks=[RecordEpoch()], **settings | {"overwrite": overwrite})
        assert read_state() == new_state
    assert start_epochs == [1, 1]


BLOCKED_BUILD_SCRIPT = """
import time
from collections import Counter
from pyg_skeleton.datasets import build

def report_and_block(diagnostics):
    print("building", flush=True)
    time.sleep(60)

jobs = [build.Job("b", report_and_block)] * 200
list(build.run_jobs(jobs, False, Counter()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires forked workers")
def test_workers_exit_when_a_cache_build_is_terminated():
    command = [sys.executable, "-c", BLOCKED_BUILD_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"building")
        process.terminate()
        # The pipe closes only when the workers, which inherited it, have exited too.
        process.communicate(timeout=30)
    assert process.returncode == -signal.SIGTERM
