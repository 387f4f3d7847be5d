"""Naming the annotator of each row, and selecting one annotator or all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pyg_skeleton.errors import InputError, check_choice, join_names
from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.observation import Observation, have_shared_events

MAJORITY = "majority"

_EMPTY_ROW = Annotation(0, "", None, None, None, None)

# The rows of each recording, by its name.
type Rows = dict[str, list[Annotation]]


def merge_observations(
    observations: Mapping[str, Sequence[Observation]], annotator: str | None, is_manifest: bool
) -> Rows:
    """Each recording's rows. Without an annotator column, one directory per annotator names them."""
    recording_rows: Rows = {}
    groups = observations.values()
    uses_directories = any(
        have_shared_events((item.path.parent, row) for item in group for row in item.rows)
        for group in groups
        if len(group) > 1
    )
    for name, group in observations.items():
        sourced_rows = []
        for index, observation in enumerate(group):
            default_name = None
            if uses_directories:
                default_name = observation.path.absolute().parent.name
            elif annotator == MAJORITY and not is_manifest:
                has_events = any(row.label for row in observation.rows)
                is_empty_tier = not has_events and observation.path.suffix.lower() == ".eaf"
                default_name = None if is_empty_tier else str(observation)
            for row in observation.rows:
                sourced_rows.append((index, row._replace(annotator=row.annotator or default_name)))
        if len(group) > 1 and not is_manifest:
            _check_observations(group, sourced_rows)
        recording_rows[name] = [row for _, row in sourced_rows] or [_EMPTY_ROW]
    return recording_rows


def select_annotators(
    recording_rows: Rows, annotator: str | None, diagnostics: Counter[str]
) -> list[str]:
    """Applies ``annotator`` in place. Returns the annotators, if several annotated the same events."""
    names = sorted(
        {row.annotator for rows in recording_rows.values() for row in rows if row.annotator}
    )
    has_shared_events = len(names) > 1 and any(
        have_shared_events((row.annotator, row) for row in rows) for rows in recording_rows.values()
    )
    if has_shared_events or (names and annotator):
        check_choice("annotator", annotator or MAJORITY, [*names, MAJORITY])
        _select_rows(recording_rows, names, annotator or MAJORITY, diagnostics)
        return names
    if len(names) > 1:
        diagnostics["annotators combined, since they annotate different events"] = len(names)
    elif annotator:
        diagnostics["option not used, since no annotators are named: annotator"] = 1
    return []


def _check_observations(
    observations: Sequence[Observation], sourced_rows: Iterable[tuple[int, Annotation]]
) -> None:
    rows_by_annotator = defaultdict(list)
    for index, row in sourced_rows:
        rows_by_annotator[row.annotator].append((index, row))
    if any(map(have_shared_events, rows_by_annotator.values())):
        raise InputError(
            f"{join_names(list(map(str, observations)))} annotate the same events of one video; "
            "keep one, put each annotator's files in a directory, or set annotator='majority' "
            "(--annotator majority) to treat each as an annotator"
        )


def _select_rows(
    recording_rows: Rows, names: Sequence[str], annotator: str, diagnostics: Counter[str]
) -> None:
    for name, rows in recording_rows.items():
        if named_rows := [row for row in rows if row.annotator]:
            unnamed_rows = [row for row in rows if row.label and not row.annotator]
            if unnamed_rows and annotator == MAJORITY:
                raise InputError(
                    f"{name}: row {unnamed_rows[0].line} ({unnamed_rows[0].label}) has no annotator, "
                    "unlike others; name one, or set annotator or tiers"
                )
            recording_rows[name] = named_rows + unnamed_rows
    if annotator == MAJORITY:
        description = f"annotators combined by majority per frame: {join_names(names)}"
        diagnostics[description] = len(names)
        return
    for name, rows in list(recording_rows.items()):
        if all(row.annotator != annotator for row in rows):
            diagnostics[f"recordings not used that {annotator} did not annotate"] += 1
            del recording_rows[name]
