"""What sites, edits, combiners and estimators have in common: a key, and a form in YAML."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from steerexp.core.spelling import discard_user_key, settings_of, spell, spell_instance
from steerexp.core.stored_names import register_stored_name

__all__ = ["Named", "Piece", "spell"]

PieceT = TypeVar("PieceT")


@register_stored_name("steerexp.core.pieces:Piece")
class Piece:
    """A subclass keeps its settings as attributes, most easily as a frozen dataclass."""

    __pydantic_config__: ClassVar = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    @cached_property
    def key(self) -> str:
        """Pieces with equal keys share their work and their stored results.

        A built-in class omits settings at their default, so that a new setting orphans nothing.
        A user's class is keyed by `compute_fingerprint`: its source files and its state.
        """
        return spell_instance(self)

    def __setattr__(self, name: str, value: object) -> None:
        vars(self).pop("key", None)  # a piece that is changed must not find its earlier results
        super().__setattr__(name, value)


def build(base: type, given: object) -> Any:
    """From an instance, a class, a dotted path, or a mapping with `_target_` and settings."""
    settings = dict(given) if isinstance(given, Mapping) else {"_target_": given}
    target = settings.pop("_target_", None)
    if isinstance(target, str):
        try:
            target = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"{target} cannot be imported: {error}") from error
    try:
        if isinstance(target, type) and dataclasses.is_dataclass(target):
            target = TypeAdapter(target).validate_python(settings)
        elif isinstance(target, type):
            target = target(**settings)
        elif settings and callable(target):
            inspect.signature(target).bind_partial(**settings)
            target = partial(target, **settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except TypeError as error:
        raise ValueError(str(error)) from None
    if not isinstance(target, base):
        raise ValueError(f"it names no {base.__name__}")
    discard_user_key(target)
    return target


def as_settings(piece: Any) -> Any:
    """What `build` takes. A setting that YAML cannot hold, such as a tensor, is only spelt."""
    match piece:
        case None | int() | float() | str():
            return piece
        case tuple() | list():
            return [as_settings(item) for item in piece]
        case Mapping():
            return {name: as_settings(setting) for name, setting in piece.items()}
        case partial():
            target, settings = piece.func, piece.keywords
        case _ if inspect.isroutine(piece):
            target, settings = piece, {}
        case _ if dataclasses.is_dataclass(piece):  # with its defaults, which a table may show
            names = (field.name for field in dataclasses.fields(piece) if field.init)
            target, settings = type(piece), {name: getattr(piece, name) for name in names}
        case Piece():
            target, settings = type(piece), settings_of(piece)
        case _:
            return str(piece) if hasattr(piece, "__fspath__") else spell(piece)
    return {"_target_": f"{target.__module__}.{target.__qualname__}", **as_settings(settings)}


if TYPE_CHECKING:
    Named = Annotated[PieceT, ...]
else:

    class Named:
        """The type of a setting that names a piece: `edit: Named[Edit]`."""

        def __class_getitem__(cls, base: type[PieceT] | Callable) -> Any:
            kind = getattr(base, "__origin__", base)  # Callable[...] takes no isinstance
            validator = PlainValidator(partial(build, kind))
            return Annotated[object, validator, PlainSerializer(as_settings)]
