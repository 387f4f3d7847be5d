"""The role of each column of a table: from the ``columns`` option, or else from its header."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.layout.joint_names import split_words
from pyg_skeleton.recipes import Reading

AXIS_ROLES = ("x", "y", "z", "score")
GROUP_ROLES = ("clip", "subject", "split")
TEXT_ROLES = ("track", "label", *GROUP_ROLES)
TIMING_ROLES = ("frame", "time", "time_ms")

# The options of each plausible reading of a file, by its description.
Readings = dict[str, dict[str, Any]]

# The headers of each role, without separators and in order of priority.
_HEADERS = {
    "frame": "frame frames frameid frameidx frameindex framenumber framenum frameno framenr "
    "framecount",
    "time_ms": "timems timestampms timemsec milliseconds ms",
    "time": "time times timesec timeseconds timestamps timestampsec seconds timestamp t datetime",
    "track": "track trackid person personid personidx personindex individual individuals bodyid "
    "trackingid trackerid skeletonid playerid objectid animalid humanid instanceid instance id",
    "label": "label labels classname class classlabel action actionlabel activity gesture "
    "exercise posename poselabel poseclass pose posture behavior behaviour category sign letter "
    "target classid classno labelid",
    "clip": "clip clipid clipname sequence sequenceid seq seqid video videoid videoname videofile "
    "videopath recording trial sample sampleid file filename source",
    "subject": "subject subjectid participant participantid performer actor signer user userid",
    "split": "split set subset",
}
_JOINT_HEADERS = (
    "joint jointname keypoint keypoints keypointname landmark landmarkname bodypart node name "
    "jointid keypointid landmarkid landmarkindex landmarkidx jointindex jointidx keypointindex "
    "keypointidx jointtype point pointid part marker"
)
_MULTI_COLUMN_ROLES = ("poses", "joint", "ignore", *AXIS_ROLES)
# A run applies its `columns` to files for prediction, which lack these.
_OPTIONAL_ROLES = ("label", "ignore", *GROUP_ROLES)
_RANGE = re.compile(r"(-?\d*):(-?\d*)(?::([1-9]\d*))?")


@dataclass
class ColumnRoles:
    """The column indices of each role, and how each column that was used has been read."""

    names: Sequence[str]
    indices: dict[str, list[int]] = field(default_factory=dict)
    descriptions: dict[int, str] = field(default_factory=dict)
    explicit: Collection[str] = ()

    @classmethod
    def from_options(cls, names: Sequence[str], options: Reading) -> ColumnRoles:
        roles = cls(names, explicit=tuple(options.columns or ()))
        for role, references in (options.columns or {}).items():
            check_choice("role in columns", role, [*_HEADERS, *_MULTI_COLUMN_ROLES])
            indices: list[int] = []
            for reference in references if isinstance(references, list | tuple) else [references]:
                if reference is not None:
                    indices += roles._resolve(role, reference)
            if len(indices) > 1 and role not in _MULTI_COLUMN_ROLES:
                raise InputError(f"columns: {role} must be one column, got {references!r}")
            if reused := sorted(roles.descriptions.keys() & set(indices)):
                raise InputError(f"columns: column {reused[0]} has two roles")
            roles.assign(role, indices)
        for role, headers in _HEADERS.items():
            if not (role.startswith("time") and roles.indices.keys() & {"time", "time_ms"}):
                roles.detect(role, headers)
        return roles

    def get(self, role: str) -> int | None:
        return next(iter(self.indices.get(role, ())), None)

    def get_columns(self, roles: Iterable[str]) -> list[int]:
        return [index for role in roles for index in self.indices.get(role, ())]

    def get_unassigned(self) -> list[int]:
        return [i for i in range(len(self.names)) if i not in self.descriptions]

    def assign(self, role: str, indices: Iterable[int]) -> None:
        self.indices[role] = list(indices)
        description = "ignored (columns)" if role == "ignore" else role
        self.descriptions |= dict.fromkeys(self.indices[role], description)

    def unassign(self, role: str) -> None:
        for index in self.indices.pop(role):
            del self.descriptions[index]

    def detect(self, role: str, headers: str = _JOINT_HEADERS) -> None:
        """Gives ``role``, unless it is set, to the free column with the first of ``headers``."""
        if role in self.indices:
            return
        columns = {get_header_key(self.names[i]): i for i in reversed(self.get_unassigned())}
        if matches := [columns[header] for header in headers.split() if header in columns]:
            self.assign(role, matches[:1])

    def ignore_timing(self, get_key: Callable[[int], str | int]) -> dict[str, list[str | int]]:
        """The ``columns`` option that ignores the frame and time columns."""
        return {"ignore": list(map(get_key, self.get_columns(["ignore", *TIMING_ROLES])))}

    def _resolve(self, role: str, reference: str | int) -> Sequence[int]:
        indices = range(len(self.names))
        if isinstance(reference, int):
            if -len(indices) <= reference < len(indices):
                return [indices[reference]]
        elif reference in self.names:
            return [self.names.index(reference)]
        elif match := _RANGE.fullmatch(reference):
            bounds = [int(bound) if bound.strip("-") else None for bound in match.groups("")]
            if (bounds[1] or 0) <= len(indices) and indices[slice(*bounds)]:
                return indices[slice(*bounds)]
        else:
            keys = list(map(get_header_key, self.names))
            if get_header_key(reference) in keys:
                return [keys.index(get_header_key(reference))]
        if role in _OPTIONAL_ROLES:
            return []
        headers = ", ".join(filter(None, self.names[:20])) or "no headers"
        raise InputError(
            f"columns: {role} is {reference!r}, but the table has {len(indices)} columns: {headers}"
        )


def get_header_key(header: str) -> str:
    return "".join(split_words(header))


def format_range(indices: Sequence[int]) -> str | list[int]:
    """``indices`` as a value of the ``columns`` option."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    if step < 1 or list(indices) != list(range(indices[0], indices[-1] + 1, step)):
        return list(indices)
    return f"{indices[0]}:{indices[-1] + 1}" + (f":{step}" if step > 1 else "")


def build_ambiguity_error(
    cause: str, readings: Mapping[str, Mapping[str, Any]], options: Reading
) -> InputError:
    """An error with the options for each of ``readings``, in Python and as command-line flags."""
    choices = []
    for description, changes in readings.items():
        values = dict(changes)
        if "columns" in values:
            columns = (options.columns or {}) | values["columns"]
            values["columns"] = {role: [] if c is None else c for role, c in columns.items()}
        literals = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
        keywords = ", ".join(
            f"{name}={value if isinstance(value, bool) else literals[name]}"
            for name, value in values.items()
        )
        flags = " ".join(
            f"--{name} {shlex.quote(value if isinstance(value, str) else literals[name])}"
            for name, value in values.items()
        )
        choices.append(f"for {description}, set {keywords} ({flags})")
    return InputError("; ".join([cause, *choices]))
