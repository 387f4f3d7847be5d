"""What release 0.4.0 stored and documented keeps working. `generate.py` wrote the fixtures."""

import json
import shutil

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from pyg_skeleton import import_checkpoint
from tests.released import cases, interface
from tests.released.cases import FIXTURES


def assert_pinned_outputs(directory, tolerance):
    outputs = cases.compute_outputs(cases.open_run(directory))
    expected = load_file(FIXTURES / f"outputs/{directory.name}.safetensors")
    assert_close(outputs, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", cases.ACTION_RUNS + cases.REID_RUNS)
def test_a_released_run_gives_the_same_outputs(name):
    assert_pinned_outputs(FIXTURES / name, tolerance=1e-4)


def test_importing_the_checkpoint_again_gives_the_same_outputs(tmp_path):
    import_checkpoint(FIXTURES / "checkpoint.pt", tmp_path / "imported", **cases.IMPORT_OPTIONS)
    assert_pinned_outputs(tmp_path / "imported", tolerance=1e-4)


@pytest.mark.parametrize("name", cases.UNFINISHED_RUNS)
def test_an_unfinished_run_resumes_to_the_same_outputs(name, tmp_path):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    cases.train_unfinished_run(directory)
    assert_pinned_outputs(directory, tolerance=1e-3)


def test_documented_names_parameters_and_flags_remain():
    released_flags = (FIXTURES / "flags.txt").read_text().splitlines()
    missing = sorted(set(released_flags) - set(interface.list_cli_flags()))
    for line in (FIXTURES / "names.jsonl").read_text().splitlines():
        name, released = json.loads(line)
        current = interface.describe_name(name)
        for kind, items in released.items():
            missing += [f"{name}: {kind} {item}" for item in items if item not in current[kind]]
        positional = released.get("positional", [])
        if current["positional"][: len(positional)] != positional:
            missing.append(f"{name}: the parameter order {positional}")
        added = set(current["named"]) - set(released.get("named", []))
        missing += [f"{name}: a default for {item}" for item in added - set(current["optional"])]
    assert not missing
