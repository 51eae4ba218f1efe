"""Sweeps on real Ray, each in a process of its own. The GPUs are declared, not real."""

import os
import re
import secrets
import shutil
import signal
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from threading import Thread

import psutil
import pytest

from steerexp.core.errors import SteerexpError
from steerexp.sweeps.cluster import SweepSettings, plan_workers, usable_gpus
from tests.sweeps.conftest import (
    IN_PROCESS,
    finish,
    responses,
    stored,
    table,
    wait_for,
)

GB = 2**30


@pytest.mark.parametrize(
    ("nodes", "settings", "workers"),
    [
        ([{"CPU": 2}], {}, (1, 2, 0)),
        ([{"CPU": 2}], {"cpus_per_trial": 1}, (2, 1, 0)),
        ([{"CPU": 32}], {}, (8, 4, 0)),
        ([{"CPU": 32, "memory": 25 * GB}], {}, (2, 16, 0)),
        ([{"CPU": 18, "GPU": 4}], {}, (4, 4, 1)),
        ([{"CPU": 16, "GPU": 4}], {"gpus_per_trial": 2}, (2, 8, 2)),
        ([{"CPU": 16, "GPU": 1}], {"gpus_per_trial": 0.5}, (2, 8, 0.5)),
        ([{"CPU": 2, "GPU": 4}], {}, (4, 0.125, 1)),
        ([{"CPU": 4}, {"CPU": 16, "GPU": 2}, {"CPU": 8, "GPU": 2}, {}], {}, (4, 4, 1)),
    ],
)
def test_workers_fill_the_cluster_and_no_more(nodes, settings, workers):
    nodes = [{"memory": 500 * GB, **node} for node in nodes]
    assert plan_workers(nodes, SweepSettings(**settings), True, 10 * GB) == workers


def test_a_trial_that_fits_no_node_is_refused_rather_than_left_waiting():
    with pytest.raises(SteerexpError, match="no node has"):
        plan_workers([{"CPU": 8, "GPU": 1}] * 2, SweepSettings(gpus_per_trial=2), True, GB)


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        (None, 4),
        ("1,3", 2),
        ("0,1,2,3,4", 4),
        ("GPU-8f6,MIG-2c1,", 2),
        ("0,-1,2", 1),
        ("", 0),
        ("NoDevFiles", 0),
    ],
)
def test_only_the_visible_gpus_of_an_allocation_count(monkeypatch, visible, gpus):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert usable_gpus(4) == gpus


@pytest.mark.parametrize(("switch", "expected"), [("0", "True"), ("1", "False")])
def test_ray_tells_whether_it_will_stay_on_loopback(start, switch, expected):
    code = "from steerexp.sweeps.cluster import ray_stays_on_loopback as stays; print(stays())"
    variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": switch}
    assert finish(start(sys.executable, "-c", code, env=variables)).split()[-1] == expected


def test_each_visible_gpu_gets_a_worker_that_keeps_its_model(steerexp, cli, base, seen):
    points = [*base, "model.device=auto", "method=steer", "calibration.embedded=true"]
    points += ["schedule.lambda=1,2"]
    cli(*IN_PROCESS, *points, "cache_dir=calm-cache", "output_dir=calm")
    encoded = len(seen("encode"))
    Path("events.jsonl").unlink()

    sizes = "hydra.sweeper.cpus=2", "hydra.sweeper.shards=4"
    variables = os.environ | {"SLURM_GPUS_ON_NODE": "4", "CUDA_VISIBLE_DEVICES": "1,3"}
    Path("meet").write_text("2")
    process = steerexp("-m", *points, *sizes, "calibration.max_new_tokens=64,63", env=variables)
    finish(process)
    loads = seen("load")
    assert sorted((load["gpus"], load["threads"]) for load in loads) == [("1", 1), ("3", 1)]
    assert process.pid not in {load["pid"] for load in loads}
    assert len(seen("encode")) == 2 * encoded - 4  # two calibrations, and each image once
    assert set(stored()) >= set(stored("calm-cache"))


def test_a_killed_worker_is_replaced(steerexp, grid, undisturbed, seen):
    Path("die").touch()
    finish(steerexp("-m", *grid, "hydra.sweeper.cpus=1"))
    assert (len(seen("load")), len(seen("encode")), len(stored())) == (2, 4, 32)
    assert responses() == undisturbed


def test_a_point_that_kills_its_workers_is_named_and_the_other_finishes(steerexp, base):
    Path("crash").touch()
    settings = "hydra.sweeper.cpus=1", "hydra.sweeper.retries=0"
    output = finish(steerexp("-m", *base, "decoding.max_new_tokens=2,8", *settings), 1)
    assert "1 of 2 points failed, at decoding.max_new_tokens=8: its worker kept" in output
    assert [row["decoding.max_new_tokens"] for row in table() if not row["error"]] == ["2"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_driver_leaves_no_process_and_resumes(
    steerexp, cli, grid, undisturbed, seen, stop
):
    Path("hold").touch()
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    driver = steerexp(
        "-m", *grid, "hydra.sweeper.cpus=1", start_new_session=True, preexec_fn=heeding
    )
    wait_for(lambda: seen("hold"))
    family = driver.children(recursive=True)
    scratch = Path(psutil.Process(seen("hold")[0]["pid"]).environ()["HOME"])
    if stop == signal.SIGINT:
        os.killpg(driver.pid, stop)  # as a terminal does
        output = finish(driver, 130)
        assert "The same command will go on" in output
        assert "Traceback" not in output
        assert not scratch.exists()
    else:
        driver.kill()
        driver.wait()
        for member in family:  # these two take a minute to notice
            if is_running(member) and member.name().startswith(("ray::Dashb", "ray::Runti")):
                member.kill()
    wait_for(lambda: not any(map(is_running, family)))
    shutil.rmtree(scratch, ignore_errors=True)

    Path("hold").unlink()
    cli(*IN_PROCESS, *grid)
    assert (len(seen("encode")), len(stored())) == (4, 32)
    assert responses() == undisturbed


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_local_sweep_with_offline_wandb_stays_on_loopback(start, base, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    strace = "strace -f --seccomp-bpf -e trace=connect,bind,sendto,sendmsg,sendmmsg -o calls"
    sweep = "-m", *base, "seed=0,1", "wandb.enabled=true", "hydra.sweeper.cpus=1"
    finish(start(*strace.split(), sys.executable, "-m", "steerexp", *sweep))
    calls = Path("calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in calls


TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
cluster.add_node()
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_sweep_joins_a_cluster_of_two_nodes(
    start, steerexp, grid, undisturbed, seen, monkeypatch
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Such a cluster sends one usage report even with usage statistics off, so it goes to us.
    reports = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    with reports, TemporaryDirectory(dir="/tmp") as home:
        Thread(target=reports.handle_request, daemon=True).start()
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        private = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{reports.server_port}",
        }
        cluster = start(sys.executable, "-c", TWO_NODES, env=os.environ | private, stdin=PIPE)
        address = next(line.split()[1] for line in cluster.stdout if line.startswith("address"))
        Path("meet").write_text("2")
        finish(steerexp("-m", *grid, f"hydra.sweeper.address={address}", "hydra.sweeper.nodes=2"))
        finish(cluster)
    assert len({load["node"] for load in seen("load")}) == 2
    assert responses() == undisturbed
