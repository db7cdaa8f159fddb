"""The engines give one model, and a run on Ray stays on loopback and cleans up."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import ray
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from support import (
    EXAMPLES,
    ROOT,
    alive,
    distance,
    launch,
    rows_written,
    train,
    wait_until,
)

import fl_ris
from fl_ris.engines import processes
from fl_ris.engines.federation import free_port
from fl_ris.engines.ray_session import ray_session
from fl_ris.engines.wire import copied
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.watcher import Watcher

ISOLATED = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]


def test_local_and_ray_give_one_model_with_any_number_of_nodes():
    reference = train(rounds=20).model
    assert distance(train(rounds=20, seed=1).model, reference) > 0.1
    with ray_session(None):
        for engine, nodes in [("local", 2), ("local", 20), ("ray", 1), ("ray", 2), ("ray", 20)]:
            result = train(rounds=20, engine=engine, nodes=nodes)
            assert result.summary["nodes"] == nodes
            assert distance(result.model, reference) < 1e-4
        table = {"task": f"{ROOT}/tests/fixtures/format-1/t.csv(case=keep)", "nodes": 1}
        assert distance(train(**table, engine="ray").model, train(**table).model) == 0
    assert not ray.is_initialized()


def test_a_users_plugins_with_batch_norm_and_dropout_give_one_model_on_both_engines():
    own = {
        "task": f"{EXAMPLES}/my_task.py:Spirals",
        "scheme": f"{EXAMPLES}/my_scheme.py:Blend(inversion=0.3)",
        "channel": f"{EXAMPLES}/my_channel.py:Nakagami",
        "attack": f"{EXAMPLES}/my_attack.py:TopEntries(share=0.1)",
        "participation": 0.7,
        "rounds": 120,
    }
    local = train(**own)
    assert local.summary["test_accuracy"] > 0.9
    assert local.metrics["devices"].eq(6).all()
    assert distance(train(**own, engine="ray").model, local.model) < 1e-4


def test_a_frozen_worker_is_replaced_even_while_a_large_model_is_sent_to_it():
    values = {"task": "mnist-5k(hidden=4000)", "devices": 4, "nodes": 2, "rounds": 3}

    class Freezer(Watcher):
        def advanced(self, done, *_):
            family = psutil.Process().children(recursive=True)
            if done == 1:
                next(p for p in alive(family) if "ray::Actor" in p.name()).suspend()

    result = train(**values, engine="ray", timeout_s=1, watcher=Freezer())
    assert result.summary["faults"] == 0
    assert distance(result.model, train(**values).model) == 0


def test_the_grid_keeps_flowers_contract():
    with fl_ris.open_grid(fl_ris.Settings(engine="local", nodes=2)) as grid:
        nodes = list(grid.get_node_ids())
        ids = list(grid.push_messages([Message(RecordDict(), node, "evaluate") for node in nodes]))
        replies = list(grid.pull_messages(ids))
        assert [reply.metadata.reply_to_message_id for reply in replies] == ids
        assert [(reply.metadata.src_node_id, reply.error.code) for reply in replies] == [
            (n, 2) for n in nodes
        ]
        assert not list(grid.pull_messages(ids))

        records = {
            "a": ArrayRecord(train(rounds=1).model.state_dict()),
            "m": MetricRecord({"x": [1.5]}),
            "c": ConfigRecord({"b": b"\0", "t": True}),
        }
        message = Message(RecordDict(records), nodes[0], "train", group_id="7")
        copy = copied(message)
        assert (copy.content, copy.metadata) == (message.content, message.metadata)


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize("stop", ["ctrl-c", "sigterm"])
def test_a_run_listens_on_loopback_and_saves_and_leaves_nothing_when_stopped(tmp_path, stop):
    run = launch(
        "--rounds", 10**6, "--checkpoint-every-s", 1000, "--out", tmp_path, start_new_session=True
    )
    try:
        wait_until(lambda: rows_written(tmp_path) > 20)
        family = processes.family([run])
        sockets = [s for process in family for s in process.net_connections()]
        assert len(family) > 4
        assert {process.nice() for process in family} == {run.nice()}
        assert any(s.status == psutil.CONN_LISTEN for s in sockets)
        assert all(is_loopback(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end)
        os.killpg(run.pid, signal.SIGINT) if stop == "ctrl-c" else run.terminate()
        output = run.communicate(timeout=60)[0]
    finally:
        processes.kill(processes.family([run]))
    assert run.returncode == 130
    assert "resume" in output
    assert "Traceback" not in output
    assert not alive(family)
    summary = RunFolder(tmp_path).summary()
    assert (summary["status"], summary["rounds"]) == ("interrupted", rows_written(tmp_path))


def can_isolate():
    tools = all(map(shutil.which, ["strace", "unshare", "ip", "nft"]))
    return tools and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(
    not can_isolate(), reason="needs strace, iproute2, nftables and a network namespace"
)
def test_the_main_job_learns_without_a_network_and_tries_to_reach_nothing(tmp_path):
    trace = tmp_path / "trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", trace]
    bare = {name: os.environ[name] for name in ("PATH",)} | {"HOME": str(tmp_path)}
    job = [sys.executable, ROOT / "run_sim.py", "--scheme", "I"]
    ended = subprocess.run(
        [*ISOLATED, *tracer, *job],
        cwd=tmp_path,
        env=bare,
        capture_output=True,
        text=True,
        timeout=280,
    )

    assert (ended.returncode, ended.stderr) == (0, "")
    assert len(ended.stdout.splitlines()) == 8  # no log lines of Flower's or Ray's
    hosts = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert hosts
    assert {host for host in hosts if not is_loopback(host)} == set()
    (folder,) = (tmp_path / "runs").iterdir()
    assert RunFolder(folder).summary()["test_accuracy"] >= 0.82


@pytest.mark.skipif(
    not can_isolate(), reason="needs strace, iproute2, nftables and a network namespace"
)
def test_a_ray_cluster_of_two_hosts_with_only_rays_ports_open():
    """A second Ray node listens on every interface, so the cluster gets a network of its own."""
    scenario = [sys.executable, "-m", "pytest", "-n0", "-p", "no:cacheprovider", "tests/cluster.py"]
    ended = subprocess.run([*ISOLATED, *scenario], cwd=ROOT, capture_output=True, text=True)
    assert "1 passed" in ended.stdout, ended.stdout


def test_an_address_with_no_cluster_is_refused_at_once(cli, tmp_path):
    code, output = cli("--ray-address", f"127.0.0.1:{free_port()}", "--out", tmp_path / "run")
    assert code == 2
    assert "no Ray cluster answers" in output
