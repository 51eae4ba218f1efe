"""A plan as JSON. Encoding fails unless decoding would restore the plan's exact state."""

import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from inspect import getmembers_static, ismemberdescriptor
from typing import Any

import torch

import steerexp.steering
from steerexp.core.errors import SteerexpError
from steerexp.core.pieces import Piece
from steerexp.core.stored_names import get_registered_class, get_stored_name
from steerexp.steering.vectors import Vector


def encode_value(value: Any, vectors: Sequence[Vector]) -> Any:
    """Return `value` as JSON. A vector becomes its index in `vectors`."""
    match value:
        case None | int() | float() | str() if not isinstance(value, Enum):
            return value
        case tuple() if type(value) is tuple:
            return [encode_value(item, vectors) for item in value]
        case list():
            return {"list": [encode_value(item, vectors) for item in value]}
        case Vector() if value in vectors:
            return {"vector": vectors.index(value)}
        case Piece() if stored_name := get_stored_name(type(value)):
            arguments = {
                name: tuple(argument) if isinstance(argument, list) else argument
                for name, argument in _get_arguments(value).items()
            }
            return {"piece": stored_name, "settings": _map_values(encode_value, arguments, vectors)}
        case Piece():
            return _encode_user_piece(value, vectors)
    description = " ".join(repr(value).split())
    raise SteerexpError(
        f"a setting's file holds numbers, text and pieces, but this plan has {description:.60}"
    )


def decode_value(encoded: Any, vectors: Sequence[Vector]) -> Any:
    if isinstance(encoded, list):
        return tuple(decode_value(item, vectors) for item in encoded)
    if not isinstance(encoded, dict):
        return encoded
    if "list" in encoded:
        return list(decode_value(encoded["list"], vectors))
    if "vector" in encoded:
        return vectors[encoded["vector"]]
    piece_class = _resolve_piece_class(encoded["piece"])
    if "attributes" in encoded:
        attributes = _map_values(decode_value, encoded["attributes"], vectors)
        return _restore_attributes(piece_class, attributes)
    arguments = _map_values(decode_value, encoded["settings"], vectors)
    if get_stored_name(piece_class):
        return piece_class(**arguments)
    return _construct_user_piece(piece_class, arguments)


def _encode_user_piece(piece: Piece, vectors: Sequence[Vector]) -> dict[str, Any]:
    """Store the constructor's arguments if they reproduce `piece`, and else its attributes."""
    piece_class = type(piece)
    name = f"{piece_class.__module__}:{piece_class.__qualname__}"
    if _find_piece_class(name) is not piece_class:
        raise SteerexpError(
            f"a setting's file refers to a class by name, but {name} does not resolve to this "
            "plan's class: define the class at the top level of a module"
        )
    # A user's constructor can raise anything for an argument that it has transformed before.
    with suppress(Exception):
        settings = _map_values(encode_value, _get_arguments(piece), vectors)
        encoded = {"piece": name, "settings": settings}
        if _has_equal_state(decode_value(encoded, vectors), piece):
            return encoded
    return {"piece": name, "attributes": _map_values(encode_value, _get_attributes(piece), vectors)}


def _construct_user_piece(piece_class: type[Piece], settings: dict[str, Any]) -> Piece:
    """`settings` were read from an instance, so its constructor may have transformed them."""
    if not is_dataclass(piece_class):
        return _restore_attributes(piece_class, settings)
    piece = piece_class(**settings)
    if _has_equal_state({name: getattr(piece, name) for name in settings}, settings):
        return piece
    if _get_attributes(piece).keys() - _get_arguments(piece).keys():
        raise SteerexpError(
            f"the constructor of {piece_class.__name__} transforms its arguments, and the setting "
            "file lacks the attributes that it derives from them: export the setting again"
        )
    return _restore_attributes(piece_class, _get_arguments(piece) | settings)


def _restore_attributes(piece_class: type[Piece], attributes: Mapping[str, Any]) -> Piece:
    """Create an instance without calling its constructor."""
    piece = object.__new__(piece_class)
    for name, value in attributes.items():
        object.__setattr__(piece, name, value)
    if unknown_names := attributes.keys() - _get_attributes(piece).keys():
        raise TypeError(f"{piece_class.__name__} cannot store {sorted(unknown_names)}")
    return piece


def _get_arguments(piece: Piece) -> dict[str, Any]:
    if is_dataclass(piece):
        return {field.name: getattr(piece, field.name) for field in fields(piece) if field.init}
    return _get_attributes(piece)


def _get_attributes(piece: Piece) -> dict[str, Any]:
    """Return the instance's `__dict__` and slots, without the values of cached properties."""
    members = dict(getmembers_static(type(piece)))
    slots = {
        name: getattr(piece, name)
        for name, member in members.items()
        if ismemberdescriptor(member) and hasattr(piece, name)
    }
    return {
        name: value
        for name, value in (vars(piece) | slots).items()
        if not isinstance(members.get(name), cached_property)
    }


def _has_equal_state(first: Any, second: Any) -> bool:
    """Compare by type and content, since a user's `__eq__` or `key` may omit attributes."""
    if first is second:
        return True
    match first:
        case float():  # JSON reads numpy.float64 as float
            return isinstance(second, float) and first.hex() == second.hex()
        case _ if type(first) is not type(second):
            return False
        case int() | str() | Vector():
            return first == second
        case Piece():
            return _has_equal_state(_get_attributes(first), _get_attributes(second))
        case dict():
            return first.keys() == second.keys() and all(
                _has_equal_state(value, second[name]) for name, value in first.items()
            )
        case tuple() | list():
            return len(first) == len(second) and all(map(_has_equal_state, first, second))
        case torch.Tensor():
            return first.dtype == second.dtype and first.cpu().equal(second.cpu())
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False


def _map_values(
    convert: Callable[[Any, Sequence[Vector]], Any],
    values: Mapping[str, Any],
    vectors: Sequence[Vector],
) -> dict[str, Any]:
    return {name: convert(value, vectors) for name, value in values.items()}


def _resolve_piece_class(name: str) -> type[Piece]:
    if piece_class := _find_piece_class(name):
        return piece_class
    module, _, class_name = name.partition(":")
    raise SteerexpError(
        f"the setting needs the piece {class_name} of {module}, which is not steerexp's: "
        "import that module before you load the file"
    )


def _find_piece_class(name: str) -> type[Piece] | None:
    """A file may come from anyone, so it can import no module and call nothing but a piece."""
    module, _, class_name = name.partition(":")
    _import_steering_modules()
    found = get_registered_class(name)
    if found is None and module in sys.modules:
        found = vars(sys.modules[module]).get(class_name)
    return found if isinstance(found, type) and issubclass(found, Piece) else None


@cache
def _import_steering_modules() -> None:
    """Register the built-in plan components, since a stored name is not an import path."""
    for module in pkgutil.walk_packages(steerexp.steering.__path__, "steerexp.steering."):
        import_module(module.name)
