"""Upper bounds on input sizes, checked before memory is allocated."""

from pyg_skeleton.errors import InputError

LIMITS = {
    "frames": 2**22,  # 38 hours at 30 fps.
    "persons": 10_000,
    "persons in one frame": 500,  # Without track ids; the matching cost matrix is quadratic.
    "joints": 10_000,
    "points": 2**26,  # Persons x frames x joints.
    "bytes": 2**30,  # Per recording, before and after decompression.
    "classes": 10_000,  # When labels are indices.
    "hops": 100,
    "views": 1000,
    "suggestions": 1000,
    "pixels per side": 4096,
    "values": 1_000_000,  # In a YAML file, with aliases expanded.
}
# Sums of squares of larger coordinates overflow float32.
MAX_COORDINATE = 1e14


def check_limit(name: str, count: int, hint: str = "") -> None:
    """Raises :class:`InputError`, ending in ``hint``, if ``count`` exceeds ``LIMITS[name]``."""
    if count > LIMITS[name]:
        suffix = f"; {hint}" if hint else ""
        raise InputError(f"{count} {name} is over the limit of {LIMITS[name]}{suffix}")


def check_size(num_persons: int, num_frames: int, num_joints: int) -> None:
    """Checks the dimensions of a clip, and their product, against :data:`LIMITS`."""
    check_limit("joints", num_joints)
    check_limit("frames", num_frames, "split the recording")
    hint = "split the recording, or set max_persons or min_track"
    check_limit("persons", num_persons, hint)
    check_limit("points", int(num_persons) * int(num_frames) * int(num_joints), hint)


def count_values(content: object, memo: dict[int, int] | None = None) -> int:
    """The number of values in nested containers, with YAML aliases and pickle references expanded."""
    if not isinstance(content, dict | list | tuple):
        return getattr(content, "size", 1)
    memo = {} if memo is None else memo
    if id(content) not in memo:
        items = content.values() if isinstance(content, dict) else content
        memo[id(content)] = 1 + sum(count_values(item, memo) for item in items)
    return memo[id(content)]
