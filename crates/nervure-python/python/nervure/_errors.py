"""The exceptions."""

import operator
from typing import SupportsIndex


class Error(Exception):
    """The base of Nervure's exceptions. The message is for people, and may be reworded."""

    node: str | None = None
    """The node at fault, if one is."""
    port: str | int | None = None
    """The name of the input or the output at fault, or its position if it has none."""

    def __str__(self) -> str:
        # `KeyError` would put the message in quotes.
        return Exception.__str__(self)


class FileError(Error, OSError):
    """A file couldn't be read or written. `__cause__` is the system's error, if there is one."""


class ModelError(Error):
    """The model is damaged, or contradicts itself."""


class UnsupportedError(Error, NotImplementedError):
    """The request may be valid, but needs something that Nervure or this CPU lacks."""


class InputError(Error, ValueError):
    """An array, an option or an edit doesn't fit."""


class UnknownKeyError(Error, KeyError):
    """Nothing has that name, position or id."""


class LimitError(Error):
    """A stated limit was passed, memory ran out, or a frozen model would have to compile."""


class InternalError(Error):
    """A bug in Nervure."""


_CLASSES: dict[str, type[Error]] = {
    "Io": FileError,
    "InvalidModel": ModelError,
    "Unsupported": UnsupportedError,
    "InvalidInput": InputError,
    "UnknownKey": UnknownKeyError,
    "Unplanned": LimitError,
    "Limit": LimitError,
}


def from_engine(
    kind: str,
    message: str,
    node: str | None,
    port: tuple[str | None, int] | None,
    cause: BaseException | None,
) -> Error:
    """The native module makes its exceptions with this."""
    error = _CLASSES.get(kind, Error)(message)
    error.node, error.__cause__ = node, cause
    if port is not None:
        name, position = port
        error.port = position if name is None else name
    return error


def unsigned(value: SupportsIndex, what: str) -> int:
    """Checks that a size, a seed or an id fits in 64 bits."""
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise InputError(f"{what} must be from 0 to 2**64 - 1, not {number}")
    return number


def signed(value: SupportsIndex, what: str) -> int:
    """Checks that an integer fits in 64 bits."""
    number = operator.index(value)
    if not -(1 << 63) <= number < 1 << 63:
        raise InputError(f"{what} must fit in an int64, and {number} doesn't")
    return number
