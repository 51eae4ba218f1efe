"""Starting or joining Ray, and sharing its nodes among workers.

Ray reads some variables as it is imported, so nothing imports it before `connected` does.
"""

import logging
import os
import re
import secrets
import signal
import site
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from steerexp.core.environment import environment
from steerexp.core.errors import SteerexpError
from steerexp.core.settings import Settings

Node = Mapping[str, float]  # Ray's resources: CPU, GPU, memory

CPUS_PER_WORKER = 4  # without GPUs; one forward pass gains little from more threads
WAIT_SECONDS = 300  # for the nodes of a cluster that is starting

_TOKEN = secrets.token_hex(32)  # a process reads Ray's token once, so all its clusters share one


class SweepSettings(Settings):
    """The keys of conf/hydra/sweeper/tune.yaml."""

    max_points: PositiveInt = 2000
    skip_undefined: bool = False
    ray: bool = True
    address: str | None = None
    nodes: PositiveInt = 1
    cpus: PositiveInt | None = None
    gpus: NonNegativeInt | None = None
    gpus_per_trial: NonNegativeFloat | None = None
    cpus_per_trial: PositiveInt | None = None
    shards: PositiveInt | None = None
    retries: NonNegativeInt = 2


class Workers(NamedTuple):
    number: int
    cpus: float  # of each
    gpus: float


def plan_workers(
    nodes: Sequence[Node], settings: SweepSettings, may_use_gpus: bool, bytes_each: float
) -> Workers:
    """One worker for each GPU; or else as many as a node's cores and memory are good for."""
    gpus = settings.gpus_per_trial
    if gpus is None:
        gpus = int(may_use_gpus and any(node.get("GPU") for node in nodes))

    def room(node: Node) -> float:
        if gpus:
            return node.get("GPU", 0) // gpus
        if settings.cpus_per_trial:
            return node["CPU"]
        return max(1, min(node["CPU"] // CPUS_PER_WORKER, node["memory"] // bytes_each))

    usable = [node for node in nodes if node.get("CPU") and room(node)]
    # Ray takes whole CPUs, or a fraction of one.
    shares = [node["CPU"] // room(node) or 2 ** -(int(room(node)).bit_length()) for node in usable]
    cpus = settings.cpus_per_trial or min(shares, default=1)
    if not (number := sum(min(room(node), node["CPU"] // cpus) for node in usable)):
        raise SteerexpError(
            f"no node has {cpus:g} CPUs and {gpus:g} GPUs for one trial: "
            "lower hydra.sweeper.cpus_per_trial or hydra.sweeper.gpus_per_trial"
        )
    return Workers(int(number), cpus, gpus)


def usable_gpus(allocated: int) -> int:
    """Those of the allocated GPUs that CUDA_VISIBLE_DEVICES shows. Ray refuses to count more."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return allocated
    # CUDA reads the list up to its first entry that is no device, such as -1 or NoDevFiles.
    devices = takewhile(re.compile(r"\s*(\d|GPU-|MIG-)").match, visible.split(","))
    return min(allocated, len(list(devices)))


@contextmanager
def connected(settings: SweepSettings) -> Iterator[list[Node]]:
    """Yields the cluster's nodes. A cluster that this starts ends with the block."""
    with ExitStack() as stack:
        stack.enter_context(environment(RAY_USAGE_STATS_ENABLED="0"))
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if settings.address:
            _join(stack, settings.address)
        else:
            _start(stack, settings)
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        yield _nodes(settings.nodes if settings.address else 1)


def _join(stack: ExitStack, address: str) -> None:
    import ray

    try:
        _init(stack, address=address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise SteerexpError(
            f"cannot join Ray at hydra.sweeper.address={address}: {error}"
        ) from error


def _start(stack: ExitStack, settings: SweepSettings) -> None:
    """A cluster on this machine that listens on loopback and contacts nothing else."""
    from huggingface_hub.constants import HF_HOME
    from joblib import cpu_count

    # Not TMPDIR, which can be too long for the paths of Ray's sockets.
    scratch = TemporaryDirectory(
        prefix="steerexp-", dir=os.environ.get("RAY_TMPDIR", "/tmp"), ignore_cleanup_errors=True
    )
    home = stack.enter_context(scratch)
    # Even with usage statistics off, Ray asks the clouds' metadata servers unless it finds this.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # it holds for Linux too
    stack.enter_context(environment(**on_loopback, RAY_AUTH_TOKEN=_TOKEN, RAY_TMPDIR=home))
    if not ray_stays_on_loopback():
        raise SteerexpError(
            "Ray is already imported and would listen beyond this machine: "
            "set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it"
        )
    with environment(HOME=home, HF_HOME=HF_HOME, PYTHONUSERBASE=site.getuserbase()):
        _init(
            stack,
            address="local",
            num_cpus=settings.cpus or cpu_count(only_physical_cores=True),
            num_gpus=settings.gpus and usable_gpus(settings.gpus),
            include_dashboard=False,
        )


def ray_stays_on_loopback() -> bool:
    """Ray decides as it is imported, and has no public way to tell what it decided."""
    from ray._private.ray_constants import ENABLE_RAY_CLUSTER

    return not ENABLE_RAY_CLUSTER


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    stack.callback(ray.shutdown)
    ray.init(logging_level=logging.ERROR, **options)


def _nodes(least: int) -> list[Node]:
    import ray

    deadline = time.monotonic() + WAIT_SECONDS
    while len(nodes := [node["Resources"] for node in ray.nodes() if node["Alive"]]) < least:
        if time.monotonic() > deadline:
            raise SteerexpError(f"{len(nodes)} of {least} Ray nodes came up in {WAIT_SECONDS} s")
        time.sleep(0.5)
    return nodes
