"""A Ray cluster of two nodes. test_engines.py runs this file in a network namespace."""

import os
import sys
import time

import psutil
import pytest
from support import BLOBS, alive, distance, launch, rows_written, train, wait_until

from fl_ris.engines import processes
from fl_ris.engines.federation import free_port
from fl_ris.engines.privacy import ray_environment


@pytest.fixture
def cluster():
    """A head and a second Ray node on loopback. Gives the address and the second's process."""
    assert [name for name, nic in psutil.net_if_stats().items() if nic.isup] == ["lo"]
    with processes.janitor() as cleaner:
        home = cleaner.folder
        address, started = f"127.0.0.1:{free_port()}", []

        def start(*arguments):
            command = [
                sys.executable,
                "-m",
                "ray.scripts.scripts",
                "start",
                "--block",
                "--num-cpus=1",
                "--node-ip-address=127.0.0.1",
                "--min-worker-port=0",
                "--max-worker-port=0",
                "--object-store-memory=100000000",
            ]
            log = home / f"{len(started)}.log"
            with log.open("w") as file:
                variables = (
                    os.environ
                    | ray_environment(home)
                    | {"PYTHONUNBUFFERED": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
                )
                started.append(
                    psutil.Popen([*command, *arguments], env=variables, stdout=file, stderr=file)
                )
            wait_until(
                lambda: "will now block" in log.read_text() or started[-1].poll() is not None
            )
            assert started[-1].poll() is None, log.read_text()

        try:
            start(
                "--head",
                f"--port={address.split(':')[1]}",
                "--include-dashboard=false",
                "--disable-usage-stats",
                f"--temp-dir={home}",
            )
            start(f"--address={address}")
            yield address, started
        finally:
            cleaner.watch(started)


def workers_of(node):
    return [p for p in alive(processes.family([node])) if "ray::Actor" in " ".join(p.cmdline())]


def test_a_cluster_gives_locals_model_though_a_worker_and_then_a_node_are_killed(cluster, tmp_path):
    (address, (head, second)), rounds, out = cluster, 1500, tmp_path / "run"
    sweep = launch(
        "sweep",
        "--task",
        BLOBS,
        "--seed",
        "0,1",
        "--rounds",
        30,
        "--ray-address",
        address,
        "--out",
        tmp_path / "sweep",
    )
    assert sweep.wait(timeout=200) == 0, sweep.stdout.read()
    assert distance(tmp_path / "sweep/runs/0001", train(task=BLOBS, seed=1, rounds=30).model) == 0

    run = launch("--task", BLOBS, "--rounds", rounds, "--ray-address", address, "--out", out)
    try:
        wait_until(lambda: rows_written(out) > 10 or run.poll() is not None)
        assert [len(workers_of(node)) for node in (head, second)] == [1, 1]
        workers_of(head)[0].kill()
        time.sleep(0.2)
        before = rows_written(out)
        wait_until(lambda: rows_written(out) > before + 10)
        assert workers_of(second)
        processes.kill(processes.family([second]))
        assert rows_written(out) < rounds
        output = run.communicate(timeout=280)[0]
    finally:
        processes.kill(processes.family([run]))
    assert run.returncode == 0, output
    assert distance(out, train(task=BLOBS, rounds=rounds).model) < 1e-4
