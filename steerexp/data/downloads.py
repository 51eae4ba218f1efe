"""Small files that a benchmark's authors publish, fetched once from a pinned address."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from steerexp.core.errors import SteerexpError
from steerexp.core.files import write_bytes
from steerexp.data.files import find


@dataclass(frozen=True)
class Annotations:
    """A folder of the authors' repository, which `benchmark.annotations` can stand in for."""

    owner: str  # the benchmark's name in print
    url: str
    sha256: Mapping[str, str]  # by a file's path in the folder

    def file(self, name: str, given: Path | None, near: Sequence[Path], cache_dir: Path) -> Path:
        """From the `given` folder, else from one of those `near` the questions, else fetched."""
        if given:
            return find(given, name, Path(name).name, f"*/{name}")
        for folder in near:
            for file in folder / name, folder / Path(name).name:
                if file.is_file():
                    return file
        return download(
            f"{self.url}/{name}",
            self.sha256[name],
            cache_dir / self.owner.lower() / name,
            f"{self.owner}'s {name}",
            "set benchmark.annotations to the folder that holds it",
        )


def download(url: str, sha256: str, file: Path, what: str, advice: str) -> Path:
    """`file`, fetched unless it has this hash already. `advice` says how to use a copy instead."""
    if file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == sha256:
        return file
    import httpx2

    try:
        reply = httpx2.get(url, timeout=30, follow_redirects=True)
        reply.raise_for_status()
        if hashlib.sha256(reply.content).hexdigest() == sha256:
            return write_bytes(file, reply.content)
        cause = "its hash differs"
    except httpx2.HTTPError as error:
        cause = type(error).__name__
    raise SteerexpError(f"cannot download {what} ({cause}); fetch {url} and {advice}")
