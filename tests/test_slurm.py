"""`--slurm`, against a real Slurm of one node that the tests start on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest

from nmtree.experiment import Study

pytestmark = pytest.mark.slow
PROFILE = """
extends = "demo"
datasets = ["nested_shapes"]
methods = ["chain", "nmtree"]
detected = false
seeds = 1
[settings]
scenes = 200
hidden_size = 8
epochs = {epochs}
{more}
"""


def until(condition, seconds=400):
    deadline = time.time() + seconds
    while not (found := condition()):
        assert time.time() < deadline
        time.sleep(0.2)
    return found


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    if os.geteuid() or not all(map(shutil.which, ["slurmctld", "slurmd", "munged"])):
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        settings = {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "AuthInfo": f"socket={folder}/socket,cred_expire=10",  # a requeue waits this long
            "SlurmUser": "root",
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": folder,
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "node.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "sched_interval=2",
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={os.cpu_count()}",
            "PartitionName": f"all Nodes={host} Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/key"], check=True)
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        daemons = [subprocess.Popen(["munged", "-F", "-f", f"--socket={folder}/socket", *files])]
        try:
            until((folder / "socket").exists, 30)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            until(lambda: slurm_says("sinfo", "-h", "-o", "%T") == ["idle"], 60)
            yield
        finally:
            slurm_says("scancel", "--me", "--signal=KILL", "--full")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def submit(folder, epochs=2, more="", options="timeout_min=20; cpus_per_task=1"):
    (folder / "small.toml").write_text(PROFILE.format(epochs=epochs, more=more))
    command = [sys.executable, "-m", "nmtree", "reproduce", "small.toml", "--slurm", options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=folder, text=True, **pipes)


def submitted(output):
    return [line for line in output.splitlines() if line.startswith("Submitted")]


def test_a_preempted_run_goes_on_and_a_second_command_submits_nothing(cluster, work, tmp_path):
    first = submit(tmp_path, epochs=40)
    until(lambda: list(work.glob("runs/*-nmtree-*/state.pt")))
    (job,) = [id for id in slurm_says("squeue", "-h", "-r", "-o", "%i") if id.endswith("_1")]
    slurm_says("scancel", "--signal=USR2", job)  # Slurm's warning before it takes the node back
    first.kill()  # as when the login shell is lost
    second = submit(tmp_path, epochs=40)
    output = second.communicate()[0]
    assert second.returncode == 0, output
    assert submitted(output) == []
    (log,) = work.glob(f"slurm/{job}_0_log.out")
    assert "resumes after epoch" in log.read_text()
    assert not list(work.rglob("lock*"))
    curves = Study(tmp_path / "small.toml").curves()
    assert curves.groupby("method").epoch.nunique().to_dict() == {"chain": 40, "nmtree": 40}
    table = pd.read_csv(tmp_path / "results/small/tables/table1.csv").query("n > 0")
    assert set(table.method) == {"chain", "nmtree"}


def test_a_failed_run_is_named_with_its_log_and_alone_submitted_again(cluster, work, tmp_path):
    diverging = '[[overrides]]\nmethods = ["chain"]\nlearning_rate = 1e38'
    first = submit(tmp_path, more=diverging)
    output = first.communicate()[0]
    assert first.returncode == 2 and len(submitted(output)) == 3, output
    complaint = output.splitlines()[-1]
    assert "-chain-" in complaint and "-nmtree-" not in complaint
    assert "diverged" in Path(complaint.split("(see ")[1].split(")")[0]).read_text()
    (again,) = submitted(submit(tmp_path, more=diverging).communicate()[0])
    assert "-chain-" in again


@pytest.mark.parametrize("options", ["timeout=5", "timeout_min=soon", "slurm_partition=none"])
def test_wrong_options_are_refused_in_a_line(cluster, work, tmp_path, options):
    refused = submit(tmp_path, options=options)
    output = refused.communicate()[0]
    assert refused.returncode == 2 and output.splitlines()[-1].startswith("nmtree: "), output
    assert "Traceback" not in output
