"""Operators' attributes."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from nervure._arrays import code_of
from nervure._errors import InputError, signed


def listed(attributes: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    """Each attribute's name, kind and value, for the native module. `None` leaves one out."""
    return [(name, *_typed(name, value)) for name, value in attributes.items() if value is not None]


def _typed(name: str, value: Any) -> tuple[str, Any]:
    what = f"attribute `{name}`"
    if isinstance(value, np.dtype | type):
        return "int", code_of(value)
    if isinstance(value, np.ndarray):
        return "tensor", value
    is_list = isinstance(value, list | tuple | range)
    items = value if is_list else [value]
    if all(isinstance(item, Integral | np.bool_) for item in items):
        kind, items = "int", [signed(int(item), what) for item in items]
    elif all(isinstance(item, Real) for item in items):
        kind = "float"
    elif all(isinstance(item, str) for item in items):
        kind = "text"
    else:
        raise InputError(f"{what} must be numbers, strings, a dtype or an array")
    return (f"{kind}s", list(items)) if is_list else (kind, items[0])
