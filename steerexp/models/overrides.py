"""What a user's adapter changes in the built-in adapter that it subclasses."""

from collections.abc import Iterable

from steerexp.core.stored_names import get_stored_name
from steerexp.models.base import Model


def find_overridden_attributes(model: Model, names: Iterable[str]) -> list[str]:
    """Return those of `names` that a class outside steerexp defines for `model`."""
    adapter = type(model)
    built_in = next(base for base in adapter.__mro__ if get_stored_name(base))
    return [n for n in names if getattr(adapter, n, None) is not getattr(built_in, n, None)]
