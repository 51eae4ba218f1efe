"""An output folder: one run's files, among others that steerexp leaves alone.

A run writes into a staging folder, and its files then take the place of the earlier run's. A
manifest holds the hash of each. Only a file that still has that hash, and that the new run does
not read, is ever replaced or deleted. An artifact is never deleted: it stays, or moves to a backup
directory when the new run writes another under its name.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.files import check_writable, remove_empty, translate_io_errors, write_text
from steerexp.core.progress import console
from steerexp.experiment.artifacts import (
    compute_content_digest,
    find_artifacts,
    find_calibration_configs,
    find_superseded_artifacts,
)
from steerexp.experiment.contents import unrecorded_files

STATE = ".steerexp"  # the subfolder with the manifest, the lock and the staging folder
MANIFEST_VERSION = 1

Hashes = dict[Path, str]


class OutputFolder:
    def __init__(self, path: Path, inputs: Mapping[Path, str] | None = None) -> None:
        """`inputs` are the files and folders that the run reads, each with its setting's key."""
        self.path = path
        self._inputs = {source.resolve(): key for source, key in (inputs or {}).items()}
        self._state = path / STATE
        self._manifest = self._state / "manifest.json"
        self._stage = self._state / "stage"
        self._jobs = self._state / "jobs"

    def check(self, names: Iterable[str]) -> None:
        """Before the work: refuse unless files with these names could be written."""
        files = [self.path / name for name in names]
        check_writable(self._state, "output_dir")
        earlier = self._earlier_files()
        for folder in {self.path, *(file.parent for file in [*files, *earlier])}:
            check_writable(folder, "output_dir")
        self._refuse_clashes(files, earlier)

    def files(self) -> set[Path]:
        """Those that steerexp wrote here, and that have not changed since."""
        return set(self._earlier_files())

    def holds(self, files: Iterable[Path]) -> bool:
        """Whether any of these belongs to the earlier run."""
        return not {file.resolve() for file in self.files()}.isdisjoint(
            file.resolve() for file in files
        )

    @contextmanager
    def replacing(
        self, spared_jobs: Collection[Path] = (), only: str | None = None
    ) -> Iterator[Path]:
        """Gives an empty folder, whose files replace the earlier run's when the block ends.

        What a failed run wrote, such as answers that could not be scored, is kept only if it
        replaces nothing. `spared_jobs` are the folders of this run's own jobs. An export passes
        the pattern `only`: an earlier file then stays unless it matches or is written again, and
        nothing is kept after a failure.
        """
        created = [path for path in (self._state, *self._state.parents) if not path.exists()]
        self._state.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._state / "lock"):
                shutil.rmtree(self._stage, ignore_errors=True)  # a killed run's
                self._stage.mkdir()
                try:
                    with translate_io_errors(self.path):
                        yield self._stage
                except SteerexpError:
                    if not only and any(self._stage.iterdir()) and not self._earlier_files():
                        self._commit(spared_jobs, only)
                    raise
                else:
                    self._commit(spared_jobs, only)
                finally:
                    shutil.rmtree(self._stage, ignore_errors=True)
        finally:
            if not self._manifest.exists():
                (self._state / "lock").unlink(missing_ok=True)
                remove_empty(created)

    def add_job(self, name: str) -> None:
        """Count a subfolder, which a launcher's job fills by itself, as part of this run."""
        self._jobs.mkdir(parents=True, exist_ok=True)
        (self._jobs / name).touch()

    def _commit(self, spared_jobs: Collection[Path], only: str | None) -> None:
        """Whatever needs room on the disk comes before anything is deleted."""
        staged = {self.path / file.relative_to(self._stage): file for file in _walk(self._stage)}
        new = {target: _hash(file) for target, file in staged.items()}
        earlier = self._earlier_files(spared_jobs)
        artifacts, calibration_configs = find_artifacts(earlier), find_calibration_configs(earlier)
        displaced = self._find_displaced_artifacts(artifacts, earlier, staged)
        retained = artifacts | calibration_configs
        replaceable = displaced | {
            file
            for file in earlier
            if not self._input_key(file)
            and (file in new or (file not in retained and (not only or file.match(only))))
        }
        unarchived = set() if self._manifest.exists() else replaceable & unrecorded_files(self.path)
        changed = [file for file in new if file in replaceable or _hash(file) != new[file]]
        self._refuse_clashes([*changed, *displaced], earlier)
        written = {file: new[file] for file in changed}
        kept = {file: earlier[file] for file in earlier.keys() - replaceable}

        self._archive(unarchived)
        # Until the last file has moved, either version of each is known as ours.
        self._write_manifest(self._manifest, earlier, written)
        final = self._write_manifest(self._state / "next.json", kept | written)
        for file in written:
            file.parent.mkdir(parents=True, exist_ok=True)

        self._back_up(displaced, calibration_configs & replaceable)
        # metrics.json marks a whole run, so it leaves first and arrives last.
        for file in sorted(replaceable - artifacts, key=lambda file: file.name != "metrics.json"):
            file.unlink()
        for file in sorted(written, key=lambda file: file.name == "metrics.json"):
            shutil.move(staged[file], file)
        for job in self._job_folders(spared_jobs):
            if not any(file.is_relative_to(job.path) for file in kept):
                job._forget()
                (self._jobs / job.path.name).unlink()
        parents = (file.relative_to(self.path).parents[:-1] for file in replaceable)
        remove_empty([self._jobs, *(self.path / name for names in parents for name in names)])
        final.replace(self._manifest)

    def _find_displaced_artifacts(
        self, artifacts: set[Path], earlier: Hashes, staged: Mapping[Path, Path]
    ) -> set[Path]:
        """Return the artifacts to back up. Writing an identical artifact again displaces none."""

        def is_rewritten(file: Path) -> bool:
            if file not in staged or not file.is_file():
                return False
            return compute_content_digest(file) == compute_content_digest(staged[file])

        overwritten = artifacts.intersection(staged)
        superseded = find_superseded_artifacts(self.path, earlier, staged)
        displaced = {file for file in overwritten - superseded if not is_rewritten(file)}
        return displaced if all(map(is_rewritten, superseded)) else displaced | superseded

    def _back_up(self, artifacts: Collection[Path], configs: Collection[Path]) -> None:
        """Move `artifacts` to a new subdirectory outside the manifest, and copy `configs` there."""
        if not artifacts:
            return
        backup = self.path / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        for file in *configs, *artifacts:
            target = backup / file.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            if file in artifacts:
                shutil.move(file, target)
            else:
                shutil.copyfile(file, target)
        names = sorted(file.relative_to(self.path) for file in artifacts)
        console.print(f"Moved the earlier {listing(names, 3)} to {backup}")

    def _refuse_clashes(self, files: Iterable[Path], earlier: Hashes) -> None:
        foreign = []
        for file in files:
            obstacle = next(path for path in (file, *file.parents) if os.path.lexists(path))
            if obstacle != file and obstacle.is_dir():
                continue
            if key := self._input_key(obstacle):
                raise SteerexpError(
                    f"the results would overwrite {obstacle}, which this run reads as {key}: "
                    "choose another output_dir"
                )
            if obstacle != file or file not in earlier:
                foreign.append(obstacle.relative_to(self.path))
        if foreign:
            raise SteerexpError(
                f"the results would overwrite {listing(dict.fromkeys(foreign))} in {self.path}, "
                "which steerexp did not write or which changed since: "
                "move that away, or choose another output_dir"
            )

    def _input_key(self, file: Path) -> str | None:
        """A folder that holds the output folder, such as `benchmark.root=.`, protects nothing."""
        file, root = file.resolve(), self.path.resolve()
        sources = (path for path in (file, *file.parents) if not root.is_relative_to(path))
        return next((self._inputs[path] for path in sources if path in self._inputs), None)

    def _earlier_files(self, spared_jobs: Collection[Path] = ()) -> Hashes:
        """The files that steerexp wrote here, and that are still as it wrote them."""
        if self._manifest.exists():
            recorded = self._read_manifest()
            found = {file: _hash(file) for file in recorded}
            files = {file: found[file] for file in recorded if found[file] in recorded[file]}
        else:
            files = {file: _hash(file) for file in unrecorded_files(self.path)}
        for job in self._job_folders(spared_jobs):
            files |= job._earlier_files()
        return {
            file: sha256
            for file, sha256 in files.items()
            if sha256 and self.path / file.relative_to(self.path).parts[0] not in spared_jobs
        }

    def _job_folders(self, spared: Collection[Path]) -> list["OutputFolder"]:
        paths = (self.path / marker.name for marker in self._jobs.glob("*"))
        return [OutputFolder(path) for path in paths if path not in spared]

    def _forget(self) -> None:
        for name in "manifest.json", "lock":
            (self._state / name).unlink(missing_ok=True)
        remove_empty([self._state, self.path])

    def _archive(self, files: Collection[Path]) -> None:
        """No hash says whether these were edited, so a copy stays."""
        if files:
            with zipfile.ZipFile(
                self._state / f"replaced-{uuid.uuid4().hex[:8]}.zip",
                "x",
                zipfile.ZIP_DEFLATED,
                strict_timestamps=False,
            ) as archive:
                for file in files:
                    archive.write(file, file.relative_to(self.path))

    def _read_manifest(self) -> dict[Path, list[str]]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if (version := manifest["format_version"]) > MANIFEST_VERSION:
                raise SteerexpError(f"{self._manifest} has format {version}: upgrade steerexp")
            names = {Path(name): list(hashes) for name, hashes in manifest["files"].items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}  # then no file is known to be ours
        # A folder may come from someone else, and its manifest must not reach outside it.
        root = self.path.resolve()
        return {
            self.path / name: hashes
            for name, hashes in names.items()
            if not name.is_absolute() and (root / name).resolve().is_relative_to(root)
        }

    def _write_manifest(self, path: Path, *versions: Hashes) -> Path:
        files: dict[str, list[str]] = {}
        for hashes in versions:
            for file, sha256 in sorted(hashes.items()):
                files.setdefault(file.relative_to(self.path).as_posix(), []).append(sha256)
        manifest = {"format_version": MANIFEST_VERSION, "files": files}
        return write_text(path, json.dumps(manifest, indent=1) + "\n")


def _walk(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]


def _hash(file: Path) -> str:
    """Of a link, where it points; empty for what is no file."""
    if file.is_symlink():
        return f"link to {file.readlink()}"
    if not file.is_file():
        return ""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
