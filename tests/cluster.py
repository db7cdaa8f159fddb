"""A Ray cluster of two hosts. test_engines.py runs this file in a network namespace, which is the
head's. The second host gets another, and a firewall on each leaves only Ray's ports open."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from support import BLOBS, alive, distance, launch, rows_written, train, wait_until

from fl_ris.engines import processes
from fl_ris.engines.privacy import ray_environment

HEAD, SECOND = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
PORTS = {
    "node-manager-port": 6380,
    "object-manager-port": 6381,
    "runtime-env-agent-port": 6382,
    "dashboard-agent-grpc-port": 6383,
    "dashboard-agent-listen-port": 6384,
    "metrics-export-port": 6385,
    "min-worker-port": 6400,
    "max-worker-port": 6499,
}
FIREWALL = """table inet wall { chain input {
    type filter hook input priority 0; policy drop;
    iif lo accept; ct state established accept; tcp dport { 6379-6385, 6400-6499 } accept;
};}"""
IMPATIENCE = {  # Ray's own defaults take a minute to give a silent host up
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 4,
}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, text=True, **options)


@pytest.fixture
def second_host():
    """What puts a command on it."""
    assert [name for name, nic in psutil.net_if_stats().items() if nic.isup] == ["lo"]
    with subprocess.Popen(
        ["unshare", "-n", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        on_second = ["nsenter", "-n", "-t", str(holder.pid)]
        run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", holder.pid)
        for on_host, address in (([], HEAD), (on_second, SECOND)):
            steps = f"link set lo up\naddress add {address}/24 dev wire\nlink set wire up\n"
            run(*on_host, "ip", "-batch", "-", input=steps)
            run(*on_host, "nft", "-f", "-", input=FIREWALL)
        yield on_second


@pytest.fixture
def cluster(second_host):
    """The process of each host's Ray."""
    with processes.janitor() as cleaner:
        home, started = cleaner.folder, []
        variables = os.environ | ray_environment(home) | {"PYTHONUNBUFFERED": "1"}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"

        def start(on_host, address, *arguments):
            command = [*on_host, sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
            command += ["--num-cpus=1", "--object-store-memory=100000000", *arguments]
            command += [f"--node-ip-address={address}", *(f"--{k}={v}" for k, v in PORTS.items())]
            with (log := home / f"{address}.log").open("w") as file:
                started.append(
                    ray := psutil.Popen(command, env=variables, stdout=file, stderr=file)
                )
            wait_until(lambda: "will now block" in log.read_text() or ray.poll() is not None)
            assert ray.poll() is None, log.read_text()

        try:
            quiet = ["--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={home}"]
            start([], HEAD, "--head", *quiet, f"--system-config={json.dumps(IMPATIENCE)}")
            start(second_host, SECOND, f"--address={ADDRESS}")
            yield started
        finally:
            cleaner.watch(started)


def workers_of(node):
    return [p for p in alive(processes.family([node])) if "ray::Actor" in " ".join(p.cmdline())]


def test_two_hosts_give_locals_model_though_a_worker_and_then_a_host_are_lost(
    cluster, second_host, tmp_path
):
    with pytest.raises(subprocess.CalledProcessError):  # the firewall drops it, and refuses nothing
        probe = f"import socket; assert socket.socket().connect_ex(('{HEAD}', 7000))"
        run(*second_host, "timeout", 0.5, sys.executable, "-c", probe)

    on_cluster = ("--ray-address", ADDRESS, "--out")
    sweep = launch("sweep", "--task", BLOBS, "--seed", "0,1", "--rounds", 30, *on_cluster, tmp_path)
    assert sweep.wait(timeout=200) == 0, sweep.stdout.read()
    assert distance(tmp_path / "runs/0001", train(task=BLOBS, seed=1, rounds=30).model) == 0

    (head, second), rounds, out = cluster, 200, tmp_path / "run"
    job = launch("--rounds", rounds, *on_cluster, out)  # its replies go through Ray's object store
    try:
        wait_until(lambda: rows_written(out) > 10 or job.poll() is not None)
        assert [len(workers_of(node)) for node in (head, second)] == [1, 1]
        workers_of(head)[0].kill()
        before = rows_written(out)
        wait_until(lambda: rows_written(out) > before + 10)
        assert workers_of(second)
        run(*second_host, "ip", "link", "set", "wire", "down")  # so that it goes without a word
        processes.kill(processes.family([second]))
        assert rows_written(out) < rounds
        output = job.communicate(timeout=280)[0]
    finally:
        processes.kill(processes.family([job]))
    assert job.returncode == 0, output
    assert not (out / "faults.csv").exists()
    assert distance(out, train(rounds=rounds, nodes=2).model) == 0
