"""Users' machines and processes: shared, limited, without Ray, and left as they were."""

# ruff: noqa: NPY002
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import psutil
import pytest
import torch
from flwr.supercore.task_identity import TaskIdentity
from support import BLOBS, EXAMPLES, PLUGINS, ROOT, distance, random_updates, train

import fl_ris
from fl_ris.engines.federation import HOST, federation
from fl_ris.engines.privacy import ray_environment
from fl_ris.engines.processes import janitor
from fl_ris.engines.ray_session import ray_session
from fl_ris.server import Training
from fl_ris.system import cgroups, machine

SPIRALS = f"{EXAMPLES}/my_task.py:Spirals"


def process_state():
    cudnn = torch.backends.cudnn
    return {
        "generators": (
            torch.get_rng_state().tolist(),
            str(np.random.get_state()),
            random.getstate(),
        ),
        "flags": (cudnn.allow_tf32, cudnn.deterministic, torch.get_num_threads()),
        "environment": dict(os.environ),
        "identity": TaskIdentity._run_id,
        "files": psutil.Process().num_fds(),
    }


def test_our_ray_admits_nobody_else_lies_in_tmpdir_and_leaves_the_process_as_it_was(
    tmp_path, monkeypatch
):
    (scratch := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    join = "import sys, ray._raylet as r; r.GcsClient(sys.argv[1]).get_all_node_info(timeout=5)"
    before, augmented = process_state(), {"task": "test_models:Augmented", "local_steps": 2}
    earlier = set(psutil.Process().children())  # of other tests; they may end meanwhile
    with ray_session(None):
        (folder,) = scratch.glob("fl-ris-*")
        assert folder.stat().st_mode & 0o077 == 0
        assert list(folder.glob("ray/session_*/sockets/raylet"))
        family = psutil.Process().children(recursive=True)
        (raylet,) = (process for process in family if process.name() == "raylet")
        address = re.search(r"--gcs-address=(127\.0\.0\.1:\d+)", " ".join(raylet.cmdline()))[1]
        secret = raylet.environ()["RAY_AUTH_TOKEN"]
        assert not any(secret in str(process.cmdline()) for process in family)
        impatient = {"HOME": str(tmp_path), "RAY_py_gcs_connect_timeout_s": "2"}
        owner, stranger = (
            subprocess.run(
                [sys.executable, "-c", join, address],
                env=os.environ | impatient | token,
                capture_output=True,
                text=True,
            )
            for token in ({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secret}, {})
        )
        on_ray = train(**augmented, engine="ray").model
    assert owner.returncode == 0, owner.stderr
    assert stranger.returncode != 0
    assert "token" in stranger.stderr.lower()

    assert distance(on_ray, train(**augmented).model) < 1e-6
    assert process_state() == before
    assert set(psutil.Process().children()) <= earlier
    assert not list(scratch.glob("fl-ris-*"))


def test_our_superlink_admits_only_the_runs_own_processes():
    """The stranger's parent ends at once, so it is no descendant of ours."""
    ask = (
        "import os, socket, sys, time\n"
        "if sys.argv[2] == 'stranger' and os.fork(): sys.exit()\n"
        "time.sleep(0.5)\n"
        f"with socket.create_connection(({HOST!r}, int(sys.argv[1])), 20) as link:\n"
        "    link.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n'); print(link.recv(4))"
    )
    with federation() as flower:
        flower.start_link()
        own, stranger = (
            subprocess.run(
                [sys.executable, "-c", ask, str(flower.port), who], capture_output=True, text=True
            )
            for who in ("own", "stranger")
        )
    assert own.stdout == "b'HTTP'\n"
    assert stranger.stdout == "b''\n" or "ConnectionResetError" in stranger.stderr


def test_runs_on_threads_give_what_they_give_alone():
    runs = [
        {"task": task, "seed": seed, "rounds": 20} for task in (SPIRALS, BLOBS) for seed in (0, 1)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda values: train(**values), runs))
    assert [distance(r.model, train(**v).model) for r, v in zip(together, runs, strict=True)] == [
        0
    ] * 4


def test_a_run_ignores_the_callers_no_grad_and_autocast():
    with torch.no_grad(), torch.autocast("cpu"):
        found = train(task=BLOBS).model
    assert distance(found, train(task=BLOBS).model) == 0


def work(path):
    errors = fl_ris.mse(gradients=path, trials=3000, threads=2)["nmse"][0]
    return errors, train(task=f"{SPIRALS}", rounds=2, threads=2).summary["test_loss"]


def test_a_forked_pool_works_after_a_call_in_the_parent(tmp_path):
    np.save(tmp_path / "g.npy", random_updates(4).vectors)
    expected = work(tmp_path / "g.npy")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work, [tmp_path / "g.npy"]).get(60) == expected


def test_a_default_run_works_under_uv_run(tmp_path):
    uv = shutil.which("uv", path=sysconfig.get_path("scripts"))  # Flower depends on it
    command = [
        uv,
        "run",
        "--offline",
        "--no-project",
        "--python",
        sys.executable,
        ROOT / "run_sim.py",
    ]
    ended = subprocess.run(
        [*command, "--rounds", "2", "--nodes", "1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (ended.returncode, "Engine  ray" in ended.stdout) == (0, True), ended.stderr


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/", "memory.max": "2000000000", "cpu.max": "100000 100000"},
        {
            "proc/self/cgroup": "0::/job/step",
            "job/memory.max": "2000000000",
            "job/step/memory.max": "max",
            "job/cpu.max": "50000 100000",
            "job/step/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            "memory/memory.limit_in_bytes": "2000000000",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["container", "batch job", "version 1"],
)
def test_a_containers_own_limits_count(tmp_path, monkeypatch, files):
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    assert (machine.cores(), machine.memory_bytes()) == (1, 2e9)
    with pytest.raises(fl_ris.InputError, match=r"may use 2\.0 GB"):
        train(task="mnist-5k(hidden=10000)")


def test_without_ray_local_works_and_ray_says_why_not(cli, tmp_path, monkeypatch):
    def version(name, installed=metadata.version):
        return installed("no-such-package" if name == "ray" else name)

    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(metadata, "version", version)
    assert "ray" not in train(task=BLOBS).summary["versions"]
    for command in (["train"], ["sweep", "--seed", "0,1"], ["reproduce", "fig8", "--quick"]):
        code, output = cli(*command, "--out", tmp_path / "run")
        assert (code, "--engine local" in output) == (2, True), output
    assert not list(tmp_path.iterdir())


def test_help_shows_where_greek_letters_cannot():
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.check_output([sys.executable, ROOT / "run_sim.py", "--help"], env=variables)
    assert b"--power-dbm" in shown


USERS_RAY = """
import ray, fl_ris, pytest
ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False, _temp_dir={home!r})

@ray.remote(num_cpus=1)
class Busy:
    def start(self): ...

busy = Busy.remote()
ray.get(busy.start.remote())
assert fl_ris.sweep(task={task!r}, seed=[0, 1], rounds=2)["status"].eq("finished").all()
with pytest.raises(fl_ris.InputError, match="the worker was given 1 GPU"):
    fl_ris.sweep(task={probe!r}, seed=[0, 1], accelerator="cuda")
on_ray, local = (fl_ris.train(task={task!r}, rounds=3, nodes=1, engine=e) for e in ("ray", "local"))
assert on_ray.metrics.equals(local.metrics)
assert ray.is_initialized()
"""


def test_a_sweep_uses_what_a_users_ray_has_free_and_asks_it_for_gpus():
    """Ray only counts its GPUs, so it can be told of one that is not there."""
    with janitor() as cleaner:
        script = USERS_RAY.format(
            home=str(cleaner.short_path), task=BLOBS, probe=f"{PLUGINS}:SeesGpus"
        )
        variables = os.environ | ray_environment(cleaner.folder)
        ended = subprocess.run(
            [sys.executable, "-c", script],
            env=variables,
            capture_output=True,
            text=True,
            timeout=200,
        )
    assert ended.returncode == 0, ended.stderr


def test_a_server_with_no_gpu_evaluates_on_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    training = Training(fl_ris.Settings(task=BLOBS, accelerator="cuda", ray_address="head:6379"))
    assert training.scores == ["test_accuracy", "test_loss"]
    assert training.strategy.settings.accelerator == "cuda"
    with pytest.raises(fl_ris.InputError, match="finds no CUDA device"):
        train(task=BLOBS, accelerator="cuda", engine="ray")


@pytest.mark.parametrize("scheme", ["krum", "bev-minmse"])
def test_a_matrix_of_all_pairs_of_devices_counts_in_the_memory(scheme, monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 64e9)
    with pytest.raises(fl_ris.InputError, match=f"scheme {scheme} with devices = 100,000.* GB"):
        train(task="ridge", scheme=scheme, devices=100_000)
