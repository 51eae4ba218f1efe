"""The shipped scripts on a real SLURM: one node on loopback, with two dummy GPUs."""

import os
import shutil
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from tests.sweeps.conftest import PATIENCE, REPOSITORY, finish, responses, stored, wait_for

HOST = socket.gethostname().partition(".")[0]

pytestmark = [
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="run .ci/install-slurm for SLURM"),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can start SLURM"),
]

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=200000 Gres=gpu:2
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir="/tmp")))  # short, for sockets
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")

        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = a.getsockname()[1], b.getsockname()[1]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(host=HOST, folder=folder, ports=ports))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        for n in range(2):
            os.mknod(folder / f"gpu{n}", stat.S_IFCHR | 0o600, os.makedev(1, 3 + 2 * n))
        (folder / "munge.key").write_bytes(os.urandom(128))

        def daemon(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        yield
        slurm("scancel", "--partition=gpu")
        wait_for(lambda: not slurm("squeue", "--noheader"))


def submit(*arguments):
    job = slurm(REPOSITORY / "slurm" / "submit", "--parsable", "--output=job.log", *arguments)
    assert job.isdigit()
    return job


def exit_status(job):
    def field(name):
        return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}")

    wait_for(lambda: field("State") in ("COMPLETED", "FAILED"))
    print(Path("job.log").read_text())
    return os.waitstatus_to_exitcode(int(field("exit_code")))


def test_a_run_gets_its_overrides_unchanged_and_survives_the_time_limit(point, undisturbed, seen):
    text = """say "it's $HOME" [a, b] `id`; *"""
    quoted = text.replace("'", "\\'")
    Path("hold").touch()
    job = submit("run", *point, f"calibration.prompt='{quoted}'")
    wait_for(lambda: seen("hold"))
    slurm("scancel", "--batch", "--signal=USR1", job)  # what --signal sends before the limit
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={job}") == "PENDING")
    assert len(stored()) == 8
    Path("hold").unlink()
    # SLURM would wait two minutes; in the same second, it would find the job's credential revoked.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+3")

    assert exit_status(job) == 0
    assert [load["gpus"] for load in seen("load")] == ["0", "0"]
    assert (len(seen("encode")), len(stored())) == (4, 16)
    assert responses()["steer", 1] == undisturbed["steer", 1]
    assert yaml.safe_load(Path("out/config.yaml").read_text())["calibration"]["prompt"] == text


def test_a_failed_run_fails_its_job(base):
    assert exit_status(submit("run", *base, "method=unheard_of")) == 1
    assert "unheard_of" in Path("job.log").read_text()


@pytest.mark.parametrize("script", ["sweep", "multinode"])
def test_a_sweep_sizes_ray_from_the_allocation(script, grid, undisturbed, seen):
    Path("meet").write_text("2")
    allocation = "--nodes=1", "--gres=gpu:2", "--cpus-per-task=2"
    assert exit_status(submit(*allocation, script, *grid, "model.device=auto")) == 0
    assert sorted((load["gpus"], load["threads"]) for load in seen("load")) == [("0", 1), ("1", 1)]
    assert responses() == undisturbed


def test_the_submitit_launcher_runs_a_job_for_each_point(steerexp, grid, undisturbed):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    points = "schedule.lambda=3e38,1,2", "hydra/launcher=submitit_slurm"
    output = finish(steerexp("-m", *grid, *points), 1)
    assert "1 of 3 points failed, at schedule.lambda=3e+38: logits are not finite" in output
    assert responses() == {("steer", n): undisturbed["steer", n] for n in (1, 2)}
