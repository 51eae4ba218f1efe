"""The text of keys: stored names and settings for built-in components, a digest for the rest."""

from collections.abc import Mapping
from functools import cached_property
from inspect import ismemberdescriptor
from typing import Any

from steerexp.core.stored_names import get_stored_name
from steerexp.core.user_code import compute_fingerprint, get_attributes


def spell(value: Any) -> str:
    """Return the key of any value. An object that defines `key` supplies its own."""
    match value:
        case None | int() | float() | str() if not callable(value):
            return repr(value)
        case type() if stored_name := get_stored_name(value):
            return stored_name.partition(":")[2]
        case _ if _has_key(value):
            return value.key
        case _ if callable(value):  # even if it is also a named tuple
            return compute_fingerprint(value)
        case tuple() | list():
            return f"[{', '.join(map(spell, value))}]"
        case Mapping():
            return spell(list(value.items()))
    return compute_fingerprint(value)


def spell_instance(instance: object) -> str:
    """Return a built-in component as a call with its non-default settings, or a fingerprint."""
    if not get_stored_name(type(instance)):
        return compute_fingerprint(instance)
    for value in get_attributes(instance).values():
        for item in value if isinstance(value, tuple | list) else [value]:
            discard_user_key(item)
    settings = sorted(settings_of(instance).items())
    return f"{spell(type(instance))}({', '.join(f'{k}={spell(v)}' for k, v in settings)})"


def discard_user_key(value: object) -> None:
    """Discard a cached key that covers user code, whose state may have changed since."""
    is_cached = isinstance(getattr(type(value), "key", None), property | cached_property)
    state = getattr(value, "__dict__", {})
    if is_cached and (not get_stored_name(type(value)) or "#" in state.get("key", "")):
        state.pop("key", None)


def settings_of(instance: object) -> dict[str, Any]:
    """Return the attributes and slots of `instance` that are neither cached nor at a default."""
    attributes = get_attributes(instance).items()
    return {name: value for name, value in attributes if not _is_default(instance, name, value)}


def _is_default(instance: object, name: str, value: object) -> bool:
    default = getattr(type(instance), name, ...)
    if ismemberdescriptor(default):  # a slot replaces the class attribute of a dataclass field
        default = getattr(getattr(instance, "__dataclass_fields__", {}).get(name), "default", ...)
    if isinstance(value, int | float | str):
        return value == default
    is_comparable = isinstance(default, tuple) or _has_key(default)
    return value is default or (is_comparable and spell(value) == spell(default))


def _has_key(value: object) -> bool:
    return isinstance(getattr(type(value), "key", None), str | property | cached_property)
