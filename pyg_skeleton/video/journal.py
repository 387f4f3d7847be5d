"""An append-only file of the poses extracted so far, from which extraction resumes."""

import os
from pathlib import Path

import numpy as np


class Journal:
    """Fixed-size records, one per pose. A frame without a person has one record of NaNs."""

    def __init__(self, path: Path, num_joints: int) -> None:
        self.path = path
        self.dtype = np.dtype([("frame", "<i8"), ("time", "<f8"), ("pose", "<f4", (num_joints, 3))])

    def recover(self) -> int:
        """Discards what an interruption may have left incomplete, and returns the next frame."""
        self.path.touch()
        if self.path.stat().st_size < self.dtype.itemsize:
            self.path.write_bytes(b"")
            return 0
        frames = np.array(self.load_records()["frame"])
        # After a power failure, the file may end in zeros. The last frame may lack some persons.
        last_index = int(frames.argmax())
        os.truncate(self.path, last_index * self.dtype.itemsize)
        return int(frames[last_index])

    def append_frame(self, number: int, time: float, poses: np.ndarray) -> None:
        records = np.empty(max(len(poses), 1), self.dtype)
        records["frame"] = number
        records["time"] = time
        records["pose"] = poses if len(poses) else np.nan
        with self.path.open("ab") as file:
            file.write(records.tobytes())

    def load_records(self) -> np.ndarray:
        """Memory-maps the complete records."""
        record_count = self.path.stat().st_size // self.dtype.itemsize
        return np.memmap(self.path, self.dtype, "r", shape=record_count)
