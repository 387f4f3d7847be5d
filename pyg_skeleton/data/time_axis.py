"""The mapping between a clip's frame indices and its file's frame numbers and timestamps."""

from bisect import bisect_left
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TimeAxis:
    """The position of a raw clip in its file. Transforms do not update it.

    A clip's frames are evenly spaced in time. The methods also accept the exclusive end index.

    Attributes:
        first_frame: The file's number of the clip's frame 0.
        start_time: The file's timestamp of that frame in seconds. ``None`` means
            ``(first_frame - frame_origin) / fps``.
        frame_numbers: The file's number of every frame, if the file's frames are unevenly spaced
            in time. Otherwise empty.
        frame_origin: The file's number of the frame at 0 seconds.
    """

    first_frame: int = 0
    start_time: float | None = None
    frame_numbers: tuple[int, ...] = ()
    frame_origin: int = 0

    def get_frame_number(self, index: int) -> int:
        """The file's number of the clip's frame ``index``."""
        if not self.frame_numbers:
            return self.first_frame + index
        nearest = min(max(index, 0), len(self.frame_numbers) - 1)
        return self.frame_numbers[nearest] + index - nearest

    def get_seconds(self, index: int, fps: float) -> float:
        """The file's timestamp of the clip's frame ``index``. NaN if ``fps`` is NaN."""
        if self.start_time is None:
            return (self.first_frame - self.frame_origin + index) / fps
        return self.start_time + index / fps

    def find_frame_index(self, frame_number: int) -> int:
        """The inverse of :meth:`get_frame_number`. The result may be outside the clip."""
        numbers = self.frame_numbers
        if not numbers or frame_number <= self.first_frame:
            return frame_number - self.first_frame
        return bisect_left(numbers, frame_number) + max(frame_number - numbers[-1] - 1, 0)

    def find_time_index(self, seconds: float, fps: float) -> int:
        """The inverse of :meth:`get_seconds`, rounded. The result may be outside the clip."""
        return round((seconds - self.get_seconds(0, fps)) * fps)

    def slice_frames(self, start: int, end: int, fps: float) -> TimeAxis:
        """The axis of the clip's frames ``[start, end)``."""
        start_time = self.start_time
        if start_time is not None and start:
            start_time = self.get_seconds(start, fps) if fps > 0 else None
        return replace(
            self,
            first_frame=self.get_frame_number(start),
            start_time=start_time,
            frame_numbers=self.frame_numbers[start:end],
        )
