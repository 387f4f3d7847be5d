"""The exception for invalid user input, and argument checks that raise it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A file, array or argument is invalid. The message states the cause and the fix."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raises :class:`InputError` unless ``value`` is in ``choices``."""
    if value not in list(choices):
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")


def check_positive(**values: float | None) -> None:
    """Raises :class:`InputError` unless every keyword argument is greater than 0."""
    for name, value in values.items():
        if value is None or not value > 0:
            raise InputError(f"{name} must be positive, got {value}")


def check_probability(**values: float | None) -> None:
    """Raises :class:`InputError` unless every keyword argument is in ``[0, 1]``."""
    for name, value in values.items():
        if value is None or not 0 <= value <= 1:
            raise InputError(f"{name} must be between 0 and 1, got {value}")


def check_fraction_below_one(name: str, value: float) -> None:
    """Raises :class:`InputError` unless ``value`` is in ``[0, 1)``."""
    if not 0 <= value < 1:
        raise InputError(f"{name} must be at least 0 and less than 1, got {value}")


def join_names(names: Sequence[str], max_count: int = 5) -> str:
    """The first ``max_count`` names for a message, and an ellipsis if there are more."""
    return ", ".join(names[:max_count]) + (", ..." if len(names) > max_count else "")


def format_error(error: Exception) -> str:
    """The message of ``error``. That of a ``KeyError`` would be only the key."""
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


@contextmanager
def add_error_context(source: object, *error_types: type[Exception]) -> Iterator[None]:
    """Prefixes ``source`` to the message of an :class:`InputError` raised in the block.

    Exceptions of ``error_types``, such as a parser's, are converted to :class:`InputError`.
    """
    caught_types: tuple[type[Exception], ...] = (InputError, *error_types)
    try:
        yield
    except caught_types as error:
        message = format_error(error)
        if isinstance(error, OSError) and error.strerror and str(error.filename) == str(source):
            message = error.strerror.lower()
        if not message.startswith(f"{source}: "):
            message = f"{source}: {message}"
        raise InputError(message) from error
