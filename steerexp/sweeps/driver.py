"""A sweep: check every point, have workers fill the store, then read each result from it."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from steerexp.core.digests import digest
from steerexp.core.errors import SteerexpError
from steerexp.core.files import check_writable
from steerexp.core.groups import grouped
from steerexp.core.progress import console, progress
from steerexp.engine.jobs import Request
from steerexp.engine.kv_cache import CPU_CACHE_BYTES
from steerexp.experiment.config import OUTPUTS, Config
from steerexp.experiment.contents import FILES
from steerexp.experiment.folders import OutputFolder
from steerexp.experiment.outputs import check_cache, inputs_of
from steerexp.experiment.point import Point
from steerexp.experiment.results import Result, tracked, write_result
from steerexp.experiment.runner import Runner
from steerexp.experiment.session import Session
from steerexp.experiment.tracking import Record, log_runs
from steerexp.report.terminal import show
from steerexp.scoring.judge import JudgeError
from steerexp.stats.bootstrap import Scorer
from steerexp.sweeps.cluster import SweepSettings, connected, plan_workers
from steerexp.sweeps.points import Swept, describe, naming, raise_failures, warn_of_ignored
from steerexp.sweeps.summary import SweepRow, write_summary
from steerexp.sweeps.worker import Failures, Status, Work, Worker

Requests = Mapping[int, Sequence[Request]]  # by the number of the point


def run_sweep(
    points: Sequence[tuple[Swept, Config]], settings: SweepSettings | None = None
) -> list[SweepRow]:
    """Evaluate the points and write their files. A point that fails has an `error` in its row."""
    configs = [config for _, config in points]
    warn_of_ignored(configs)
    _check_folders(configs)
    session, checked = Session(), []
    for swept, config in points:
        with naming(swept):
            check_cache(config)
            # Without output_dir, the point's folder is named by its content.
            checked.append(session.point(config.model_copy(update={"output_dir": None})))

    sweep = _Sweep(checked, settings or SweepSettings())
    sweep.fill_store()
    results = sweep.results()

    names = [results[n].folder.name if n in results else None for n in range(len(points))]
    by_content = OUTPUTS / f"sweep-{digest([swept for swept, _ in points], names)[:8]}"
    folders = [config.output_dir or by_content.absolute() for config in configs]
    rows, scorer = [], Scorer()
    for n, (swept, _) in enumerate(points):
        if result := results.get(n):
            place = folders[n] / "points" / result.folder.name
            result = replace(result, folder=place, scorer=scorer)
        rows.append(SweepRow(swept, result, {}, sweep.failures.get(n)))
    folder = Path(os.path.commonpath(folders))
    rows = _write(rows, configs, folders, folder)
    _log(rows, configs, folder)
    return rows


def _check_folders(configs: Sequence[Config]) -> None:
    """`output_dir` may be swept too; the summary then goes into the folder that holds them all."""
    folders = {config.output_dir or OUTPUTS.absolute() / "sweep" for config in configs}
    for folder in folders:
        check_writable(folder / "points", "output_dir")
    if any(config.output_dir for config in configs):
        OutputFolder(Path(os.path.commonpath([*folders])), inputs_of(configs)).check(FILES["sweep"])


def _write(
    rows: Sequence[SweepRow], configs: Sequence[Config], folders: Sequence[Path], common: Path
) -> list[SweepRow]:
    """Each point's files and the summary. Returns the rows with their metrics."""
    inputs = inputs_of(configs)
    with ExitStack() as stack:
        stages = {
            folder: stack.enter_context(OutputFolder(folder, inputs).replacing())
            for folder in sorted({common, *folders})
        }
        rows = [_write_point(row, stages[to]) for row, to in zip(rows, folders, strict=True)]
        summary = write_summary(rows, stages[common])
        if all(row.error for row in rows):  # so that the earlier results stay
            raise_failures([(row.swept, row.error) for row in rows])
    show(summary.sections, common)
    return [replace(row, metrics={**row.metrics, **summary.overall.get(row, {})}) for row in rows]


def _write_point(row: SweepRow, stage: Path) -> SweepRow:
    if row.result is None:
        return row
    try:
        metrics = write_result(row.result, stage / "points" / row.result.folder.name)
    except JudgeError:
        raise  # every other point would be refused too
    except SteerexpError as error:
        return replace(row, result=None, error=str(error))
    return replace(row, metrics=metrics)


def _log(rows: Sequence[SweepRow], configs: Sequence[Config], folder: Path) -> None:
    def record(row: SweepRow, config: Config) -> Record:
        name = describe(row.swept) or folder.name
        if row.result is None:
            return Record(name, config.wandb, config.resolved(), {}, error=row.error)
        return replace(tracked(name, row.result, row.metrics), config=config.resolved())

    if records := [run for run in map(record, rows, configs) if run.settings.enabled]:
        log_runs(records, folder, group=folder.name)


class _Sweep:
    """Decides what is left to do, from the store and from what the workers report."""

    def __init__(self, points: Sequence[Point], settings: SweepSettings) -> None:
        self.failures: Failures = {}
        self._points, self._settings = points, settings
        self._crashed: set[int] = set()
        self._fatal: OSError | None = None
        self._times: dict[str, list[float]] = {}  # of each model's reports
        self._advance: Callable[[int], None] = lambda steps: None

    def fill_store(self) -> None:
        if not (self._calibrations() or self._missing(self._alive())):
            console.print("Every answer is stored already")
        elif self._settings.ray:
            self._run_on_ray()
        else:
            worker = Worker()
            for work in filter(None, self._queue(1)):
                worker.do(work, partial(self.update, work))
        if self._fatal:
            raise self._fatal

    def results(self) -> dict[int, Result]:
        for requests in self._missing(self._alive()).values():
            for n in requests:
                self.failures[n] = (
                    "its worker kept crashing (the log above has the cause)"
                    if n in self._crashed
                    else "its answers are not in cache_dir, which every node must share"
                )
        results = {}
        for n in self._alive():
            times = self._times.get(self._points[n].runner.model.digest, [0.0])
            results[n] = self._points[n].result(seconds=times[-1] - times[0])
        return results

    def update(self, work: Work, status: Status) -> None:
        self.failures = (status.failures or {}) | self.failures
        self._fatal = self._fatal or status.fatal
        if not work.is_calibration:
            self._times.setdefault(work.model_digest, []).append(time.perf_counter())
            self._advance(status.answered)

    def crashed(self, work: Work) -> None:
        self._crashed.update(work.requests)

    def _run_on_ray(self) -> None:
        models = {point.runner.model for point in self._points}
        may_use_gpus = any(model.spec.device != "cpu" for model in models)
        weights = max(
            sum(file.stat().st_size for file in model.checkpoint.weight_files) for model in models
        )
        # Half-precision files double in float32; then PyTorch itself, and the cache.
        bytes_each = 2 * weights + 2 * 2**30 + CPU_CACHE_BYTES
        with connected(self._settings) as nodes:
            from steerexp.sweeps.trials import run_trials

            workers = plan_workers(nodes, self._settings, may_use_gpus, bytes_each)
            console.print(
                f"{len(self._points)} points on Ray Tune; workers: {workers.number}, "
                f"each with {workers.cpus:g} CPUs and {workers.gpus:g} GPUs"
            )
            queue, shared = self._queue(workers.number), self._points[0].config.cache_dir
            try:
                run_trials(queue, self, workers, self._settings.retries, shared)
            finally:
                queue.close()  # ends the progress bar

    def _queue(self, num_workers: int) -> Generator[Work | None]:
        """The work in order. What follows a None waits for the end of all before it."""
        yield from self._calibrations()
        yield None
        for work in self._calibrations():
            lost = dict.fromkeys(work.requests, "its calibration kept crashing, or left no file")
            self.failures = lost | self.failures

        missing = self._missing(self._alive())
        distinct = {
            request
            for requests in missing.values()
            for listed in requests.values()
            for request in listed
        }
        with progress("Answering", len(distinct)) as self._advance:
            for runner, requests in missing.items():
                for shard in self._shards(requests, num_workers, runner.engine.batch_size):
                    yield from self._work(shard)
            yield None
            # A crash does not say which point caused it, so each of them gets a trial of its own.
            for requests in self._missing(self._crashed - self.failures.keys()).values():
                for n, listed in requests.items():
                    yield from self._work({n: listed})
            yield None

    def _alive(self) -> list[int]:
        return [n for n in range(len(self._points)) if n not in self.failures]

    def _calibrations(self) -> list[Work]:
        """Those that are not stored, once each."""
        needs = {n: needed for n in self._alive() if (needed := self._points[n].calibrator)}
        return [
            Work.of(self._points[members[0]], dict.fromkeys(members, ()), is_calibration=True)
            for members in grouped(needs, lambda n: needs[n].file).values()
            if not needs[members[0]].is_stored()
        ]

    def _missing(self, numbers: Iterable[int]) -> dict[Runner, Requests]:
        """The requests that have no stored response, for the points and models that have any."""
        wanted = {}
        for n in numbers:
            try:
                wanted[n] = self._points[n].requests()
            except SteerexpError as error:  # a calibration that gives no direction
                self.failures[n] = str(error)
        missing: dict[Runner, Requests] = {}
        for runner, members in grouped(wanted, lambda n: self._points[n].runner).items():
            key = runner.store.key
            shared = {
                key(request): request
                for request in runner.missing(j for n in members for j in wanted[n])
            }
            requests = {
                n: [shared[key(request)] for request in wanted[n] if key(request) in shared]
                for n in members
            }
            if shared:
                missing[runner] = {n: left for n, left in requests.items() if left}
        return missing

    def _shards(self, requests: Requests, num_workers: int, batch_size: int) -> Iterable[Requests]:
        """Deal out the media. More shards than workers even out the load, if batches stay full."""
        media = dict.fromkeys(request.media for listed in requests.values() for request in listed)
        turns = min(max(len(media) // (num_workers * batch_size), 1), 4) if num_workers > 1 else 1
        shard_of = dict(zip(media, cycle(range(self._settings.shards or num_workers * turns))))
        shards: dict[int, dict[int, list[Request]]] = {}
        for n, listed in requests.items():
            for shard, part in grouped(listed, lambda request: shard_of[request.media]).items():
                shards.setdefault(shard, {})[n] = part
        return shards.values()

    def _work(self, requests: Requests) -> Iterator[Work]:
        """Leaves out the points that have failed in the meantime."""
        alive = {n: listed for n, listed in requests.items() if n not in self.failures}
        if alive and not self._fatal:
            yield Work.of(self._points[min(alive)], alive)
