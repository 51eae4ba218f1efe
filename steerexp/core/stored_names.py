"""The names of built-in classes in keys, digests and setting files.

A stored name has the form `module:Class`, but it is a constant and not an import path. It must
stay the same when its class is renamed or moved, or users lose their stored results.
"""

from collections.abc import Callable
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)

# Indexed by class, and not a class attribute, so that a subclass inherits no stored name.
_NAMES_BY_CLASS: dict[type, str] = {}
_CLASSES_BY_NAME: dict[str, type] = {}


def register_stored_name(name: str) -> Callable[[ClassT], ClassT]:
    """A class decorator. Keys contain only the part of `name` after the colon."""

    def register_class(cls: ClassT) -> ClassT:
        _NAMES_BY_CLASS[cls], _CLASSES_BY_NAME[name] = name, cls
        return cls

    return register_class


def get_stored_name(cls: type) -> str | None:
    """None for a class that declares no stored name, such as a user's subclass."""
    return _NAMES_BY_CLASS.get(cls)


def get_registered_class(name: str) -> type | None:
    """None if no imported module declares the stored name `name`."""
    return _CLASSES_BY_NAME.get(name)
