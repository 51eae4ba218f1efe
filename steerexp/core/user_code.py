"""Fingerprints of users' components: their source files plus their serialised object graph.

The source bytes cover every edit to a file. The object graph covers what the files do not show:
instance state, values assigned at run time, and code that was loaded before its file was edited.
Whatever cannot be serialised gets a random token, so an unknown case costs a recomputation.
"""

import copyreg
import dis
import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any
from uuid import uuid4

from steerexp.core.digests import digest
from steerexp.core.sources import compute_source_digest, is_installed
from steerexp.core.stored_names import get_stored_name

_LIBRARIES = {"steerexp", "torch", "transformers", "numpy", "scipy", "PIL"}  # keyed by name alone
_DYNAMIC_GLOBALS = {"eval", "exec", "globals", "__import__"}
_DYNAMIC_NAMES = {"import_module", "exec_module", "resolve_name", "run_module", "run_path"}
_STATELESS_TYPES = type(threading.Lock()), type(threading.RLock()), GetSetDescriptorType
_get_code_fields = attrgetter(
    "co_code", "co_consts", "co_names", "co_varnames", "co_exceptiontable"
)
_PROCESS_TOKEN = uuid4().hex


def compute_fingerprint(value: Any) -> str:
    """Return `Name#digest`. Values that can behave differently have different digests."""
    target = value.func if isinstance(value, partial) else value
    name = (target if isinstance(target, type | FunctionType) else type(target)).__qualname__
    return f"{name}#{_Hasher(_get_package(target)).hash_value(value)}"


def get_attributes(instance: object) -> dict[str, Any]:
    """Return the `__dict__` and slots of `instance`, without its cached properties."""
    state: Any = object.__getstate__(instance)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    return {
        name: value
        for name, value in {**(attributes or {}), **slots}.items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


class _Hasher:
    def __init__(self, package: str) -> None:
        self._plugin_packages = {package}  # traversed even if they are installed
        self._hashes: dict[int, tuple[object, str]] = {}  # holds each object, to keep its id

    def hash_value(self, value: Any, depth: int = 0) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, f"cycle {depth}"
            try:
                parts = [self.hash_value(part, depth + 1) for part in self._split_value(value)]
            except Exception:  # a user's `__reduce__` or import can raise anything
                parts = [uuid4().hex]
            is_set = type(value) in (set, frozenset)
            text = digest(type(value).__name__, sorted(parts) if is_set else parts)
            self._hashes[id(value)] = value, text
        return self._hashes[id(value)][1]

    def _split_value(self, value: Any) -> Any:
        """Return the parts of `value`: by the pickle protocol, unless that omits some."""
        match value:
            case _ if type(value) in (tuple, list, set, frozenset):
                return value
            case _ if type(value) in (dict, MappingProxyType):
                return list(value.items())
            case _ if type(value) is bytes:
                return [hashlib.sha256(value).hexdigest()]
            case Path() if value.is_file():
                with value.open("rb") as file:
                    return [str(value), hashlib.file_digest(file, "sha256").hexdigest()]
            case ModuleType() if self._is_library(value):
                return [value.__name__, _identify_source(value)]
            case ModuleType():
                members = {k: v for k, v in vars(value).items() if not k.startswith("__")}
                return [value.__name__, _identify_source(value), members]
            case type() | FunctionType():
                return list(self._split_definition(value))
            case CodeType():
                return _get_code_fields(value)
            case CellType():
                return [] if value == CellType() else [value.cell_contents]
            case MethodType() | staticmethod() | classmethod():
                return [value.__func__, getattr(value, "__self__", None)]
            case property():
                return [value.fget, value.fset]
            case _ if isinstance(value, _STATELESS_TYPES):
                return []
            case _ if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
                data = value.detach().cpu().contiguous().flatten().view(torch.uint8)
                content = hashlib.sha256(data.numpy()).hexdigest()
                return [type(value), value.dtype, *value.shape, content]
            case _ if _is_component(type(value)):
                is_nested = len(self._hashes) > 1  # the root's custom `key` may be the caller
                custom_key = is_nested and _has_custom_key(type(value)) and value.key
                return [type(value), sorted(get_attributes(value).items()), custom_key]
        reducer: Any = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a global, such as a cached function
            return [reduced, getattr(value, "__module__", None), get_attributes(value)]
        is_library = self._is_library(sys.modules.get(type(value).__module__))
        items = [list(iterator or ()) for iterator in reduced[3:5]]
        return [*reduced[:3], *items, is_library or (type(value), get_attributes(value))]

    def _split_definition(self, value: Any) -> Iterator[object]:
        """Yield a library's class or function by name, and any other by value."""
        if stored_name := get_stored_name(value):
            yield stored_name
            return
        if isinstance(value, type) and _is_component(value):
            self._plugin_packages.add(_get_package(value))
        module = sys.modules.get(value.__module__)
        yield value.__qualname__
        with suppress(AttributeError):
            if self._is_library(module) and attrgetter(value.__qualname__)(module) is value:
                yield module
                return
        if isinstance(value, type):
            yield from (_identify_source(module), type(value), value.__bases__)
            for name, member in list(vars(value).items()):
                is_code = callable(member) or hasattr(type(member), "__get__")
                if is_code or not name.startswith(("__", "_abc_")):
                    yield name, member
            return
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (value.__closure__, vars(value))
        name = value.__globals__.get("__name__", "")  # a decorator can overwrite `__module__`
        if not name.startswith("namedtuple_"):  # generated from the fields alone
            yield _identify_source(module := sys.modules.get(name))
            if not self._is_library(module):
                yield from _find_dependencies(value.__code__, value.__globals__)
                imported = [m for m in value.__globals__.values() if isinstance(m, ModuleType)]
                yield {_identify_source(m) for m in imported if not self._is_library(m)}

    def _is_library(self, module: ModuleType | None) -> bool:
        if module is None or module.__name__ == "__main__":
            return False
        is_plugin = module.__name__.partition(".")[0] in self._plugin_packages
        return _is_fixed(module) or (is_installed(module) and not is_plugin)


def _find_dependencies(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """Yield the globals that `code` reads and the modules that it imports, importing them now."""
    constants = []
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname == "LOAD_CONST":
            constants.append(name)
            if isinstance(name, CodeType):
                yield from _find_dependencies(name, namespace)
        elif instruction.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield __import__(name, namespace, None, constants[-1], constants[-2])
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield uuid4().hex if name in _DYNAMIC_GLOBALS else namespace.get(name)
    if _DYNAMIC_NAMES.intersection(code.co_names):
        yield uuid4().hex


def _identify_source(module: ModuleType | None) -> str:
    """Return the digest of the module's source, or a token that no other process has."""
    if module and _is_fixed(module):
        return ""
    return (module and compute_source_digest(module)) or f"{_PROCESS_TOKEN} {os.getpid()}"


def _is_fixed(module: ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    return package in _LIBRARIES or (package in sys.stdlib_module_names and is_installed(module))


def _is_component(cls: type) -> bool:
    return any(map(get_stored_name, cls.__mro__))


def _has_custom_key(cls: type) -> bool:
    return any("key" in vars(base) and not get_stored_name(base) for base in cls.__mro__)


def _get_package(value: object) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]
