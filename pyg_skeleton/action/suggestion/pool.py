"""Reading the existing labels and the unlabeled files as candidates."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any, cast

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.suggestion.selection import Candidate, compute_uncertainty
from pyg_skeleton.action.suggestion.table import ManifestRow
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.origins import Origin, compute_recording_keys
from pyg_skeleton.datasets.sources import TABLE_FORMAT
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.io.read import read_with_diagnostics

_CHUNK_CLIPS = 32

# The path of an unlabeled clip or ``None`` for a labeled one, and the clip.
_Entry = tuple[Path | None, SkeletonData]


class Pool:
    """Scores clips with a run, holding one chunk of them in memory.

    Attributes:
        labeled_rows: The clips of ``data``.
        diagnostics: Counts of what was skipped or assumed.
    """

    def __init__(
        self, recognizer: Recognizer, data: PathLike | None, options: Mapping[str, Any]
    ) -> None:
        self.labeled_rows: list[ManifestRow] = []
        self.diagnostics: Counter[str] = Counter()
        self._recognizer = recognizer.for_converted_clips(options)
        self._options = recognizer.options.with_overrides(options)
        self._labeled_record = TrainingRecord.from_run(recognizer.run)
        self._training_clips: Iterable[SkeletonData] = ()
        if data is not None:
            dataset = SkeletonDataset(data, recognizer.layout, **asdict(self._options))
            self.labeled_rows = list(_iterate_labeled_rows(dataset, self._labeled_record))
            self.diagnostics.update(dataset.notes)
            self._labeled_record |= TrainingRecord.from_dataset(dataset)
            indices = [i for i, row in enumerate(self.labeled_rows) if row.split == "train"]
            self._training_clips = dataset.index_select(indices)

    def iterate_candidates(self, paths: Iterable[Path]) -> Iterator[Candidate]:
        """Yield the labeled training clips, and then the unlabeled clips among ``paths``."""
        yield from self._score_clips((None, clip) for clip in self._training_clips)
        yield from self._score_clips(self._read_unlabeled_clips(paths))

    def _score_clips(self, entries: Iterable[_Entry]) -> Iterator[Candidate]:
        for chunk in batched(entries, _CHUNK_CLIPS):  # noqa: B911
            paths, clips = zip(*chunk, strict=True)
            probabilities = self._recognizer.probabilities(clips).numpy()
            features = self._recognizer.embed(clips).numpy()
            classes = probabilities.argmax(axis=1).tolist()
            uncertainties = compute_uncertainty(probabilities).tolist()
            for index, path in enumerate(paths):
                # A view would keep the features of its whole chunk in memory.
                yield Candidate(path, features[index].copy(), classes[index], uncertainties[index])

    def _read_unlabeled_clips(self, paths: Iterable[Path]) -> Iterator[_Entry]:
        for path in paths:
            try:
                clip, recording = read_with_diagnostics(
                    path, self._recognizer.layout, self._options
                )
            except InputError as error:
                if not self._options.skip_bad:
                    raise InputError(f"{error}; or set skip_bad=True (--skip_bad)") from error
                self.diagnostics[f"file skipped: {error}"] += 1
                continue
            self.diagnostics.update(recording.notes)
            clip.sample_id = str(path)
            if not clip.num_persons:
                self.diagnostics["files skipped with no detected person"] += 1
            elif self._is_labeled(path, clip):
                self.diagnostics["files skipped that are labeled or were trained on"] += 1
            else:
                yield path, clip

    def _is_labeled(self, path: Path, clip: SkeletonData) -> bool:
        start, end = map(clip.time_axis.get_frame_number, (0, clip.num_frames))
        keys = compute_recording_keys(path, clip.poses()[0].numpy())
        origin = Origin(path.name, keys, start, start, end)
        return self._labeled_record.overlaps_recording(Tracks.from_clip(clip), origin)


def _iterate_labeled_rows(
    dataset: SkeletonDataset, trained_on: TrainingRecord
) -> Iterator[ManifestRow]:
    """An automatic split is written out, so that the test clips stay the same across rounds."""
    root = dataset.root_directory
    directory = Path(dataset.options.pose_directory or (root if root.is_dir() else root.parent))
    has_frame_rates = "fps" in dataset.manifest_columns.values()
    is_seen = trained_on.find_seen(dataset)
    items = zip(dataset.samples, dataset.origins, dataset.entries, is_seen, strict=True)
    for sample, origin, entry, is_trained_on in items:
        if origin is None or dataset.format == TABLE_FORMAT:
            raise InputError(
                f"data must be class directories or annotations, got a {dataset.format}; omit "
                "data to list only the suggestions"
            )
        row = ManifestRow(
            directory.expanduser() / origin.name,
            dataset.class_names[cast(int, sample.label)],
            fps=entry.fps if has_frame_rates else None,
            subject=sample.subject,
            split="train" if is_trained_on and dataset.automatic_split else sample.split,
        )
        if sample.recording not in (None, sample.sample_id):
            row = row._replace(start_frame=origin.start, end_frame=origin.end, track=origin.track)
        yield row
