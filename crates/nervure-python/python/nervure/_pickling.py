"""The version of Nervure's pickles. Every later release must read what this one writes.

An object's state is a dictionary with a `version`. Its other values are built-in types, NumPy's
arrays and Nervure's public classes. Each class's `__getstate__` shows its fields.
"""

from typing import Any, TypeAlias

from nervure._errors import UnsupportedError

State: TypeAlias = dict[str, Any]

VERSION = 1


def versioned(**fields: object) -> State:
    return {"version": VERSION, **fields}


def check_version(state: State) -> None:
    if state["version"] > VERSION:
        raise UnsupportedError(
            f"the pickle has version {state['version']}, and this release reads up to {VERSION}"
        )
