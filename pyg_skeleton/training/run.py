"""The run directory: configuration, checkpoint, log and final weights."""

import io
import json
import os
import shlex
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import (
    CROSS_VALIDATION_TASK,
    PARSE_ERRORS,
    RUN_CHECKPOINT,
    RUN_CONFIG,
    RUN_LOG,
    RUN_OUTPUTS,
    RUN_WEIGHTS,
    PathLike,
    is_input_file,
    is_run_directory,
    list_visible_files,
    read_mapping,
    write_atomically,
    write_json,
    write_table,
)
from pyg_skeleton.training import distributed
from pyg_skeleton.training.schemas import ACTION_CONFIG_SCHEMA, FILE_SCHEMAS, check_schema
from pyg_skeleton.training.staging import TRACKING_DIRECTORY, StagingDirectory, remove_run_outputs

FORMAT_VERSION = 1

# Recipe settings that may change when a run is resumed.
_EXECUTION_SETTINGS = ("compile", "workers")
# A stored value of the wrong type reaches a constructor or `load_state_dict` unvalidated.
_STORED_VALUE_ERRORS = (*PARSE_ERRORS, TypeError, AttributeError)
# A constructor may create parameters that it then replaces.
_PARAMETER_HEADROOM_BYTES = 2**27
# Even an empty parameter and its module take memory.
_MIN_PARAMETER_BYTES = 2**14


def summarize_metrics(by_split: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the test metrics with the validation metrics under ``val``, or whichever exist."""
    metrics = [{"split": name, **by_split[name]} for name in ("test", "val") if name in by_split]
    if len(metrics) == 2:
        return metrics[0] | {"val": metrics[1]}
    return metrics[0] if metrics else {}


class RunDirectory:
    """The files of one run. Each is replaced atomically, and the weights mark the run as finished.

    A run that replaces a finished one is written to a staging directory first.

    In a distributed run, only the main process accesses the directory.

    Args:
        path: The directory.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._staging = StagingDirectory(self.path)
        self._output_directory: Path | None = None  # Set while this instance is being written.

    @property
    def finished(self) -> bool:
        return self.get_file(RUN_WEIGHTS).exists()

    @property
    def tracking_directory(self) -> Path:
        """Where an experiment tracker writes its local files."""
        return self.get_file(TRACKING_DIRECTORY)

    def get_file(self, name: str) -> Path:
        """Returns the path at which to read or write the run's file ``name``."""
        if self._output_directory:
            return self._output_directory / name
        return (self._staging.path if self._staging.is_finished else self.path) / name

    @contextmanager
    def open_for_writing(self, config: Mapping[str, Any], overwrite: bool) -> Iterator[None]:
        """Locks the directory for a run of ``config``. A checkpoint of the same config is kept."""
        config = json.loads(json.dumps({"format_version": FORMAT_VERSION, **config}))
        with ExitStack() as stack:
            self._output_directory = distributed.run_on_main_process(
                lambda: self._initialize(config, overwrite, stack)
            )
            try:
                yield
            finally:
                self._output_directory = None

    def _initialize(self, config: dict[str, Any], overwrite: bool, stack: ExitStack) -> Path:
        """Acquires the lock, and returns the directory to write to."""
        self.check_writable(overwrite)
        stack.enter_context(self.acquire_lock())
        self.check_writable(overwrite)  # Another process may have finished before the lock.
        self._staging.commit()
        is_replacement = self.finished
        directory = self._staging.path if is_replacement else self.path
        if (directory / RUN_CHECKPOINT).exists():
            # The command that started a replacement had overwrite=True, and repeating it resumes.
            with suppress(InputError) if overwrite else nullcontext():
                self.check_resumable(directory / RUN_CONFIG, config)
                if is_replacement or not overwrite:
                    return directory
        remove_run_outputs(directory)
        write_json(directory / RUN_CONFIG, config)
        return directory

    def acquire_lock(self) -> AbstractContextManager[object]:
        """Creates and locks the directory. Leaving the returned context unlocks it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another process is writing this run") from None

    def check_resumable(self, path: Path, config: Mapping[str, Any]) -> None:
        """Compares the settings in ``path`` with ``config``, except keys of a later release."""
        with add_error_context(path, OSError):
            stored = read_mapping(path, lower=False)
            stored_recipe = stored.pop("recipe", {})
            check_schema(stored_recipe, dict, "recipe")
        changed = [key for key, value in stored.items() if _has_changed(value, config.get(key))]
        flags = []
        for name, value in stored_recipe.items():
            if name not in _EXECUTION_SETTINGS and _has_changed(value, config["recipe"].get(name)):
                changed.append(name)
                flags += [f"--{name}", value if isinstance(value, str) else json.dumps(value)]
        if changed:
            hint = f", with {shlex.join(flags)}" if flags else ""
            raise InputError(
                f"{self.path} contains an unfinished run with another {' and '.join(changed)}; "
                f"set overwrite=True (--overwrite), or repeat its command to resume it{hint}"
            )

    def check_writable(self, overwrite: bool) -> None:
        if self.path.is_file() or (
            list_visible_files(self.path) and not is_run_directory(self.path)
        ):
            raise InputError(
                f"{self.path} contains something other than a run; choose another out (--out)"
            )
        if self.finished and not (overwrite or self._staging.is_resumable):
            raise InputError(
                f"{self.path} contains a finished run; choose another out (--out), "
                "or set overwrite=True (--overwrite)"
            )

    def check_inputs(self, inputs: Iterable[object]) -> None:
        """Raises if writing this run would replace a file in ``inputs``. Other items are skipped."""
        files = [item for item in inputs if isinstance(item, str | os.PathLike)]
        files = [file for file in files if not Path(file).is_dir()]
        for name in (RUN_CONFIG, *RUN_OUTPUTS):
            if is_input_file(self.path / name, files):
                raise InputError(f"{self.path / name} is also an input; choose another out (--out)")

    def finish(self, model: Module, **records: Any) -> None:
        """Saves each of ``records`` as a JSON file, and then the weights."""
        distributed.run_on_main_process(lambda: self._write_results(model, records))
        self._output_directory = None

    def _write_results(self, model: Module, records: Mapping[str, Any]) -> None:
        for name, content in records.items():
            write_json(self.get_file(f"{name}.json"), content)
        # Cloning separates tied weights, which safetensors rejects.
        weights = {
            key: value.cpu().contiguous().clone() for key, value in model.state_dict().items()
        }
        with write_atomically(self.get_file(RUN_WEIGHTS)) as temporary_path:
            temporary_path.write_bytes(safetensors.torch.save(weights))
        self.get_file(RUN_CHECKPOINT).unlink(missing_ok=True)
        self._staging.commit()

    def read_json(self, name: str) -> dict[str, Any]:
        """Reads and validates the run's JSON file ``name``."""
        path = self.get_file(name)
        with add_error_context(path, OSError):
            content = read_mapping(path, lower=False)
            check_schema(content, FILE_SCHEMAS.get(name, dict))
        return content

    def read_config(self, task: str) -> dict[str, Any]:
        """Reads the configuration, which must be that of a finished run for ``task``."""
        if not self.get_file(RUN_CONFIG).is_file():
            raise InputError(
                f"{self.path} is not a run directory: it has no {RUN_CONFIG}; "
                "pass the output directory of a training"
            )
        config = self.read_json(RUN_CONFIG)
        version = config.get("format_version")
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this release reads {FORMAT_VERSION}; "
                "upgrade pyg_skeleton"
            )
        if config.get("task") == CROSS_VALIDATION_TASK:
            raise InputError(
                f"{self.path} is a cross-validation; pass one of its runs, such as "
                f"{self.path / 'fold_01'}, or train a run on all the data"
            )
        if config.get("task") != task:
            raise InputError(f"{self.path} is a run for {config.get('task')}, not for {task}")
        if not self.finished:
            raise InputError(f"{self.path} has no {RUN_WEIGHTS}; repeat its training to finish it")
        if task == "action":
            with add_error_context(self.get_file(RUN_CONFIG)):
                check_schema(config, ACTION_CONFIG_SCHEMA)
        return config

    def load_weights(self, model: Module) -> None:
        with add_error_context(
            self.get_file(RUN_WEIGHTS), safetensors.SafetensorError, RuntimeError
        ):
            weights = safetensors.torch.load_file(self.get_file(RUN_WEIGHTS))
            if not all(value.isfinite().all() for value in weights.values()):
                raise InputError("the weights are not finite; restore the file or train again")
            model.load_state_dict(weights)

    @contextmanager
    def limit_parameter_memory(self) -> Iterator[None]:
        """Guards model construction against a ``config.json`` that is damaged or oversized.

        A parameter is counted when it is registered, before initialization commits its memory.
        """
        remaining_bytes = 2 * self.get_file(RUN_WEIGHTS).stat().st_size + _PARAMETER_HEADROOM_BYTES
        thread_id = threading.get_ident()

        def count_parameter(module: Module, name: str, parameter: Parameter) -> None:
            nonlocal remaining_bytes
            if threading.get_ident() == thread_id and not is_lazy(parameter):
                remaining_bytes -= max(parameter.nbytes, _MIN_PARAMETER_BYTES)
                if remaining_bytes < 0:
                    raise InputError(f"it describes a larger model than {RUN_WEIGHTS} contains")

        with (
            add_error_context(self.get_file(RUN_CONFIG), *_STORED_VALUE_ERRORS),
            register_module_parameter_registration_hook(count_parameter),
        ):
            yield

    def save_checkpoint(
        self,
        model_state: Mapping[str, Any],
        optimizer_state: Mapping[str, Any],
        history: Sequence[Mapping[str, float]],
    ) -> None:
        # Given a file, torch.save would replace a full disk's OSError by an obscure one.
        buffer = io.BytesIO()
        torch.save({"model": model_state, "optimizer": optimizer_state, "history": history}, buffer)
        with write_atomically(self.get_file(RUN_CHECKPOINT)) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def load_checkpoint(self) -> dict[str, Any] | None:
        """Returns the stored ``model``, ``optimizer`` and ``history``, or None if there are none."""
        if not self.get_file(RUN_CHECKPOINT).exists():
            return None
        with self.report_checkpoint_errors():
            state = torch.load(self.get_file(RUN_CHECKPOINT), map_location="cpu", weights_only=True)
            history = [dict(row) for row in state["history"]]
            return {"model": state["model"], "optimizer": state["optimizer"], "history": history}

    @contextmanager
    def report_checkpoint_errors(self) -> Iterator[None]:
        """Converts the errors of reading or restoring a checkpoint into an ``InputError``."""
        try:
            yield
        except (*_STORED_VALUE_ERRORS, AssertionError) as error:
            is_replacement = self._output_directory == self._staging.path
            remedy = "delete it" if is_replacement else "set overwrite=True (--overwrite)"
            raise InputError(
                f"{self.get_file(RUN_CHECKPOINT)} is damaged or belongs to another model; "
                f"{remedy} to start again"
            ) from error

    def write_log(self, rows: Sequence[Mapping[str, float]]) -> None:
        columns = dict.fromkeys(column for row in rows for column in row)
        write_table(self.get_file(RUN_LOG), columns, (map(row.get, columns) for row in rows))


def _has_changed(stored: Any, current: Any) -> bool:
    """Whether a stored setting differs. A key that only ``current`` has is from a later release."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return any(current.get(key) != value for key, value in stored.items())
    return bool(stored != current)
