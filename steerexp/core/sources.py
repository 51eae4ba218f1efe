"""Digests of the source files of imported modules."""

import hashlib
import site
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError

_INSTALL_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_DIGESTS: dict[str, tuple[object, str]] = {}  # by module name, with the spec of that import


def is_installed(module: ModuleType) -> bool:
    """False for an editable install, whose files are outside site-packages."""
    location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    if location:
        return location.startswith(_INSTALL_DIRECTORIES)
    return module.__name__ in sys.builtin_module_names


def compute_source_digest(module: ModuleType) -> str | None:
    """Hash the module's file, or its whole package if installed, once per import.

    Returns None if the module has no readable source, as in a notebook.
    """
    directories: list[str] = []
    if is_installed(module):
        module = sys.modules.get(module.__name__.partition(".")[0], module)
        directories = getattr(module, "__path__", [])
    spec = module.__spec__ or module  # a reload replaces the spec
    if _DIGESTS.get(module.__name__, [None])[0] is not spec:
        files = [file for directory in directories for file in Path(directory).rglob("*.py")]
        if file := getattr(module, "__file__", None):
            files.append(Path(file))
        elif not hasattr(module, "__path__"):  # a namespace package needs no file
            return None
        try:
            hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)]
        except OSError:
            return None
        _DIGESTS[module.__name__] = spec, digest(hashes)
    return _DIGESTS[module.__name__][1]


def get_source_digests() -> dict[str, str | None]:
    """Return the digests of the imported modules that this process has used in keys."""
    names = _DIGESTS.keys() & sys.modules.keys() - {"__main__"}
    return {name: compute_source_digest(sys.modules[name]) for name in names}


def check_source_digests(expected: Mapping[str, str | None]) -> None:
    """Raise if this process imported other source than the one that gave `expected`."""
    for name in expected.keys() & sys.modules.keys():
        if compute_source_digest(sys.modules[name]) != expected[name]:
            raise SteerexpError(f"the module {name} changed after the sweep started: run it again")
