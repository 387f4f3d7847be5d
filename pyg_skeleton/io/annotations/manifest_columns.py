"""Assigning a role to each column of a manifest."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.io.annotations.times import UNITS, is_time

IGNORE = "ignore"
# The column that marks a manifest as written by `suggest`.
SUGGESTION_RANK = "suggestion_rank"
TIME_ROLES = ("start", "end", "duration")

_UNIT = "|".join(UNITS)
_ID = "(id|name|no|num|number|code)?"
# Each pattern matches a heading in lower case, without separators. A role's own name has priority.
_PATTERNS = {
    "path": "(file|recording|video|clip|pose)(name|path|file)?",
    "label": f"(label|class|action|activity|behaviou?r|gesture|category|exercise){_ID}",
    "split": "set|subset|partition|splitname",
    "subject": f"(subject|subj|participant|performer|patient|actor|signer){_ID}",
    "track": f"track{_ID}",
    "unit": "units|timeunit",
    "fps": "framerate|framespersecond",
    "start": f"({_UNIT})?(start|begin|onset|from)(time)?(in)?({_UNIT})?",
    "end": f"({_UNIT})?(end|stop|finish|offset|to)(time)?(in)?({_UNIT})?",
    "duration": f"({_UNIT})?(duration)(time)?(in)?({_UNIT})?",
    "annotator": f"(annotator|rater|coder|observer|scorer|labell?er|experimenter){_ID}",
    SUGGESTION_RANK: "suggestionrank",
    IGNORE: "notes?|comments?|remarks?|description|url",
}
# Without these columns, a manifest is still valid, and its result is different.
_OPTIONAL_ROLES = ("subject", "split", "start", "end")
_TRACK_WORDS = re.compile("track|person|individual|animal|mouse|instance|player")
_TIME_WORDS = {"start", "begin", "onset", "end", "stop", "offset"}
_COORDINATE = re.compile(r"(?<![a-z])[xy](?![a-z])|\d$")

ColumnOptions = Mapping[str, Any] | None


class ManifestColumns(NamedTuple):
    """A manifest's header, with the column index of each role."""

    headings: Sequence[str]
    indices: dict[str, int]

    def get_heading(self, role: str) -> str:
        return self.headings[self.indices[role]]

    def get_unit(self, role: str) -> str | None:
        """The unit that the heading of a time column states."""
        heading = self.get_heading(role)
        match = re.fullmatch(_PATTERNS[role], _normalize_heading(heading))
        words = match.groups() if match else _split_words(heading)
        # "time" means seconds only if no other unit is stated.
        units = {UNITS[word] for word in words if word in UNITS and word != "time"}
        if not units and "time" in words:
            return "seconds"
        return units.pop() if len(units) == 1 else None

    def to_report(self) -> dict[str, str]:
        """How each column is read, by heading."""
        roles = {index: role for role, index in self.indices.items()}
        return {
            heading or f"column {index}": roles.get(index, "unused")
            for index, heading in enumerate(self.headings)
            if heading or index in roles
        }


def infer_role(heading: str) -> str | None:
    key = _normalize_heading(heading)
    roles = (role for role, pattern in _PATTERNS.items() if re.fullmatch(f"{role}|{pattern}", key))
    return next(roles, None)


def is_manifest_header(
    cells: Sequence[str], options: ColumnOptions = None, requires_label: bool = True
) -> bool:
    """Whether ``cells`` name a path and a label, but no coordinates as a pose table does."""
    roles = {*map(infer_role, cells), *_find_mapped_columns(cells, options or {})}
    if {"start", "end"} <= roles and "type" in map(_normalize_heading, cells):
        roles.add("label")
    # Coordinate columns are named by axis, as in nose_x, or numbered, as in f12.
    coordinates = [cell for cell in cells if _COORDINATE.search(" ".join(_split_words(cell)))]
    is_long_table = {"x", "y"} <= set(map(_normalize_heading, cells))
    if not requires_label:  # Target columns have any headings, such as score1 to score9.
        roles.add("label")
        coordinates = [cell for cell in coordinates if {"x", "y"} & set(_split_words(cell))]
    return {"path", "label"} <= roles and len(coordinates) <= 4 and not is_long_table


def resolve_columns(
    headings: Sequence[str], rows: Sequence[Sequence[str]], options: ColumnOptions
) -> ManifestColumns:
    """Assigns the roles. A remaining column raises if it could be one that changes the result."""
    options = options or {}
    for role in options:
        check_choice("manifest_columns key", role, _PATTERNS)
    indices = _find_mapped_columns(headings, options)
    ignored = list_columns(options, IGNORE)
    resolved = {*indices.values(), *(find_column(headings, column) for column in ignored)}
    roles = {i: infer_role(heading) for i, heading in enumerate(headings) if i not in resolved}
    for role in _PATTERNS.keys() - indices.keys() - {IGNORE}:
        candidates = [i for i in roles if roles[i] == role]
        exact = [i for i in candidates if _normalize_heading(headings[i]) == role]
        if role == "end" and not any("onset" in heading.lower() for heading in headings):
            # Beside anything but an onset, an offset may as well be the start.
            candidates = [i for i in candidates if "offset" not in headings[i].lower()]
        if role == "label" and not candidates and role not in options:
            candidates = [i for i in roles if _normalize_heading(headings[i]) == "type"]
        candidates = exact or candidates
        if len(candidates) > 1:
            choices = [format_option(options, {role: headings[i]}) for i in candidates]
            raise InputError(f"more than one {role} column; choose {' or '.join(choices)}")
        if candidates:
            indices[role] = candidates[0]
        elif role in options:
            raise InputError(
                f"manifest_columns names the {role} column {options[role]!r}, but the columns are "
                + ", ".join(headings)
            )
    if "end" in indices:
        indices.pop("duration", None)

    explained = (IGNORE, "duration") if "end" in indices else (IGNORE,)
    unknown = {
        i: _list_possible_roles(headings[i], [row[i] for row in rows if row[i]], indices)
        for i, role in roles.items()
        if i not in indices.values() and role not in explained
    }
    _check_unknown_columns(headings, {i: roles for i, roles in unknown.items() if roles}, options)
    return ManifestColumns(headings, indices)


def _list_possible_roles(heading: str, values: list[str], indices: Mapping[str, int]) -> list[str]:
    """The absent roles that a column with these non-empty ``values`` could have."""
    is_row_index = not heading and values == [str(i) for i in range(len(values))]  # From pandas.
    if not values or is_row_index:
        return []
    found = {*indices, "end"} if "duration" in indices else set(indices)
    has_times = all(map(is_time, values)) or _TIME_WORDS.intersection(_split_words(heading))
    roles = [r for r in _OPTIONAL_ROLES if r not in found and (has_times or r not in TIME_ROLES)]
    if "track" not in found and _TRACK_WORDS.search(heading.lower()):
        roles.append("track")
    return roles


def _check_unknown_columns(
    headings: Sequence[str], possible_roles: Mapping[int, list[str]], options: Mapping[str, Any]
) -> None:
    if not possible_roles:
        return
    names = [headings[i] or i for i in possible_roles]
    descriptions = [
        f"column {name!r} is not understood, and could be the {' or '.join(roles)}"
        for name, roles in zip(names, possible_roles.values(), strict=True)
    ]
    choices: list[dict[str, Any]] = [
        {role: names[0]} for role in next(iter(possible_roles.values()))
    ]
    choices.append({IGNORE: list_columns(options, IGNORE) + names})
    raise InputError(
        f"{'; '.join(descriptions)}; set manifest_columns: "
        + " or ".join(format_option(options, choice) for choice in choices)
    )


def list_columns(options: Mapping[str, Any], role: str) -> list[Any]:
    columns = options.get(role, [])
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def format_option(options: Mapping[str, Any], additions: Mapping[str, Any]) -> str:
    value = json.dumps({**options, **additions}, ensure_ascii=False)
    return f"--manifest_columns {shlex.quote(value)}"


def _find_mapped_columns(headings: Sequence[str], options: Mapping[str, Any]) -> dict[str, int]:
    indices = {role: find_column(headings, options[role]) for role in options if role != IGNORE}
    return {role: index for role, index in indices.items() if index is not None}


def find_column(headings: Sequence[str], column: object) -> int | None:
    """The index of a column that is given by its heading or its position."""
    if isinstance(column, int):
        return column if 0 <= column < len(headings) else None
    keys = list(map(_normalize_heading, headings))
    key = _normalize_heading(str(column))
    return keys.index(key) if key in keys else None


def _split_words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def _normalize_heading(heading: str) -> str:
    return "".join(_split_words(heading))
